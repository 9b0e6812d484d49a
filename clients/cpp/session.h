#pragma once

#include <memory>
#include <optional>

#include "clients/cpp/stream_worker.h"

namespace epipole::client {

// One tracking session, which fails over to another server automatically. One thread may send while
// another receives. Destroying it cancels the stream; to finish the session and get the pending
// responses, call Close and then Receive until the end.
class Session {
 public:
  // `first` is an `open` or `resume` request.
  static absl::StatusOr<std::unique_ptr<Session>> Start(Dialer dialer, v1::TrackRequest first);

  // Returns the latest server's SessionOpened. The session id never changes.
  v1::SessionOpened info() const;
  // Returns the latest checkpoint, for Client::Resume. It remains available after the session has
  // failed, and may be a second older than the last response.
  v1::ResumeSession checkpoint() const;

  // Sends a frame set and waits for its result. A rejection is returned as an error, and the
  // session stays open. Every earlier response must have been received.
  absl::StatusOr<v1::FrameResult> Track(v1::FrameSet frames);
  // Waits for a snapshot of the session's state. Every earlier response must have been received.
  absl::StatusOr<v1::Snapshot> TakeSnapshot();

  // Sets each camera's frame in `frames`, adding it if missing, to the region of its image that the
  // server has requested. Call it after setting the changes in `frames`, and send `frames` next. A
  // lossless session blocks until fewer than three requests are pending.
  void AddRegions(const Pictures& images, v1::FrameSet& frames, const JpegEncoder& encode = {});

  // Sends without waiting for the response. A lossless session blocks while its window is full; a
  // live one skips older frame sets.
  absl::Status Send(v1::FrameSet frames);
  // Waits for the next response: `result`, `rejected` or `skipped`. Returns nullopt once the
  // session has finished.
  absl::StatusOr<std::optional<v1::TrackResponse>> Receive();
  // Returns whether Receive would return without blocking.
  bool HasAnswer() const;
  // Half-closes the stream: no more frame sets follow.
  void Close();

 private:
  Session(Dialer dialer, v1::TrackRequest first);
  absl::Status EnqueueRequest(v1::TrackRequest request);
  absl::StatusOr<v1::TrackResponse> SendAndWait(v1::TrackRequest request);

  SharedState shared_;
  StreamWorker worker_;
};

absl::Status ToStatus(const v1::Rejection& rejection);

}  // namespace epipole::client
