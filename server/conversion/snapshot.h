#pragma once

#include <generator>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/tracking/state.h"

namespace epipole::conversion {

// The number of frame sets with each outcome.
struct FrameSetCounts {
  int64_t tracked = 0;
  int64_t skipped = 0;
  int64_t rejected = 0;

  bool operator==(const FrameSetCounts&) const = default;
};

// What a snapshot holds besides the tracker's state.
struct SnapshotMetadata {
  std::string model;
  std::string model_digest;
  FrameSetCounts counts;

  bool operator==(const SnapshotMetadata&) const = default;
};

struct Snapshot {
  SnapshotMetadata metadata;
  SessionState state;
};

// Yields a snapshot's bytes in parts of at most one target, because their total may exceed
// protobuf's limit of 2 GiB. `state` must outlive the generator.
std::generator<std::string> SerialiseSnapshotParts(SnapshotMetadata metadata,
                                                   const SessionState& state);
std::string SerialiseSnapshot(const SnapshotMetadata& metadata, const SessionState& state);

// `bytes` is untrusted. Pass the state to Tracker::RestoreState, which checks it against the model.
absl::StatusOr<Snapshot> ParseSnapshot(std::string_view bytes);

}  // namespace epipole::conversion
