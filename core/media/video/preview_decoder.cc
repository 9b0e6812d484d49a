#include "core/media/video/preview_decoder.h"

#include "core/media/image/device_image.h"
#include "core/media/video/stream_decoder.h"

namespace epipole {

PreviewDecoder::PreviewDecoder() = default;

PreviewDecoder::~PreviewDecoder() = default;

cv::Mat PreviewDecoder::DecodePicture(const EncodedPicture& picture) {
  if (std::exchange(codec_, picture.codec) != picture.codec) {
    decoder_ = std::make_unique<StreamDecoder>(StreamDecoder::Options{
        .codec = picture.codec,
        .reserve_memory = [](size_t /*bytes*/) { return std::shared_ptr<const void>(); }});
  }
  const auto& [scaled_size, is_transposed, is_flipped_x, is_flipped_y] = picture.geometry;
  const PictureRequest request{.pts = picture.pts,
                               .scaled_size = scaled_size,
                               .orientation = {is_transposed, is_flipped_x, is_flipped_y}};
  for (const EncodedPacket& packet : picture.packets) {
    decoder_->DecodePacket({packet.data, packet.pts, packet.is_key, packet.configuration,
                            packet.follows_loss, packet.is_last},
                           request);
  }
  const std::optional<Image> image = decoder_->TakePicture(request).value_or(std::nullopt);
  return image ? ConvertToBgr(*image).value_or(cv::Mat()) : cv::Mat();
}

}  // namespace epipole
