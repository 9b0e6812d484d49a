#include "core/nn/runtime/device.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include "core/nn/runtime/tensor_pack.h"

namespace epipole::nn {
namespace {

TEST(Device, MapSlicesCoversEveryRowOnce) {
  for (const int threads : {1, 3}) {
    Device device(false, threads);
    for (const int64_t rows : {1, 2, 17, 100}) {
      const at::Tensor x = at::arange(2 * rows * 3).view({2, rows, 3});
      std::atomic<int64_t> done = 0;
      const auto twice = [&](const Slice& slice) {
        EXPECT_LE(slice.row_count, 7);
        done += slice.row_count;
        return slice.SelectRows(x).mul(2);
      };
      EXPECT_TRUE(device.MapSlices(x.sizes().vec(), 7, twice).equal(x.mul(2)));
      EXPECT_EQ(done, 2 * rows);
    }
  }
}

TEST(Device, RunningOutOfMemoryShrinksTheBatch) {
  Device device(false, 1);
  const auto run_with_capacity = [&](int64_t max_batch_size) {
    device.RunWithOomRetry(
        [&] { TORCH_CHECK_WITH(OutOfMemoryError, device.max_batch() <= max_batch_size, "full"); });
  };
  run_with_capacity(5);
  EXPECT_EQ(device.max_batch(), 4);
  EXPECT_THROW(run_with_capacity(0), c10::OutOfMemoryError);
  EXPECT_EQ(device.max_batch(), 1);
}

TEST(Device, InFlightIdChangesOnlyWhenRunMakesProgress) {
  Device device(false, 2);
  device.Run("two layers", {}, [&](const Tensors& inputs) {
    const std::optional<int64_t> first_id = device.GetOldestInFlightId();
    device.MapSlices({1, 4}, 2, [&](const Slice& slice) {
      EXPECT_EQ(device.GetOldestInFlightId(), first_id);
      return at::arange(slice.row_count).unsqueeze(0);
    });
    EXPECT_GT(device.GetOldestInFlightId(), first_id);
    return inputs;
  });
  EXPECT_EQ(device.GetOldestInFlightId(), std::nullopt);
}

TEST(TensorPack, RoundTripsAnyDtypeAndLayout) {
  const Tensors tensors = {at::arange(7, at::kByte), at::arange(6, at::kFloat).view({2, 3}).t(),
                           at::empty({0}), at::arange(300, at::kBFloat16)};
  const TensorPack pack(tensors);
  const at::Tensor buffer = at::empty({pack.bytes()}, at::kByte);
  const Tensors views = pack.MakeViews(buffer);
  for (size_t i = 0; i < tensors.size(); ++i) views.at(i).copy_(tensors[i]);
  const Tensors copies = pack.MakeViews(buffer.clone());
  for (size_t i = 0; i < tensors.size(); ++i) EXPECT_TRUE(copies.at(i).equal(tensors[i])) << i;
}

TEST(WorkerPool, LowPriorityTasksYieldToShortTasks) {
  WorkerPool workers(2);
  std::atomic<int> started = 0;
  std::atomic<bool> short_is_done = false;
  const std::jthread busy([&] {
    const auto wait_for_short_task = [&](size_t) {
      ++started;
      while (!short_is_done) workers.Run(1, [](size_t) {});
    };
    workers.Run(5, wait_for_short_task, /*low_priority=*/true);
  });
  while (started < 2) std::this_thread::yield();
  int started_before = 0;
  workers.Run(1, [&](size_t) { started_before = started; });
  short_is_done = true;
  EXPECT_EQ(started_before, 2);
}

}  // namespace
}  // namespace epipole::nn
