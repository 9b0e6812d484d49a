#include "core/nn/runtime/cpu_limit.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <thread>

namespace epipole::nn {
namespace {

namespace fs = std::filesystem;

// No limit is "max" in version 2, and -1 in version 1.
std::optional<int> ReadCgroupQuota(const fs::path& cgroup) {
  double quota = 0;
  double period = 0;
  const bool parsed = std::ifstream(cgroup / "cpu.max") >> quota >> period ||
                      (std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota &&
                       std::ifstream(cgroup / "cpu.cfs_period_us") >> period);
  if (!parsed || quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::ceil(quota / period));
}

}  // namespace

std::optional<int> ReadCpuQuota(const fs::path& root) {
  std::optional<int> min_quota;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // ID:CONTROLLERS:PATH
    const size_t first = line.find(':') + 1;
    const size_t second = line.find(':', first);
    const std::string controllers = line.substr(first, second - first);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    const fs::path mount = root / "sys/fs/cgroup" / controllers;
    for (fs::path group = fs::path(line.substr(second + 1)).relative_path();;
         group = group.parent_path()) {
      if (const auto quota = ReadCgroupQuota(mount / group)) {
        min_quota = std::min(*quota, min_quota.value_or(*quota));
      }
      if (group.empty()) break;
    }
  }
  return min_quota;
}

int CountAvailableCpus() {
  cpu_set_t mask;
  const int cpus = sched_getaffinity(0, sizeof mask, &mask) == 0
                       ? CPU_COUNT(&mask)
                       : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(cpus, ReadCpuQuota().value_or(cpus)));
}

}  // namespace epipole::nn
