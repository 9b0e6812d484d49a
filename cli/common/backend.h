#pragma once

#include <memory>
#include <string>

#include "cli/commands.h"
#include "cli/common/model_flags.h"
#include "clients/cpp/client.h"
#include "clients/cpp/options.h"

namespace epipole::cli {

// The flags that configure the connection to remote servers.
struct ServerFlags {
  client::Options options;
  client::Tls tls;
  bool use_tls = false;
  bool regions = false;

  void AddToCommand(CLI::App& command, const std::string& server_help);
  // For commands that send images, to a remote or an in-process server.
  void AddRegionsFlag(CLI::App& command);
  bool has_addresses() const { return !options.addresses.empty(); }
  // Takes the token from $EPIPOLE_TOKEN, unless --token-file is given.
  client::Options ToOptions() const;
};

// The service that a command uses: remote servers if `options.addresses` is set, otherwise an
// in-process server.
class Backend {
 public:
  // `local_options` configures the in-process server.
  static absl::StatusOr<Backend> Start(const ModelFlags& flags, client::Options options,
                                       server::Options local_options = {});

  absl::StatusOr<std::unique_ptr<client::Session>> OpenSession(v1::OpenSession open) const;
  // Null if the servers are remote.
  const server::Server* local_server() const { return server_.get(); }

 private:
  std::unique_ptr<server::Server> server_;
  std::optional<client::Client> client_;
  std::string model_;
};

}  // namespace epipole::cli
