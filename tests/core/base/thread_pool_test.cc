#include "core/base/thread_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <latch>

namespace epipole {
namespace {

TEST(ThreadPool, RejectsTasksBeyondMaxQueueSizeAndRunsTheRestInOrder) {
  std::latch started(1), released(1);
  std::vector<int> order;
  ThreadPool pool(1, 2, "lookup");
  pool.SubmitWithFuture([&] {
    started.count_down();
    released.wait();
  });
  started.wait();
  for (const int i : {0, 1}) EXPECT_TRUE(pool.Submit([&, i] { order.push_back(i); }).ok());
  EXPECT_EQ(pool.Submit([&] { order.push_back(2); }),
            absl::ResourceExhaustedError(
                "the lookup queue is full (max_queue_size=2); retry with backoff"));
  released.count_down();
  EXPECT_THAT(pool.SubmitWithFuture([&] { return order; }).get(), testing::ElementsAre(0, 1));
}

TEST(ThreadPool, DestructorJoinsATaskThatKeepsReschedulingItself) {
  std::function<void()> task;
  ThreadPool pool(2);
  task = [&] { EXPECT_TRUE(pool.Submit(task).ok()); };
  pool.SubmitWithFuture(task).get();
}

class AnyThreadCount : public testing::TestWithParam<int> {};

TEST_P(AnyThreadCount, ParallelForRunsEachIndexOnce) {
  for (const int count : {0, 1, 100}) {
    std::vector<int> run_counts(count);
    const auto task = [&](int64_t i) {
      ++run_counts[i];
      return absl::OkStatus();
    };
    EXPECT_TRUE(ParallelFor(count, GetParam(), task).ok());
    EXPECT_THAT(run_counts, testing::Each(1));
  }
}

TEST_P(AnyThreadCount, ParallelForReportsTheLowestFailingIndex) {
  std::latch higher_index_failed(GetParam() > 1 ? 1 : 0);
  const auto task = [&](int64_t i) {
    if (i == 3) higher_index_failed.wait();
    if (i == 4) higher_index_failed.count_down();
    return i < 3 ? absl::OkStatus() : absl::InternalError(std::to_string(i));
  };
  EXPECT_EQ(ParallelFor(INT32_MAX, GetParam(), task), absl::InternalError("3"));
  const auto throwing_task = [](int64_t i) {
    return i == 0 ? throw std::range_error("0") : absl::InternalError("1");
  };
  EXPECT_THROW(ParallelFor(9, GetParam(), throwing_task).IgnoreError(), std::range_error);
}

TEST_P(AnyThreadCount, PrefetcherYieldsInOrderWithBoundedLookahead) {
  std::atomic<int> produced_count = 0;
  Prefetcher<int64_t> squares(5, 50, GetParam(), [&](int64_t i) {
    ++produced_count;
    return i == 40 ? throw std::range_error("40") : i * i;
  });
  for (int64_t i = 5; i < 40; ++i) {
    EXPECT_EQ(squares.GetNext(), i * i);
    EXPECT_LE(produced_count, i - 4 + GetParam());
  }
  EXPECT_THROW(squares.GetNext(), std::range_error);
}

INSTANTIATE_TEST_SUITE_P(ThreadPool, AnyThreadCount, testing::Values(0, 1, 2, 8));

}  // namespace
}  // namespace epipole
