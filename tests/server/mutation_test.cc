// Runs the fuzzers' checks on seeded mutations, in every build. --gtest_random_seed varies them.
#include <gtest/gtest.h>

#include "tests/fuzz/fake_server.h"
#include "tests/fuzz/mutator.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t /*max_size*/) {
  if (size > 0) data[data[size / 2] * size_t{251} % size] ^= 0x55;
  return size;
}

namespace epipole::fuzz {
namespace {

// Returns the number of mutated messages that were still tracked to the end.
template <typename Message, typename Run>
int CountAcceptedMutations(const Message& seed, int trials, const Run& run) {
  // This seed covers the rebuild of a view that has features but no template image.
  std::minstd_rand random(GTEST_FLAG_GET(random_seed) + 3);
  int accepted_count = 0;
  for (int trial = 0; trial < trials; ++trial) {
    Message message = seed;
    for (int change = 0; change <= trial % 6; ++change) MutateField(message, random);
    const std::vector<v1::TrackResponse> responses = run(message);
    accepted_count +=
        responses.size() > 2 && responses.end()[-2].result().targets_size() > 0 ? 1 : 0;
  }
  return accepted_count;
}

class Mutation : public testing::TestWithParam<SessionKind> {};
INSTANTIATE_TEST_SUITE_P(, Mutation,
                         testing::Values(SessionKind::kObjects, SessionKind::kDetector,
                                         SessionKind::kBev));

TEST_P(Mutation, MutatedStreamGetsValidResponsesAndIsResumable) {
  const int accepted_count =
      CountAcceptedMutations(MakeSeedScript(GetParam()), 2000, [](const Script& script) {
        return RunRequests({script.requests().begin(), script.requests().end()});
      });
  EXPECT_GT(accepted_count, 200);
  EXPECT_LT(accepted_count, 1800);
}

TEST(VideoMutation, MutatedStreamGetsValidResponses) {
  for (const bool is_annex_b : {false, true}) {
    const int accepted_count =
        CountAcceptedMutations(MakeVideoSeedScript(is_annex_b), 600, [](const Script& script) {
          return RunRequests({script.requests().begin(), script.requests().end()});
        });
    EXPECT_GT(accepted_count, 60);
    EXPECT_LT(accepted_count, 540);
  }
}

TEST_P(Mutation, MutatedSnapshotIsRejectedOrValid) {
  const int accepted_count = CountAcceptedMutations(
      MakeSeedState(GetParam()), 4000,
      [](const v1::SessionState& state) { return ResumeAndTrack(state.SerializeAsString()); });
  EXPECT_GT(accepted_count, 400);
  EXPECT_LT(accepted_count, 3600);
}

}  // namespace
}  // namespace epipole::fuzz
