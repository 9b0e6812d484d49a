#pragma once

#include <random>

#include "google/protobuf/message.h"

namespace epipole::fuzz {

// Changes one field at any depth, so that the message still parses and gets past the first checks.
void MutateField(google::protobuf::Message& message, std::minstd_rand& random);

// For LLVMFuzzerCustomMutator: calls MutateField or, 1 time in 16, libFuzzer's byte mutator. `seed`
// replaces input that does not parse.
size_t MutateMessage(uint8_t* data, size_t size, size_t max_size, unsigned random_seed,
                     const google::protobuf::Message& seed);

}  // namespace epipole::fuzz

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);
