#include "clients/cpp/loopback.h"

#include <arpa/inet.h>

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace epipole::client {
namespace {

// Accepts HOST, HOST:PORT, [IPV6], [IPV6]:PORT and IPV6.
std::string_view ExtractHost(std::string_view endpoint) {
  if (absl::ConsumePrefix(&endpoint, "[")) return endpoint.substr(0, endpoint.find(']'));
  return std::ranges::count(endpoint, ':') == 1 ? endpoint.substr(0, endpoint.find(':')) : endpoint;
}

// A connection to the unspecified address, 0.0.0.0 or ::, also goes to this host.
bool IsLoopbackEndpoint(std::string_view endpoint) {
  const std::string host = absl::AsciiStrToLower(absl::StripSuffix(ExtractHost(endpoint), "."));
  if (host == "localhost" || host.ends_with(".localhost")) return true;
  in6_addr ip{};
  if (inet_pton(AF_INET6, (host.contains(':') ? host : "::ffff:" + host).c_str(), &ip) != 1) {
    return false;
  }
  if (IN6_IS_ADDR_V4MAPPED(&ip)) return ip.s6_addr[12] == 127 || ip.s6_addr32[3] == 0;
  return IN6_IS_ADDR_LOOPBACK(&ip) || IN6_IS_ADDR_UNSPECIFIED(&ip);
}

}  // namespace

bool IsLoopbackAddress(std::string_view address) {
  // The forms with a scheme are dns:[//AUTHORITY/]ENDPOINT, and ipv4: or ipv6: with a list.
  for (const std::string_view scheme : {"dns:", "ipv4:", "ipv6:"}) {
    if (absl::ConsumePrefix(&address, scheme)) address.remove_prefix(address.rfind('/') + 1);
  }
  const std::vector<std::string_view> endpoints = absl::StrSplit(address, ',');
  return std::ranges::all_of(endpoints, IsLoopbackEndpoint);
}

}  // namespace epipole::client
