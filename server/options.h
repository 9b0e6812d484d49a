#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace epipole::server {

// docs/operations.md explains those that are flags of `epipole serve`.
struct Options {
  // HOST:PORT; port 0 selects a free port. Empty disables the socket.
  std::string listen = "127.0.0.1:50051";
  std::string admin = "127.0.0.1:9090";
  std::string ui;
  std::vector<std::string> ui_names;
  bool ui_requires_link = false;  // Serves the dashboard only below the path of Server::ui_link.

  // Paths, or empty.
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string tenants;
  bool insecure = false;  // Allows non-loopback `listen` and `ui` without the files above.

  int max_sessions = 64;
  int max_in_flight = 4;
  int max_message_mib = 256;
  int frame_memory_mib = 2048;
  int decoder_memory_mib = 0;  // For video. 0 selects a default for the device.
  // For a snapshot that is uploaded in chunks. With 0, Server::Start derives it from the models.
  size_t max_snapshot_bytes = 0;
  absl::Duration idle_timeout = absl::Minutes(5);

  absl::Duration snapshot_interval = absl::Seconds(1);
  std::string store;  // A URL, or empty.
  std::string store_ca;
  absl::Duration store_ttl = absl::Hours(1);
  absl::Duration overload_latency = absl::Milliseconds(250);
  absl::Duration hang_timeout = absl::Minutes(1);

  int decode_threads = 2;
  bool decode_on_gpu = false;  // JPEGs and video. Requires the models on the GPU.
  int batch_crops = 16;
  int step_threads = 16;  // For the steps of at most `batch_crops` crops.

  // For an embedded server. While `is_pause_allowed` returns true, the dashboard may pause a
  // lossless session and, with `wait_for_initial_box`, such a session holds its first frame set
  // until a box is drawn.
  std::function<bool()> is_pause_allowed = [] { return false; };
  bool wait_for_initial_box = false;

  std::function<void(const std::string& line)> log;  // Null disables logging.
  // For expiry, quotas, load and the watchdog. Heartbeats and the store follow the real clock.
  std::function<absl::Time()> now = absl::Now;
};

}  // namespace epipole::server
