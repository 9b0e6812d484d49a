#include "core/media/video/decoder_memory.h"

#include <algorithm>
#include <array>

namespace epipole {
namespace {

// libavcodec's contexts, the stream's parameter sets, and the padding of small pictures.
constexpr size_t kDecoderContextBytes = 2 << 20;
// H.264's dequantisation tables. The decoder and the parser each have one for each PPS id, and each
// reference picture has its own. H.265's tables grow with the picture, to 1/32 of it.
constexpr size_t kPictureParameterBytes = 176 << 10;
// The decoder and the parser each keep an unescaped copy of a packet and, for each index in the
// packet, an array of the positions of that NAL unit's escapes.
constexpr size_t kBytesPerNalUnitByte = 8;
constexpr size_t kBytesPerNalUnit = 8 << 10;
// Beyond the reference and reordered pictures: FFmpeg's 5 spare surfaces, 2 more for H.265, and the
// output surface.
constexpr int kExtraGpuSurfaces = 8;

// A picture's motion vectors and block types take about a third as much as its samples.
size_t AddMotionDataBytes(size_t sample_bytes) { return sample_bytes * 4 / 3; }

size_t EstimatePictureBytes(const SequenceFormat& format) {
  // libavcodec gives a grey H.264 picture chroma planes.
  constexpr std::array kSamplesPerTwoPixels = {3, 3, 4, 6};
  return AddMotionDataBytes(format.width * format.height * (format.bit_depth > 8 ? 2 : 1) *
                            kSamplesPerTwoPixels[format.chroma_format] / 2);
}

}  // namespace

size_t DecoderMemory::Usage::ComputeTotal() const {
  // On a GPU the references are among the surfaces, and each output is a copy.
  const size_t decoder_count = std::max(reference_count, gpu_surface_count);
  const size_t expected = held_bytes + (decoder_count + 1 + kMaxImagesInUse) * picture_bytes;
  // The pool may exceed the estimate by a picture that is then dropped, and by padding.
  const size_t tolerance = picture_bytes + kDecoderContextBytes / 2;
  const size_t pictures = std::max(expected + tolerance, host_pool_bytes) - tolerance;
  size_t packets = 0;
  for (const size_t bytes : nal_unit_bytes)
    packets += kBytesPerNalUnit + kBytesPerNalUnitByte * bytes;
  const size_t parameters =
      2 * picture_parameter_ids.count() * std::max(kPictureParameterBytes, picture_bytes / 32) +
      reference_count * kPictureParameterBytes;
  return kDecoderContextBytes + pictures + std::max(packets, picture_bytes + (256 << 10)) +
         parameters + kMaxImagesInUse * converted_bytes;
}

absl::Status DecoderMemory::Commit(Usage usage) {
  if (const size_t bytes = usage.ComputeTotal(); bytes > reserved_bytes_) {
    auto reservation = reserver_(bytes - reserved_bytes_);
    if (!reservation.ok()) {
      return absl::ResourceExhaustedError(absl::StrCat("its decoder needs ", (bytes >> 20) + 1,
                                                       " MiB: ", reservation.status().message()));
    }
    reservations_.push_back(*std::move(reservation));
    reserved_bytes_ = bytes;
  }
  usage_ = std::move(usage);
  return absl::OkStatus();
}

absl::Status DecoderMemory::Open(const CodedPicture& picture, bool use_gpu, size_t held_bytes) {
  Usage usage{.picture_bytes = EstimatePictureBytes(picture.format),
              .reference_count = static_cast<size_t>(picture.format.reference_count),
              .picture_parameter_ids = picture.picture_parameter_ids};
  usage.held_bytes = std::max(held_bytes, (picture.reorder_depth + 1) * usage.picture_bytes);
  if (use_gpu)
    usage.gpu_surface_count = usage.reference_count + picture.reorder_depth + kExtraGpuSurfaces;
  return Commit(std::move(usage));
}

void DecoderMemory::Release() {
  usage_ = {};
  reservations_.clear();
  reserved_bytes_ = 0;
}

absl::Status DecoderMemory::ReserveForPacket(const CodedPicture& picture) {
  Usage usage = usage_;
  usage.picture_parameter_ids |= picture.picture_parameter_ids;
  usage.nal_unit_bytes.resize(std::max(usage.nal_unit_bytes.size(), picture.nal_unit_bytes.size()));
  for (size_t i = 0; i < picture.nal_unit_bytes.size(); ++i)
    usage.nal_unit_bytes[i] = std::max(usage.nal_unit_bytes[i], picture.nal_unit_bytes[i]);
  return Commit(std::move(usage));
}

absl::Status DecoderMemory::ReserveForPools(size_t host_bytes, int gpu_surface_count) {
  Usage usage = usage_;
  usage.host_pool_bytes = AddMotionDataBytes(host_bytes);
  usage.gpu_surface_count = std::max<size_t>(usage.gpu_surface_count, gpu_surface_count);
  return Commit(std::move(usage));
}

absl::Status DecoderMemory::ReserveForHeldPictures(size_t bytes) {
  Usage usage = usage_;
  usage.held_bytes = std::max(usage.held_bytes, bytes);
  return Commit(std::move(usage));
}

absl::Status DecoderMemory::ReserveForConversion(size_t image_bytes) {
  Usage usage = usage_;
  usage.converted_bytes = std::max(usage.converted_bytes, image_bytes);
  return Commit(std::move(usage));
}

}  // namespace epipole
