#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/model_registry/model_registry.h"
#include "server/monitoring/metrics.h"
#include "server/options.h"

namespace grpc {
class Channel;
class ChannelArguments;
}  // namespace grpc

namespace epipole::server {

absl::Status ValidateOptions(const Options& options);

// A running service.
class Server {
 public:
  // The first model is the default.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Options options,
                                                       std::vector<LoadedModel> models);
  // Stops with a grace period of 1 s, and waits for the running steps.
  ~Server();

  // Turns readiness off, hands off the sessions and closes the gRPC port within `grace_period`.
  void Stop(absl::Duration grace_period);

  // HOST:PORT, with the bound port. Empty if the socket is disabled.
  const std::string& address() const;
  const std::string& admin_address() const;
  const std::string& ui_address() const;
  // The dashboard's URL. With `ui_requires_link` it contains a secret, so it must not be logged.
  std::string ui_link() const;
  std::shared_ptr<grpc::Channel> CreateInProcessChannel(
      const grpc::ChannelArguments& arguments) const;
  const Metrics& metrics() const;

  // Checks timers, health and load. The server calls it ten times per second.
  void RunPeriodicTasks();

 private:
  struct Components;
  explicit Server(std::unique_ptr<Components> components);

  std::unique_ptr<Components> components_;
};

}  // namespace epipole::server
