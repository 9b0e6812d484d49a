#include "core/media/video/source_url.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/media/video/ffmpeg.h"

namespace epipole {
namespace {

bool IsLoopbackHost(const std::string& host) {
  in_addr ipv4{};
  return absl::AsciiStrToLower(host) == "localhost" || host == "::1" ||
         (inet_pton(AF_INET, host.c_str(), &ipv4) == 1 && ntohl(ipv4.s_addr) >> 24 == 127);
}

}  // namespace

bool IsUrl(std::string_view source) {
  const size_t end = source.find("://");
  return end != std::string_view::npos && end > 0 &&
         std::ranges::all_of(source.substr(0, end), absl::ascii_isalnum);
}

bool IsLiveSource(std::string_view source) {
  return IsUrl(source) || source.starts_with("/dev/video") || source.starts_with("/dev/v4l/");
}

std::string GetUrlHost(const std::string& url) {
  std::array<char, 1024> host{};
  av_url_split(nullptr, 0, nullptr, 0, host.data(), host.size(), nullptr, nullptr, 0, url.c_str());
  return host.data();
}

void BypassProxyIfLoopback(const std::string& url) {
  const std::string host = GetUrlHost(url);
  if (std::getenv("http_proxy") == nullptr || !IsLoopbackHost(host)) return;
  // libcurl reads NO_PROXY only if no_proxy is unset.
  const char* hosts = std::getenv("no_proxy");
  if (hosts == nullptr) hosts = std::getenv("NO_PROXY");
  std::string extended = hosts == nullptr ? "" : hosts;
  if (extended != "*") absl::StrAppend(&extended, extended.empty() ? "" : ",", host);
  setenv("no_proxy", extended.c_str(), /*replace=*/1);
}

std::string RedactUrl(std::string_view source) {
  const size_t scheme_end = source.find("://");
  if (scheme_end == std::string_view::npos) return std::string(source);
  std::string_view rest = source.substr(scheme_end + 3);
  // Users often leave a password's special characters unescaped, so an @ may occur anywhere.
  const size_t at_sign = rest.rfind('@');
  const size_t path_start = rest.find_first_of("/?#");
  if (at_sign != std::string_view::npos && path_start < at_sign) {
    return absl::StrCat(source.substr(0, scheme_end + 3), "...");
  }
  rest.remove_prefix(at_sign + 1);
  return absl::StrCat(source.substr(0, scheme_end + 3), rest.substr(0, rest.find_first_of("/?#")));
}

}  // namespace epipole
