#include "server/conversion/parse.h"

#include "core/base/limits.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace epipole::conversion {
namespace {

namespace pb = google::protobuf;

// A tag is the field number, followed by three bits with one of these. See protobuf's "Encoding".
enum class WireType { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

WireType GetWireType(uint32_t tag) { return static_cast<WireType>(tag & 7); }
int GetFieldNumber(uint32_t tag) { return static_cast<int>(tag >> 3); }

// Returns false on corrupt input and on a group, which no API message has.
bool SkipFieldValue(pb::io::CodedInputStream& in, uint32_t tag) {
  uint64_t value = 0;
  int length = 0;
  switch (GetWireType(tag)) {
    case WireType::kVarint:
      return in.ReadVarint64(&value);
    case WireType::kFixed64:
      return in.Skip(8);
    case WireType::kLengthDelimited:
      return in.ReadVarintSizeAsInt(&length) && in.Skip(length);
    case WireType::kFixed32:
      return in.Skip(4);
  }
  return false;
}

// Returns false on corrupt input or when `fields_left` runs out. No API message is recursive,
// so the depth is bounded.
bool CheckFieldCount(pb::io::CodedInputStream& in, const pb::Descriptor& type, int& fields_left) {
  while (const uint32_t tag = in.ReadTag()) {
    if (--fields_left < 0) return false;
    const pb::FieldDescriptor* field = type.FindFieldByNumber(GetFieldNumber(tag));
    if (field != nullptr && field->message_type() != nullptr &&
        GetWireType(tag) == WireType::kLengthDelimited) {
      const auto limit = in.ReadLengthAndPushLimit();
      if (!CheckFieldCount(in, *field->message_type(), fields_left) || in.BytesUntilLimit() != 0) {
        return false;
      }
      in.PopLimit(limit);
    } else if (!SkipFieldValue(in, tag)) {
      return false;
    }
  }
  return in.ConsumedEntireMessage();
}

bool CheckFieldCount(pb::io::ZeroCopyInputStream&& bytes, const pb::Message& message,
                     int& fields_left) {
  pb::io::CodedInputStream in(&bytes);
  return CheckFieldCount(in, *message.GetDescriptor(), fields_left);
}

// Returns the longest prefix of at most `max_bytes` that ends between two top-level fields.
std::string_view GetLeadingFields(std::string_view bytes, size_t max_bytes) {
  if (bytes.size() <= max_bytes) return bytes;
  pb::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                              static_cast<int>(max_bytes));
  size_t size = 0;
  for (int count = 0; count <= kMaxMessageFields; ++count) {
    const uint32_t tag = in.ReadTag();
    if (tag == 0 || !SkipFieldValue(in, tag)) break;
    size = in.CurrentPosition();
  }
  return bytes.substr(0, size);
}

absl::Status MakeParseError(const pb::Message& message, int fields_left) {
  if (fields_left < 0) return InvalidArgument("it has more than ", kMaxMessageFields, " fields");
  return InvalidArgument("it is corrupt, or not a ", message.GetTypeName());
}

}  // namespace

absl::Status Parse(std::string_view bytes, pb::Message& message, size_t max_slice_bytes) {
  message.Clear();
  for (int fields_left = kMaxMessageFields; !bytes.empty();) {
    const std::string_view slice = GetLeadingFields(bytes, max_slice_bytes);
    if (slice.empty() ||
        !CheckFieldCount(pb::io::ArrayInputStream(slice.data(), static_cast<int>(slice.size())),
                         message, fields_left) ||
        !message.MergeFromString(slice)) {
      return MakeParseError(message, fields_left);
    }
    bytes.remove_prefix(slice.size());
  }
  return absl::OkStatus();
}

absl::Status Parse(grpc::ByteBuffer& bytes, pb::Message& message) {
  int fields_left = kMaxMessageFields;
  if (CheckFieldCount(grpc::ProtoBufferReader(&bytes), message, fields_left)) {
    grpc::ProtoBufferReader reader(&bytes);
    if (message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  }
  return MakeParseError(message, fields_left);
}

grpc::ByteBuffer ToBuffer(const pb::Message& message) {
  const grpc::Slice slice(message.ByteSizeLong());
  std::ignore = message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
  return {&slice, 1};
}

}  // namespace epipole::conversion
