#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "server/replica.h"

namespace epipole::server {

// Returns the epipole.v1.TrackerService implementation, which delegates to `replica`.
std::unique_ptr<grpc::Service> MakeService(Replica& replica);

}  // namespace epipole::server
