#include "core/nn/runtime/cpu_limit.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace epipole::nn {
namespace {

TEST(CpuQuota, IsMinimumOverAncestorsInCgroupV2) {
  const TempDirectory root;
  root.Write("proc/self/cgroup", "0::/pod/container\n");
  root.Write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(ReadCpuQuota(root.path()), std::nullopt);
  root.Write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  root.Write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(ReadCpuQuota(root.path()), 3);
}

TEST(CpuQuota, IsReadFromCpuControllerInCgroupV1) {
  const TempDirectory root;
  root.Write("proc/self/cgroup", "5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(ReadCpuQuota(root.path()), std::nullopt);
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(ReadCpuQuota(root.path()), 1);
}

}  // namespace
}  // namespace epipole::nn
