#pragma once

#include <string>
#include <string_view>

namespace epipole::server {

// The store's settings that decide whether it deletes keys when it is full.
struct EvictionPolicy {
  // `info` is the reply to INFO MEMORY, which managed stores allow although they forbid CONFIG.
  static EvictionPolicy Parse(std::string_view info);

  // Every record has a TTL, so the volatile-* policies evict it too. False if the store does not
  // report its settings.
  bool KeepsRecords() const { return name == "noeviction" || max_memory_bytes == "0"; }
  bool operator==(const EvictionPolicy&) const = default;

  std::string name = "unknown";
  std::string max_memory_bytes = "unknown";
};

}  // namespace epipole::server
