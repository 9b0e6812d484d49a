#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/common/console.h"
#include "cli/common/flags.h"
#include "cli/common/model_flags.h"

namespace epipole::cli {
namespace {

struct ServeFlags {
  server::Options options;
  absl::Duration grace_period = absl::Seconds(20);
  ModelFlags model;
  std::string config;
};

absl::Status RunServe(ServeFlags& flags, CLI::App& command) {
  RETURN_IF_ERROR(ReadEnvironment("EPIPOLE_SERVE_", command));
  if (!flags.config.empty()) RETURN_IF_ERROR(ReadConfig(flags.config, command));
  if (flags.model.names.empty()) {
    for (const auto& entry : GetCatalog()) flags.model.names.push_back(entry.name);
  }
  flags.options.log = [](const std::string& line) { std::fputs((line + "\n").c_str(), stderr); };
  InstallInterruptHandler();
  ASSIGN_OR_RETURN(const auto server, flags.model.StartServer(flags.options));
  while (!IsInterrupted()) absl::SleepFor(absl::Milliseconds(20));
  server->Stop(flags.grace_period);
  std::quick_exit(0);  // Does not wait for a running step, which may never return.
}

void AddDuration(CLI::App& command, const char* name, absl::Duration& duration, double min,
                 const char* description) {
  constexpr double kSecondsPerYear = 365 * 24 * 3600;
  command
      .add_option_function<double>(
          name, [&duration](double seconds) { duration = absl::Seconds(seconds); }, description)
      ->default_str(absl::StrCat(absl::ToDoubleSeconds(duration)))
      ->type_name("SECONDS")
      ->check(MakeRangeValidator(min, kSecondsPerYear));
}

}  // namespace

Action DefineServeCommand(CLI::App& command) {
  const auto flags = std::make_shared<ServeFlags>();
  server::Options& options = flags->options;
  const auto add_string = [&](const char* name, std::string& text, const char* type,
                              const char* description) {
    return command.add_option(name, text, description)->type_name(type)->capture_default_str();
  };
  const auto add_count = [&](const char* name, int& count, int min, int max,
                             const char* description) {
    command.add_option(name, count, description)
        ->check(CLI::Range(min, max))
        ->capture_default_str();
  };
  add_string("--listen", options.listen, "HOST:PORT", "For gRPC; port 0 takes a free one")
      ->check(!CLI::IsMember({""}).description(""));
  add_string("--admin", options.admin, "HOST:PORT",
             "For /metrics, /healthz and /readyz; '' for none");
  add_string("--ui", options.ui, "HOST:PORT", "For the dashboard; none by default");
  command.add_option("--ui-name", options.ui_names, "A host name that it answers to without TLS")
      ->type_name("NAME")
      ->allow_extra_args(false);
  add_string("--tls-cert", options.tls_cert, "FILE", "The server's certificate chain, in PEM");
  add_string("--tls-key", options.tls_key, "FILE", "Its key");
  add_string("--tls-client-ca", options.tls_client_ca, "FILE",
             "Clients need a certificate of these");
  add_string("--tenants", options.tenants, "FILE", "Tenants, with their tokens and quotas");
  command.add_flag("--insecure", options.insecure,
                   "Listen beyond this machine without TLS or authentication");

  add_string("--store", options.store, "URL", "Keep sessions in Valkey: redis://HOST:PORT");
  add_string("--store-ca", options.store_ca, "FILE", "The authorities to trust for rediss://");
  AddDuration(command, "--store-ttl-s", options.store_ttl, 1, "Keeps a session that has no client");
  AddDuration(command, "--snapshot-interval-s", options.snapshot_interval, 0.01,
              "For clients and the store");
  AddDuration(command, "--grace-s", flags->grace_period, 0.1, "From SIGTERM to the exit, at most");
  AddDuration(command, "--overload-latency-s", options.overload_latency, 0.001,
              "Hands sessions off when steps take longer");
  AddDuration(command, "--hang-timeout-s", options.hang_timeout, 1,
              "The device hangs if one batch takes longer");
  AddDuration(command, "--idle-timeout-s", options.idle_timeout, 0.1,
              "Ends a stream that sends nothing");
  add_count("--max-sessions", options.max_sessions, 1, 4096, "Open sessions at a time");
  add_count("--max-in-flight", options.max_in_flight, 3, 64, "Unanswered requests of a session");
  add_count("--max-message-mib", options.max_message_mib, 1, 2047, "The largest request");
  add_count("--frame-memory-mib", options.frame_memory_mib, 1, 1 << 20,
            "For the frames of all sessions");
  add_count("--decoder-memory-mib", options.decoder_memory_mib, 0, 1 << 20,
            "For video decoders; 0 is 4096 on a CPU and 16384 on a GPU");

  flags->model.AddToCommand(command, /*allow_many=*/true);
  add_string("--config", flags->config, "FILE", "These flags, in TOML")->check(CLI::ExistingFile);
  command.footer(
      "EPIPOLE_SERVE_MAX_SESSIONS sets --max-sessions, and so on. The command line wins "
      "over such variables, and they win over --config.");
  return [flags, &command] { return RunServe(*flags, command); };
}

}  // namespace epipole::cli
