// Distinguishes live cameras from recordings.
#pragma once

#include <string>
#include <string_view>

namespace epipole {

bool IsUrl(std::string_view source);
// A URL, or a device such as /dev/video0.
bool IsLiveSource(std::string_view source);

// Returns a URL's host, as FFmpeg parses it: an IPv6 address has no brackets.
std::string GetUrlHost(const std::string& url);

// Adds a loopback URL's host to `no_proxy` in the environment, which is the only proxy setting that
// FFmpeg applies to rtsps. Call before starting threads that read the environment.
void BypassProxyIfLoopback(const std::string& url);

// Keeps only a URL's scheme, host and port: any other component may contain credentials.
std::string RedactUrl(std::string_view source);

}  // namespace epipole
