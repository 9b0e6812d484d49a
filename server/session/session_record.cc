#include "server/session/session_record.h"

#include <random>

#include "absl/strings/str_format.h"
#include "server/conversion/rig.h"

namespace epipole::server {
namespace {

conversion::SnapshotMetadata MakeSnapshotMetadata(const SessionRecord& record) {
  return {record.tracker->model().name, record.tracker->model().digest, record.counts};
}

}  // namespace

std::string GenerateRandomId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(), random());
}

absl::Status ValidateRandomId(std::string_view name, std::string_view id) {
  if (id.size() == 32 && id.find_first_not_of("0123456789abcdef") == std::string_view::npos) {
    return absl::OkStatus();
  }
  return InvalidArgument(name, " must be 32 hexadecimal digits, in lower case");
}

bool IsNewerEpoch(const v1::Epoch& candidate, const v1::Epoch& current) {
  if (candidate.generation() != current.generation())
    return candidate.generation() > current.generation();
  return candidate.owner() == current.owner() && candidate.attempt() > current.attempt();
}

absl::Status MakeTakenOverError() {
  return absl::AbortedError("another stream has taken the session over");
}
absl::Status MakeDeletedError() { return absl::AbortedError("the session was deleted"); }
absl::Status MakeSessionNotFoundError() { return absl::NotFoundError("there is no such session"); }

std::string SessionRecord::SerialiseSnapshot() const {
  return conversion::SerialiseSnapshot(MakeSnapshotMetadata(*this), *state);
}

std::generator<std::string> SessionRecord::SerialiseSnapshotParts() const {
  return conversion::SerialiseSnapshotParts(MakeSnapshotMetadata(*this), *state);
}

v1::GetSessionResponse SessionRecord::Describe() const {
  v1::GetSessionResponse description;
  v1::SessionInfo& info = *description.mutable_session();
  info.set_session_id(key.id);
  info.set_model(tracker->model().name);
  info.set_delivery(live ? v1::DELIVERY_LIVE : v1::DELIVERY_LOSSLESS);
  info.set_tracked_frames(counts.tracked);
  info.set_skipped_frames(counts.skipped);
  info.set_rejected_frames(counts.rejected);
  for (const Target& target : state->GetTargets()) info.add_targets(target.id);
  info.set_mode(ToProto(GetMode(*state)));
  if (info.mode() == v1::MODE_PEOPLE && latest_result) {
    for (const v1::TargetResult& track : latest_result->targets()) info.add_targets(track.id());
  }
  *description.mutable_rig() = conversion::ToProto(state->rig);
  if (latest_result) *description.mutable_latest_result() = *latest_result;
  return description;
}

}  // namespace epipole::server
