#include "clients/cpp/snapshot_transfer.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/snapshot_chunks.h"

namespace epipole::client {
namespace {

v1::Snapshot* FindSnapshot(v1::TrackResponse& response) {
  if (response.has_handoff()) return response.mutable_handoff()->mutable_snapshot();
  if (response.has_snapshot()) return response.mutable_snapshot();
  return response.has_checkpoint() ? response.mutable_checkpoint() : nullptr;
}

}  // namespace

v1::TrackRequest SnapshotTransfer::MakeFirstRequest(v1::TrackRequest& request, bool may_upload) {
  const size_t snapshot_bytes = request.resume().snapshot().state().size();
  v1::TrackRequest first;
  if (may_upload && snapshot_bytes > kSnapshotChunkBytes) {
    upload_bytes_ = snapshot_bytes;
    // The bytes are moved out and back, so that they are not copied.
    std::string& state = *request.mutable_resume()->mutable_snapshot()->mutable_state();
    std::string bytes = std::exchange(state, {});
    first = request;
    state = std::move(bytes);
    first.mutable_resume()->set_upload_bytes(upload_bytes_);
  } else {
    first = request;
  }
  first.set_accepts_snapshot_chunks(true);
  return first;
}

absl::Status SnapshotTransfer::AcceptUpload() {
  if (upload_bytes_ > 0 && !std::exchange(uses_chunks_, true)) return absl::OkStatus();
  return absl::InternalError("upload_accepted arrived without a pending upload");
}

bool SnapshotTransfer::CanRetryUnchunked() const {
  return !uses_chunks_ && upload_bytes_ > 0 && upload_bytes_ <= kMaxProtobufBytes;
}

v1::TrackRequest SnapshotTransfer::TakeNextChunk(std::string_view snapshot) {
  v1::TrackRequest request;
  request.mutable_snapshot_chunk()->set_data(snapshot.substr(sent_bytes_, kSnapshotChunkBytes));
  sent_bytes_ += request.snapshot_chunk().data().size();
  return request;
}

absl::Status SnapshotTransfer::AddChunk(std::string_view data) {
  uses_chunks_ = true;
  if (received_.size() + data.size() > kMaxSnapshotBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the snapshot has more than ", kMaxSnapshotBytes, " bytes"));
  }
  received_ += data;
  return absl::OkStatus();
}

void SnapshotTransfer::CompleteSnapshot(v1::TrackResponse& response) {
  v1::Snapshot* snapshot = FindSnapshot(response);
  if (snapshot == nullptr || received_.empty()) return;
  received_ += snapshot->state();
  *snapshot->mutable_state() = std::exchange(received_, {});
}

size_t SnapshotTransfer::GetMaxMessageBytes(size_t snapshot_bytes) const {
  const bool is_chunked = uses_chunks_ || upload_bytes_ > 0;
  return is_chunked ? std::min(snapshot_bytes, kSnapshotChunkBytes) : snapshot_bytes;
}

}  // namespace epipole::client
