#include <CLI/CLI.hpp>

#include "cli/common/backend.h"
#include "cli/common/console.h"
#include "clients/cpp/client.h"

namespace epipole::cli {
namespace {

struct SessionsFlags {
  ServerFlags servers;
  std::string action = "list";
  std::string id;
};

absl::Status PrintJsonLine(const google::protobuf::Message& message) {
  ASSIGN_OR_RETURN(const std::string json, ToJson(message));
  return WriteToStdout(json + '\n');
}

absl::Status RunSessions(const SessionsFlags& flags) {
  if (flags.id.empty() != (flags.action == "list")) {
    return InvalidArgument("`sessions ", flags.action, "` takes ", flags.id.empty() ? "an" : "no",
                           " id");
  }
  const client::Client client(flags.servers.ToOptions());
  if (flags.action == "delete") return client.DeleteSession(flags.id);
  if (flags.action == "show") {
    ASSIGN_OR_RETURN(const auto description, client.GetSession(flags.id));
    return PrintJsonLine(description);
  }
  if (flags.action == "watch") {
    absl::Status print_status;
    RETURN_IF_ERROR(client.Watch(flags.id, [&](const v1::WatchResponse& response) {
      return (print_status = PrintJsonLine(response)).ok();
    }));
    return print_status;
  }
  ASSIGN_OR_RETURN(const auto listed, client.ListSessions());
  for (const v1::SessionInfo& info : listed.sessions()) RETURN_IF_ERROR(PrintJsonLine(info));
  if (!listed.partial()) return absl::OkStatus();
  return absl::UnavailableError("a server or the store is down, so sessions may be missing");
}

}  // namespace

Action DefineSessionsCommand(CLI::App& command) {
  const auto flags = std::make_shared<SessionsFlags>();
  command.add_option("action", flags->action, "Each prints JSON Lines")
      ->check(CLI::IsMember({"list", "show", "watch", "delete"}))
      ->capture_default_str();
  command.add_option("id", flags->id, "From `list`");
  flags->servers.AddToCommand(command, "The servers to ask");
  command.get_option("--server")->required();
  return [flags] { return RunSessions(*flags); };
}

}  // namespace epipole::cli
