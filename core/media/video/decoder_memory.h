#pragma once

#include <bitset>
#include <functional>
#include <memory>
#include <vector>

#include "core/media/video/bitstream_parser.h"

namespace epipole {

// Estimates the memory of one stream's decoder, and keeps it reserved. libavcodec's buffers never
// shrink, so each term is a maximum since Open. A method that fails changes nothing.
class DecoderMemory {
 public:
  // Returns a handle that keeps `bytes` reserved, or why they are not available. Must not block.
  using Reserver = std::function<absl::StatusOr<std::shared_ptr<const void>>(size_t bytes)>;

  // The decoder's caller may keep this many images.
  static constexpr int kMaxImagesInUse = 4;

  explicit DecoderMemory(Reserver reserver) : reserver_(std::move(reserver)) {}

  // Reserves all that a stream like `picture` usually needs, so that it need not grow later.
  // `held_bytes` are those of earlier pictures that are still queued.
  absl::Status Open(const CodedPicture& picture, bool use_gpu, size_t held_bytes);
  void Release();

  // Call before the decoder receives `picture`.
  absl::Status ReserveForPacket(const CodedPicture& picture);
  // For what the decoder turns out to allocate: a stream may keep more pictures than it states.
  absl::Status ReserveForPools(size_t host_bytes, int gpu_surface_count);
  absl::Status ReserveForHeldPictures(size_t bytes);
  absl::Status ReserveForConversion(size_t image_bytes);

  size_t GetPictureBytes() const { return usage_.picture_bytes; }

 private:
  struct Usage {
    size_t ComputeTotal() const;

    size_t picture_bytes = 0;
    size_t reference_count = 0;
    size_t gpu_surface_count = 0;
    size_t held_bytes = 0;
    size_t host_pool_bytes = 0;
    size_t converted_bytes = 0;
    std::vector<size_t> nal_unit_bytes;  // By index in the packet.
    std::bitset<256> picture_parameter_ids;
  };

  absl::Status Commit(Usage usage);

  Reserver reserver_;
  Usage usage_;
  std::vector<std::shared_ptr<const void>> reservations_;
  size_t reserved_bytes_ = 0;
};

}  // namespace epipole
