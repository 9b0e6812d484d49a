#pragma once

#include <memory>

#include "server/auth/tls.h"
#include "server/monitoring/http_server.h"
#include "server/replica.h"

namespace epipole::server {

// Returns a slash and 128 random bits, in hexadecimal.
std::string GenerateSecretPathPrefix();

// Serves the dashboard's static files and HTTP API on `replica.options.ui`, below `path_prefix`,
// which may be empty. `replica` and `tls` must outlive the returned server.
absl::StatusOr<std::unique_ptr<HttpServer>> StartDashboard(Replica& replica, const Tls& tls,
                                                           std::string path_prefix);

}  // namespace epipole::server
