// Snapshots, and the steps that follow one that is accepted.
#include "tests/fuzz/fake_server.h"
#include "tests/fuzz/mutator.h"

namespace epipole::fuzz {

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned random_seed) {
  static const auto seeds = MakeSeeds(MakeSeedState);
  return MutateMessage(data, size, max_size, random_seed, seeds[random_seed / 7 % seeds.size()]);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ResumeAndTrack({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace epipole::fuzz
