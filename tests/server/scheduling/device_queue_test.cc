#include "server/scheduling/device_queue.h"

#include <gmock/gmock.h>

#include <latch>
#include <stdexcept>

namespace epipole::server {
namespace {

class DeviceQueueTest : public testing::Test {
 protected:
  // Squares its requests, and throws for a negative one.
  std::future<std::vector<int>> SubmitSquares(const std::vector<int>& values) {
    return queue_.Submit({DeviceQueue::Lane::kInference, {}, static_cast<int>(values.size())},
                         values, [this](std::span<const int> batch) {
                           batch_sizes_.push_back(batch.size());
                           std::vector<int> squares(std::from_range, batch);
                           for (int& value : squares) {
                             if (value < 0) throw std::runtime_error("negative");
                             value *= value;
                           }
                           return squares;
                         });
  }

  // Occupies the only stream until `unblocked_` is counted down.
  void SetUp() override {
    queue_.Submit({DeviceQueue::Lane::kInference, {this}, 1}, std::vector{0},
                  [this](std::span<const int>) {
                    unblocked_.wait();
                    return std::vector{0};
                  });
  }

  std::latch unblocked_{1};
  std::vector<size_t> batch_sizes_;
  DeviceQueue queue_{{.stream_count = 1, .batch_crops = 4}};
};

TEST_F(DeviceQueueTest, MergesWaitingJobsAndReturnsEachItsOwnResults) {
  std::array jobs = {SubmitSquares({1, 2}), SubmitSquares({3}), SubmitSquares({4, 5})};
  unblocked_.count_down();
  EXPECT_THAT(jobs[0].get(), testing::ElementsAre(1, 4));
  EXPECT_THAT(jobs[1].get(), testing::ElementsAre(9));
  EXPECT_THAT(jobs[2].get(), testing::ElementsAre(16, 25));
  EXPECT_THAT(batch_sizes_, testing::ElementsAre(3, 2));
}

TEST_F(DeviceQueueTest, FailsOnlyTheJobThatCausedTheError) {
  std::array jobs = {SubmitSquares({2}), SubmitSquares({-1}), SubmitSquares({3})};
  unblocked_.count_down();
  EXPECT_THAT(jobs[0].get(), testing::ElementsAre(4));
  EXPECT_THROW(jobs[1].get(), std::runtime_error);
  EXPECT_THAT(jobs[2].get(), testing::ElementsAre(9));
}

TEST_F(DeviceQueueTest, MemoryUpdateRunsWhileInferenceIsBlocked) {
  auto update = queue_.Submit({DeviceQueue::Lane::kMemoryUpdate, {}, 1}, std::vector{7},
                              [](std::span<const int> batch) { return std::vector{batch[0]}; });
  EXPECT_THAT(update.get(), testing::ElementsAre(7));
  unblocked_.count_down();
}

}  // namespace
}  // namespace epipole::server
