#pragma once

#include <string_view>

#include "core/base/status.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"
#include "proto/snapshot_chunks.h"

namespace epipole::conversion {

// Parses untrusted bytes. Two bytes can encode a message that takes hundreds in memory, so the
// field count is checked before anything is allocated.
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message);
// Also accepts more bytes than protobuf does, if each top-level field fits in `max_slice_bytes`.
absl::Status Parse(std::string_view bytes, google::protobuf::Message& message,
                   size_t max_slice_bytes = kMaxProtobufBytes);

grpc::ByteBuffer ToBuffer(const google::protobuf::Message& message);

}  // namespace epipole::conversion
