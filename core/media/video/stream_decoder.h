#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/media/video/decoder_memory.h"
#include "core/media/video/frame_converter.h"
#include "core/media/video/packet_decoder.h"
#include "core/media/video/picture_queue.h"
#include "core/types/image.h"

namespace epipole {

// See VideoPacket in frames.proto.
struct StreamPacket {
  std::string_view data;
  int64_t pts = 0;
  bool is_key = false;
  std::string_view configuration;
  bool follows_loss = false;
  bool ends_stream = false;
};

// The picture that the caller will take after some packets. See Video in frames.proto.
struct PictureRequest {
  std::optional<int64_t> pts;
  bool is_decode_only = false;
  cv::Size scaled_size;  // Empty for the stored size.
  Orientation orientation;
};

// Decodes one camera's H.264 or H.265 packets, as a client sends them. It returns no picture before
// the first key frame, nor from a lost or corrupt packet to the next key frame. On a CPU, the
// pictures after a key frame do not depend on whether decoding started there.
class StreamDecoder {
 public:
  // The caller may keep this many images within the decoder's reservation.
  static constexpr int kMaxImagesInUse = DecoderMemory::kMaxImagesInUse;

  struct Options {
    VideoCodec codec = VideoCodec::kH264;
    bool use_gpu = false;
    DecoderMemory::Reserver reserve_memory;
  };

  explicit StreamDecoder(Options options) : options_(std::move(options)) {}

  void DecodePacket(const StreamPacket& packet, const PictureRequest& request);
  // Keeps only the packet's parameter sets. Decoding continues at a later key frame.
  void DropPacket(const StreamPacket& packet, std::string_view cause);
  // Returns the requested picture, or the cause of its absence. Returns nullopt if the request has
  // no `pts` and the stream is intact, but has no new frame.
  absl::StatusOr<std::optional<Image>> TakePicture(const PictureRequest& request);

  // Whether the current outage also affected a picture that is displayed before the requested one.
  bool IsOutageOlderThan(const PictureRequest& request) const;
  // Nullopt until a picture is decoded, and while the decoder's memory is released.
  std::optional<bool> IsOnGpu() const;
  // Why the CPU decodes despite `use_gpu`. The GPU is tried again at ever rarer IDR pictures.
  const std::string& fallback_cause() const { return fallback_cause_; }

 private:
  // The time from a fault to the first picture that is taken after it.
  struct Outage {
    std::string cause;
    bool is_start = false;  // The stream has had no key frame.
    int64_t packet_count = 0;
    int64_t min_pts = INT64_MAX;  // Of its packets.
  };

  absl::StatusOr<std::optional<CodedPicture>> ParsePacket(const StreamPacket& packet);
  absl::Status DecodePicture(const CodedPicture& picture, bool is_key, int64_t pts,
                             const PictureRequest& request);
  absl::StatusOr<AvFramePtr> RestartAt(const CodedPicture& picture);
  absl::StatusOr<AvFramePtr> ReopenAt(const CodedPicture& picture, bool use_gpu);
  // An outage keeps its first cause. `cause` is empty for a packet that awaits a key frame.
  void RecordLostPicture(int64_t pts, std::string_view cause);
  absl::StatusOr<AvFramePtr> DecodeWithinBudget(const CodedPicture& picture);
  void HoldPicture(PictureQueue::Entry entry, const PictureRequest& request);
  bool ShouldRetryGpu(const CodedPicture& picture);
  void CloseDecoder();

  const Options options_;
  DecoderMemory memory_{options_.reserve_memory};
  BitstreamParser parser_{options_.codec};
  std::unique_ptr<PacketDecoder> decoder_;
  SequenceFormat format_;
  FrameConverter converter_{{}, /*thread_count=*/1};
  PictureQueue pictures_;

  std::string fallback_cause_;
  uint64_t cpu_idr_count_ = 0;  // IDR pictures at which the CPU was decoding despite `use_gpu`.
  std::optional<int64_t> first_field_pts_;  // Until the packet with the second field.
  bool needs_key_frame_ = true;
  bool has_ended_ = false;
  int64_t period_index_ = 0;          // See PictureQueue::DisplayOrder.
  int64_t restart_period_index_ = 0;  // At the latest restart.
  // Pictures that follow a key frame but are displayed before it are its leading pictures. They may
  // refer to earlier pictures.
  int key_order_count_ = 0;
  bool drops_leading_pictures_ = false;
  std::optional<Outage> outage_ = Outage{"its video has had no key frame yet", /*is_start=*/true};
};

}  // namespace epipole
