#pragma once

#include <string_view>

namespace epipole::client {

// Returns whether the gRPC target `address` names only this host, which a proxy cannot reach.
bool IsLoopbackAddress(std::string_view address);

}  // namespace epipole::client
