#pragma once

#include <optional>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "clients/cpp/dialer.h"
#include "clients/cpp/replay_log.h"
#include "clients/cpp/snapshot_transfer.h"

namespace epipole::client {

class Stream;

// State shared by a Session's caller and its StreamWorker. `mutex` guards the other fields.
struct SharedState {
  mutable absl::Mutex mutex;
  const bool live;
  ReplayLog log;
  v1::TrackRequest first_request;  // The first request of the next stream.
  std::optional<v1::SessionOpened> info;
  bool closed = false;
  bool cancelled = false;
  std::optional<absl::Status> final_status;

  // Returns the maximum number of requests in flight.
  size_t GetWindowSize() const { return live ? 256 : std::max(1, info->max_in_flight()); }
  bool IsComplete() const { return closed && log.pending_count() == 0; }
  bool HasResponse() const { return !log.responses().empty() || final_status.has_value(); }
};

// The thread that runs a session's stream, and reconnects and replays when it fails.
class StreamWorker {
 public:
  StreamWorker(Dialer dialer, SharedState& shared);
  ~StreamWorker();

 private:
  absl::Status Run();
  // Returns OK only if the session has finished.
  absl::Status RunAttempt(bool has_other_servers);
  absl::Status RunStream(bool has_other_servers, bool may_upload);
  // Returns nullopt if the server ended the stream, or else the client's reason to cancel it.
  std::optional<absl::Status> RunEventLoop(Stream& stream);
  absl::Status HandleResponse(v1::TrackResponse response);
  bool MayRetry(const absl::Status& failure) const;

  const Dialer dialer_;
  SharedState& shared_;
  size_t attempt_ = 0;
  bool ever_opened_ = false;
  bool opened_ = false;        // The current stream has opened the session.
  bool handed_off_ = false;    // A healthy server handed the current stream off.
  SnapshotTransfer transfer_;  // Of the current stream.
  bool has_store_ = false;
  int consecutive_failures_ = 0;
  absl::Duration stall_timeout_;
  absl::Status cause_;
  absl::Time failed_at_;
  std::thread thread_;
};

}  // namespace epipole::client
