#pragma once

#include <filesystem>
#include <memory>

#include "core/models/mitracker/config.h"

namespace epipole::models::mitracker {

// Returns initial weights for the paper's configuration: the encoder from `dinov2` (Hugging Face
// layout, same width), and random values for the rest.
std::shared_ptr<const nn::TensorStore> InitialiseFromDinov2(
    std::shared_ptr<const nn::TensorStore> dinov2);

// The tensors that a configuration reads.
std::map<std::string, nn::Shape> ListTensors(const nn::TensorStore& store, const Config& config);

// Writes the tensors that `config` reads, after checking that `store` has all of them.
void WriteWeights(const std::shared_ptr<const nn::TensorStore>& store, const Config& config,
                  const std::filesystem::path& safetensors);

}  // namespace epipole::models::mitracker
