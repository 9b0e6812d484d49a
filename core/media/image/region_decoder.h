#pragma once

#include <map>
#include <span>
#include <stdexcept>

#include "core/media/image/codec.h"
#include "core/media/image/crop.h"

namespace epipole {

class DecodeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct CropRequest {
  const Frame* frame;
  Box bounds;  // The camera's full image.
  Box region;
  bool is_wide = false;  // Needs twice `crop_side` pixels.
};

// Decodes only the regions of one step's JPEGs that are requested, at no higher resolution than the
// model uses. A frame's pixels depend only on the requests for that frame.
class RegionDecoder {
 public:
  // `crop_side` is the side in pixels to which crops are downsampled; 0 for full resolution.
  RegionDecoder(int crop_side, int thread_count)
      : crop_side_(crop_side), thread_count_(thread_count) {}

  // The crops are valid until the next call. Throws DecodeError.
  std::vector<kernels::Crop> DecodeCrops(std::span<const CropRequest> requests);

 private:
  int SelectReduction(const CropRequest& request) const;
  kernels::Crop MakeDecodedCrop(const CropRequest& request) const;

  int crop_side_;
  int thread_count_;
  std::map<const Frame*, DecodedRoi> decoded_rois_;
};

}  // namespace epipole
