#include "core/media/video/packet_backlog.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace epipole {
namespace {

// A few dropped pictures are cheap to decode, and so do not interrupt the decoder.
constexpr ptrdiff_t kMaxUnneededPackets = 16;

}  // namespace

void PacketBacklog::AddPicture(EncodedPicture picture) {
  picture_.packets.append_range(picture.packets | std::views::as_rvalue);
  picture.packets = std::move(picture_.packets);
  picture_ = std::move(picture);
  SkipToKeyFrame();
  size_t byte_count = 0;
  for (const EncodedPacket& packet : picture_.packets) byte_count += packet.data.size();
  if (picture_.packets.size() <= kMaxPackets && byte_count <= kMaxBytes) return;
  // The key frame of a later picture may have arrived already.
  const auto key = std::ranges::find_if(picture_.packets, [&](const EncodedPacket& packet) {
    return packet.is_key && packet.pts > picture_.pts;
  });
  picture_.packets.erase(picture_.packets.begin(), key);
  needs_key_frame_ = true;
}

void PacketBacklog::SkipToKeyFrame() {
  std::vector<EncodedPacket>& packets = picture_.packets;
  const auto key =
      std::ranges::find_last_if(packets, [&](const EncodedPacket& packet) {
        return packet.is_key && (packet.is_intra || needs_key_frame_) && packet.pts <= picture_.pts;
      }).begin();
  if (key == packets.end()) return;
  const bool is_continuous =
      has_output_ && !needs_key_frame_ &&
      std::ranges::none_of(packets.begin(), key + 1, &EncodedPacket::follows_loss);
  if (is_continuous && key - packets.begin() <= kMaxUnneededPackets) return;
  key->follows_loss = has_output_;
  packets.erase(packets.begin(), key);
  needs_key_frame_ = false;
}

std::optional<EncodedPicture> PacketBacklog::TakePicture() {
  if (needs_key_frame_) return std::nullopt;
  has_output_ = true;
  return std::exchange(picture_, {});
}

}  // namespace epipole
