#pragma once

#include <filesystem>
#include <optional>

namespace epipole::nn {

// The CPUs that this process may use: its affinity mask, capped by its cgroup's quota.
int CountAvailableCpus();

// Returns the smallest CPU quota of this process's cgroup and its ancestors, rounded up, or nullopt
// if there is none. Reads `proc/self/cgroup` and `sys/fs/cgroup` (v1 or v2) under `root`.
std::optional<int> ReadCpuQuota(const std::filesystem::path& root = "/");

}  // namespace epipole::nn
