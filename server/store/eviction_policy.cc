#include "server/store/eviction_policy.h"

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace epipole::server {

EvictionPolicy EvictionPolicy::Parse(std::string_view info) {
  EvictionPolicy policy;
  for (std::string_view line : absl::StrSplit(info, absl::ByAnyChar("\r\n"))) {
    if (absl::ConsumePrefix(&line, "maxmemory_policy:")) {
      policy.name = line;
    } else if (absl::ConsumePrefix(&line, "maxmemory:")) {
      policy.max_memory_bytes = line;
    }
  }
  return policy;
}

}  // namespace epipole::server
