#pragma once

#include <generator>

#include "server/monitoring/metrics.h"
#include "server/session/session_record.h"

namespace epipole::server {

// Yields the messages that deliver `response` with a snapshot of `record`: chunks of `chunk_bytes`,
// then `response` with the remaining bytes in its handoff, its snapshot or else its checkpoint. The
// state is serialised as the messages are consumed, so the snapshot is never in memory as a whole.
std::generator<v1::TrackResponse> GenerateSnapshotMessages(v1::TrackResponse response,
                                                           SessionRecord record, size_t chunk_bytes,
                                                           Metrics& metrics);

}  // namespace epipole::server
