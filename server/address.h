#pragma once

#include <string>

#include "core/base/status.h"

namespace epipole::server {

struct Address {
  // Parses HOST:PORT.
  static absl::StatusOr<Address> Parse(const std::string& text);

  std::string GetHostWithoutBrackets() const;
  bool IsLoopback() const;
  // Whether the host is an IP address, and not a name.
  bool IsNumeric() const;

  std::string host;  // An IPv6 address includes its brackets.
  int port = 0;
};

}  // namespace epipole::server
