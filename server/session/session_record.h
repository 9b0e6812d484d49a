#pragma once

#include <compare>
#include <memory>
#include <string>

#include "core/tracking/tracker.h"
#include "epipole/v1/service.pb.h"
#include "server/conversion/snapshot.h"

namespace epipole::server {

// Ids are scoped to a tenant, so a lookup cannot cross tenants.
struct SessionKey {
  std::string tenant;
  std::string id;

  auto operator<=>(const SessionKey&) const = default;
};

// Session ids and owners: 32 hexadecimal digits.
std::string GenerateRandomId();
absl::Status ValidateRandomId(std::string_view name, std::string_view id);

bool IsNewerEpoch(const v1::Epoch& candidate, const v1::Epoch& current);
absl::Status MakeTakenOverError();
absl::Status MakeDeletedError();
absl::Status MakeSessionNotFoundError();

inline v1::Mode ToProto(TrackingMode mode) {
  return mode == TrackingMode::kPeople ? v1::MODE_PEOPLE : v1::MODE_OBJECTS;
}

// Whether a session has a stream, can be resumed, or has ended.
enum class AttachmentState { kAttached, kDetached, kFinished, kDeleted };

// A session's identity and current state. Cheap to copy.
struct SessionRecord {
  SessionKey key;
  v1::Epoch epoch;
  std::string stream_id;  // Distinguishes streams that claim the same epoch.
  const Tracker* tracker = nullptr;
  bool live = false;
  std::shared_ptr<const SessionState> state;
  std::shared_ptr<const v1::FrameResult> latest_result;
  conversion::FrameSetCounts counts;

  std::string SerialiseSnapshot() const;
  // The generator refers to `*state`.
  std::generator<std::string> SerialiseSnapshotParts() const;
  v1::GetSessionResponse Describe() const;
};

}  // namespace epipole::server
