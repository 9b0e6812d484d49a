// Streams of H.264 and H.265 frames, through the session, its video decoders and the tracker.
#include "server/conversion/parse.h"
#include "tests/fuzz/fake_server.h"
#include "tests/fuzz/mutator.h"

namespace epipole::fuzz {

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned random_seed) {
  static const std::array seeds = {MakeVideoSeedScript(/*is_annex_b=*/false),
                                   MakeVideoSeedScript(/*is_annex_b=*/true)};
  return MutateMessage(data, size, max_size, random_seed, seeds[random_seed / 7 % seeds.size()]);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (Script script; conversion::Parse({reinterpret_cast<const char*>(data), size}, script).ok()) {
    RunRequests({script.requests().begin(), script.requests().end()});
  }
  return 0;
}

}  // namespace epipole::fuzz
