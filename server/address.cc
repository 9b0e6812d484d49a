#include "server/address.h"

#include <arpa/inet.h>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace epipole::server {

absl::StatusOr<Address> Address::Parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address{text.substr(0, colon)};
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return InvalidArgument("'", text, "' is not HOST:PORT");
  }
  return address;
}

std::string Address::GetHostWithoutBrackets() const {
  return std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
}

bool Address::IsLoopback() const {
  in_addr ipv4{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &ipv4) == 1 && ntohl(ipv4.s_addr) >> 24 == 127);
}

bool Address::IsNumeric() const {
  in6_addr binary{};
  return inet_pton(host.starts_with('[') ? AF_INET6 : AF_INET, GetHostWithoutBrackets().c_str(),
                   &binary) == 1;
}

}  // namespace epipole::server
