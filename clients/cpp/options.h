#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace epipole::client {

// Paths of PEM files. They are read for each connection, so they may be replaced at any time.
struct Tls {
  std::string ca_file;  // Empty for the system's certificate authorities.
  std::string cert_file;
  std::string key_file;
  // The name expected in the server's certificate. Empty for the address's host.
  std::string server_name;
};

// Describes a failover: the session has resumed on a server.
struct Move {
  absl::Status cause;
  absl::Duration outage;  // Time from detecting `cause` to resuming.
  int frames_to_replay;
};

struct Options {
  // HOST:PORT of servers or load balancers, tried in round-robin order.
  std::vector<std::string> addresses;

  std::optional<Tls> tls;
  std::string token;
  std::string token_file;  // Overrides `token`; read for each connection.
  bool insecure = false;   // Allows a token without TLS.

  // Whether a session resumes on another server after a failure. If false, no request is kept for
  // replay.
  bool failover = true;
  // How long to retry, after one attempt at every address.
  absl::Duration open_timeout = absl::Seconds(5);
  absl::Duration reconnect_timeout = absl::Minutes(1);
  // A stream with no message for this long has failed. A busy server sends heartbeats.
  absl::Duration stall_timeout = absl::Seconds(3);
  // Called on the session's own thread, so it must not wait for the session.
  std::function<void(const Move&)> on_move;
  // Called on that thread after each message from the server, so that a sender need not poll.
  std::function<void()> on_message;
};

}  // namespace epipole::client
