// Whole streams of requests, through the session, the decoder and the tracker.
#include "script.pb.h"
#include "server/wire/parse.h"
#include "tests/fuzz/mutator.h"
#include "tests/fuzz/small_world.h"

namespace epipole::fuzz {
namespace {

Script Seed() {
  Script script;
  *script.add_requests()->mutable_open() = SmallOpen();
  for (int number = 0; number < 6; ++number) {
    v1::FrameSet& frames = *script.add_requests()->mutable_frames() = SmallFrames(number);
    if (number == 0) frames.mutable_add(1)->mutable_boxes()->erase("cam2");
    if (number == 2) *frames.add_correct() = SmallFrames(0).add(0);
    if (number == 3) *frames.mutable_rig() = SmallOpen().rig();
    if (number == 5) frames.add_remove("ball2");
  }
  return script;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned random_seed) {
  static const Script seed = Seed();
  return MutateMessage(data, size, max_size, random_seed, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (Script script; wire::Parse({reinterpret_cast<const char*>(data), size}, script).ok()) {
    Converse({script.requests().begin(), script.requests().end()});
  }
  return 0;
}

}  // namespace epipole::fuzz
