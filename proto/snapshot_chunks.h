#pragma once

#include <cstddef>

namespace epipole {

// The largest SnapshotChunk. It fits the lowest message limit, 1 MiB, and so does a first request
// that holds a snapshot of this size.
inline constexpr size_t kSnapshotChunkBytes = 512 << 10;
// Twice the size of the largest session: 256 targets in 32 cameras, with MITracker.
inline constexpr size_t kMaxSnapshotBytes = size_t{8} << 30;
// The largest serialised message. Protobuf's own limit is just below 2 GiB.
inline constexpr size_t kMaxProtobufBytes = size_t{2047} << 20;

}  // namespace epipole
