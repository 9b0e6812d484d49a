#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "epipole/v1/service.pb.h"

namespace epipole::client {

// Splits the snapshot that one stream uploads into chunks, and joins the chunks that it receives.
class SnapshotTransfer {
 public:
  // Returns the stream's copy of `request`, which is left unchanged. With `may_upload`, a snapshot
  // that is larger than a chunk is replaced by its size.
  v1::TrackRequest MakeFirstRequest(v1::TrackRequest& request, bool may_upload);
  // Fails unless an upload is waiting for acceptance.
  absl::Status AcceptUpload();
  // Returns whether the server has not accepted an upload that would fit in one message.
  bool CanRetryUnchunked() const;
  bool HasChunkToSend() const { return uses_chunks_ && sent_bytes_ < upload_bytes_; }
  // `snapshot` is that of the first request.
  v1::TrackRequest TakeNextChunk(std::string_view snapshot);

  // Fails if the snapshot exceeds kMaxSnapshotBytes.
  absl::Status AddChunk(std::string_view data);
  // Prepends the received chunks to the snapshot in `response`, if it has one.
  void CompleteSnapshot(v1::TrackResponse& response);

  // Returns how much of a snapshot of `snapshot_bytes` may be in one message of this stream.
  size_t GetMaxMessageBytes(size_t snapshot_bytes) const;

 private:
  size_t upload_bytes_ = 0;
  size_t sent_bytes_ = 0;
  bool uses_chunks_ = false;  // The server has accepted the upload, or has sent a chunk.
  std::string received_;
};

}  // namespace epipole::client
