#include "core/nn/runtime/device_array.h"

#include <gmock/gmock.h>

#include <future>

#include "core/nn/layers/kernel_ops.h"

namespace epipole::nn {
namespace {

using testing::ElementsAre;

TEST(DeviceArray, ReaderWaitsForLaunchThatWritesIt) {
  Device device(/*on_gpu=*/false, /*threads=*/1);
  const DeviceArray first({1, 2});
  const DeviceArray second({3, 4});
  DeviceArray doubled(2, nullptr);
  auto values = std::async(std::launch::async, [&] { return doubled.GetValues(); });
  ArrayBindings bindings = device.CreateBindings();
  device.Launch(
      "double",
      {bindings.BindInputs(std::array{&first, &second}, 2),
       bindings.BindOutputs(std::array<DeviceArray*, 2>{nullptr, &doubled}, 2)},
      [](const Tensors& in) { ScatterRows(GatherRows(in[0], 2).mul(2), in[1]); }, bindings);
  EXPECT_THAT(values.get(), ElementsAre(6, 8));
}

TEST(DeviceArray, RejectsBindingOfAnotherSize) {
  const DeviceArray array({1, 2});
  EXPECT_THROW(ArrayBindings(nullptr).BindInputs(std::array{&array}, 3), c10::Error);
}

TEST(DeviceArray, AbandonedArrayTakesLatestValuesOfItsChain) {
  const DeviceArray first({1, 2});
  DeviceArray second(2, &first);
  DeviceArray third(2, &second);
  second.Assign(DeviceArray({5, 6}));
  third.Abandon();
  EXPECT_THAT(third.GetValues(), ElementsAre(5, 6));

  DeviceArray without_backup(2, nullptr);
  without_backup.Abandon();
  EXPECT_THROW(without_backup.GetValues(), c10::Error);
}

TEST(DeviceArray, ArrayThatIsNeverWrittenTimesOutToItsBackup) {
  const DeviceArray first({1, 2});
  EXPECT_THAT(DeviceArray(2, &first).GetValues(), ElementsAre(1, 2));
}

TEST(Device, BucketsPadBatchesByLessThanHalf) {
  EXPECT_THAT(Device::GetBucketSizes(20), ElementsAre(1, 2, 3, 4, 6, 8, 12, 16));
}

}  // namespace
}  // namespace epipole::nn
