#pragma once

#include <memory>
#include <opencv2/core/mat.hpp>
#include <optional>

#include "core/media/video/encoded_picture.h"

namespace epipole {

class StreamDecoder;

// Decodes a copy of one camera's forwarded pictures as a server does, to draw results on.
class PreviewDecoder {
 public:
  PreviewDecoder();
  ~PreviewDecoder();

  // Call for every picture, in order. Returns BGR pixels, or none if the picture is corrupt.
  cv::Mat DecodePicture(const EncodedPicture& picture);

 private:
  std::optional<VideoCodec> codec_;
  std::unique_ptr<StreamDecoder> decoder_;
};

}  // namespace epipole
