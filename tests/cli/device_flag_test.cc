#include <gmock/gmock.h>

#include "tests/support/process.h"

namespace epipole {
namespace {

using testing::HasSubstr;

// Returns the error of each command that has --device. No machine has the listed GPUs.
std::vector<std::string> CollectDeviceErrors(const std::string& device) {
  const TempDirectory directory;
  std::vector<std::string> errors;
  for (std::vector<std::string> command : std::vector<std::vector<std::string>>{
           {"bench", "--size", "64x48"},
           {"serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"},
           {"train", "object", directory.path(), "--output", directory / "a.safetensors"}}) {
    command.insert(command.begin(), {"env", "CUDA_VISIBLE_DEVICES=900,901", EPIPOLE_PROGRAM});
    command.insert(command.end(), {"--device", device});
    Process process(command);
    EXPECT_EQ(process.Wait(), 2) << process.err();
    errors.push_back(process.err());
  }
  return errors;
}

TEST(DeviceFlag, RejectsMalformedIndex) {
  for (const std::string device : {"cuda:", "cuda:-1", "cuda:0,1", "cuda:99999999999", "cpu:0"})
    EXPECT_THAT(CollectDeviceErrors(device), testing::Each(HasSubstr("or cuda:N"))) << device;
}

TEST(DeviceFlag, IndexSelectsAmongVisibleDevices) {
  EXPECT_THAT(CollectDeviceErrors("cuda:2"),
              testing::Each(HasSubstr("CUDA_VISIBLE_DEVICES='900,901' lists 2 GPUs")));
  EXPECT_THAT(CollectDeviceErrors("cuda:1"),
              testing::Each(testing::ContainsRegex("--device cuda:1: .*CUDA")));
}

}  // namespace
}  // namespace epipole
