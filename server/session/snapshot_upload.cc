#include "server/session/snapshot_upload.h"

#include <numeric>

#include "proto/snapshot_chunks.h"

namespace epipole::server {
namespace {

// The bytes and their parsed message are in memory together.
constexpr size_t kUploadCopyCount = 2;
// The deadline starts kUploadTimeout ahead. Each chunk extends it by its transfer time at the
// minimum rate, to at most kUploadTimeout ahead.
constexpr absl::Duration kUploadTimeout = absl::Seconds(30);
constexpr double kMinUploadBytesPerSecond = 50e3;
// Applies only if the client has other servers to try: otherwise waiting preserves its session.
constexpr absl::Duration kUploadAdmissionTimeout = absl::Seconds(5);

}  // namespace

UploadQueue::Ticket::Ticket(std::shared_ptr<UploadQueue> queue, size_t bytes)
    : queue_(std::move(queue)) {
  const absl::MutexLock lock(queue_->mutex_);
  position_ = queue_->sizes_.insert(queue_->sizes_.end(), bytes);
}

UploadQueue::Ticket::~Ticket() {
  const absl::MutexLock lock(queue_->mutex_);
  queue_->sizes_.erase(position_);
}

bool UploadQueue::Ticket::IsAdmitted(size_t limit_bytes) const {
  const absl::MutexLock lock(queue_->mutex_);
  const auto oldest = queue_->sizes_.begin();
  return position_ == oldest ||
         std::accumulate(std::next(oldest), position_, *position_) <= limit_bytes;
}

absl::Status SnapshotUpload::Validate(const v1::ResumeSession& resume, size_t max_bytes) {
  if (!resume.snapshot().state().empty()) {
    return InvalidArgument("snapshot.state must be empty if upload_bytes is set");
  }
  if (resume.upload_bytes() <= max_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the snapshot has ", resume.upload_bytes(), " bytes; this server accepts ",
                   max_bytes, ", so load the session's model or raise --frame-memory-mib"));
}

SnapshotUpload::SnapshotUpload(v1::TrackRequest request, std::shared_ptr<UploadQueue> queue,
                               absl::Time now)
    : request_(std::move(request)),
      total_bytes_(request_.resume().upload_bytes()),
      ticket_(std::move(queue), kUploadCopyCount * total_bytes_) {
  if (request_.failover().has_other_servers()) deadline_ = now + kUploadAdmissionTimeout;
}

bool SnapshotUpload::TryAccept(MemoryBudget& budget, size_t limit_bytes, absl::Time now) {
  if (!ticket_.IsAdmitted(limit_bytes)) return false;
  budget_ = &budget;
  request_.mutable_resume()->mutable_snapshot()->mutable_state()->reserve(total_bytes_);
  deadline_ = now + kUploadTimeout;
  return true;
}

absl::Status SnapshotUpload::CheckProgress(absl::Time now) const {
  if (now <= deadline_ || received_bytes_ == total_bytes_) return absl::OkStatus();
  if (!is_accepted()) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the snapshot's upload was not admitted within ",
        absl::FormatDuration(kUploadAdmissionTimeout), " because other uploads are in progress"));
  }
  return absl::DeadlineExceededError(absl::StrCat("the snapshot's upload stalled after ",
                                                  received_bytes_, " of ", total_bytes_, " bytes"));
}

absl::StatusOr<std::optional<v1::TrackRequest>> SnapshotUpload::AddChunk(
    const v1::TrackRequest& request, absl::Time now) {
  const std::string& data = request.snapshot_chunk().data();
  const size_t max_bytes = std::min(total_bytes_ - received_bytes_, kSnapshotChunkBytes);
  if (data.empty() || data.size() > max_bytes) {
    return InvalidArgument("after ", received_bytes_, " of upload_bytes ", total_bytes_,
                           ", the request must be a snapshot_chunk of 1 to ", max_bytes,
                           " bytes; it has ", data.size());
  }
  request_.mutable_resume()->mutable_snapshot()->mutable_state()->append(data);
  received_bytes_ += data.size();
  reservation_.reset();  // So that the earlier chunks are never counted twice.
  reservation_ = budget_->ReserveWithoutWaiting(kUploadCopyCount * received_bytes_);
  deadline_ = std::min(
      deadline_ + absl::Seconds(static_cast<double>(data.size()) / kMinUploadBytesPerSecond),
      now + kUploadTimeout);
  if (received_bytes_ < total_bytes_) return std::nullopt;
  return std::move(request_);
}

}  // namespace epipole::server
