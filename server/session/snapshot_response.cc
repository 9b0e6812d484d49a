#include "server/session/snapshot_response.h"

#include "absl/time/clock.h"

namespace epipole::server {
namespace {

v1::Snapshot& GetSnapshotField(v1::TrackResponse& response) {
  if (response.has_handoff()) return *response.mutable_handoff()->mutable_snapshot();
  return response.has_snapshot() ? *response.mutable_snapshot() : *response.mutable_checkpoint();
}

}  // namespace

std::generator<v1::TrackResponse> GenerateSnapshotMessages(v1::TrackResponse response,
                                                           SessionRecord record, size_t chunk_bytes,
                                                           Metrics& metrics) {
  std::string& buffer = *GetSnapshotField(response).mutable_state();
  absl::Duration serialisation_time;
  absl::Time start = absl::Now();
  for (const std::string& part : record.SerialiseSnapshotParts()) {
    serialisation_time += absl::Now() - start;
    metrics.snapshot_bytes.Increment(static_cast<double>(part.size()));
    for (std::string_view remaining = part; !remaining.empty();) {
      if (buffer.size() == chunk_bytes) {
        v1::TrackResponse chunk;
        chunk.mutable_snapshot_chunk()->mutable_data()->swap(buffer);
        co_yield std::move(chunk);
      }
      const std::string_view prefix = remaining.substr(0, chunk_bytes - buffer.size());
      buffer += prefix;
      remaining.remove_prefix(prefix.size());
    }
    start = absl::Now();
  }
  metrics.RecordLatency(Stage::kSnapshot, absl::ToDoubleSeconds(serialisation_time));
  co_yield std::move(response);
}

}  // namespace epipole::server
