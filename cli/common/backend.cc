#include "cli/common/backend.h"

#include <CLI/CLI.hpp>

namespace epipole::cli {

void ServerFlags::AddToCommand(CLI::App& command, const std::string& server_help) {
  CLI::Option* server = command.add_option("--server", options.addresses, server_help)
                            ->type_name("HOST:PORT,...")
                            ->delimiter(',')
                            ->allow_extra_args(false);
  const auto add_file = [&](const char* name, std::string& path, const char* description) {
    command.add_option(name, path, description)->type_name("FILE")->needs(server);
  };
  command.add_flag("--tls", use_tls, "Use TLS; the other --tls flags imply it")->needs(server);
  add_file("--tls-ca", tls.ca_file, "Trust these authorities, not the system's");
  add_file("--tls-cert", tls.cert_file, "This client's certificate");
  add_file("--tls-key", tls.key_file, "Its key");
  command
      .add_option("--tls-name", tls.server_name, "The name to expect in the server's certificate")
      ->needs(server);
  add_file("--token-file", options.token_file, "Holds the token; otherwise $EPIPOLE_TOKEN does");
  command.add_flag("--insecure", options.insecure, "Send the token even without TLS")
      ->needs(server);
}

void ServerFlags::AddRegionsFlag(CLI::App& command) {
  command.add_flag("--regions", regions, "Send only the image regions that the server needs");
}

client::Options ServerFlags::ToOptions() const {
  client::Options result = options;
  if (use_tls || !(tls.ca_file + tls.cert_file + tls.key_file + tls.server_name).empty()) {
    result.tls = tls;
  }
  if (const char* token = std::getenv("EPIPOLE_TOKEN")) result.token = token;
  return result;
}

absl::StatusOr<Backend> Backend::Start(const ModelFlags& flags, client::Options options,
                                       server::Options local_options) {
  Backend backend;
  if (options.addresses.empty()) {
    local_options.listen = local_options.admin = "";
    local_options.max_message_mib = 2047;
    local_options.decoder_memory_mib = 1 << 20;  // No other client shares the memory.
    // There is no other server to fail over to, so these timeouts are disabled.
    local_options.idle_timeout = local_options.hang_timeout = absl::InfiniteDuration();
    ASSIGN_OR_RETURN(backend.server_, flags.StartServer(std::move(local_options)));
    backend.client_.emplace(
        backend.server_->CreateInProcessChannel(client::ChannelArguments()),
        client::Options{.failover = false, .on_message = std::move(options.on_message)});
    // The name of a model that is loaded from a file is known only after loading.
    ASSIGN_OR_RETURN(const auto served, backend.client_->ListModels());
    backend.model_ = served.models(0).name();
    return backend;
  }
  if (flags.device != "auto" || flags.precision != "auto" || flags.threads != 0) {
    return InvalidArgument(
        "with --server, give --device, --precision and --threads to `epipole serve`");
  }
  backend.client_.emplace(std::move(options));
  if (!flags.names.empty()) backend.model_ = flags.names.front();
  return backend;
}

absl::StatusOr<std::unique_ptr<client::Session>> Backend::OpenSession(v1::OpenSession open) const {
  open.set_model(model_);
  return client_->Open(std::move(open));
}

}  // namespace epipole::cli
