#include "core/media/image/region_decoder.h"

#include "core/base/limits.h"
#include "core/base/thread_pool.h"

namespace epipole {
namespace {

// In region sizes. The secondary search is usually near the primary one, and would otherwise decode
// the JPEG again from its start.
constexpr double kRoiMargin = 0.25;

struct FrameRois {
  const Frame* frame = nullptr;
  cv::Rect required_roi;
  cv::Rect padded_roi;
  int reduction = kMaxJpegReduction;
};

// In the JPEG's own pixels.
cv::Rect ComputeCoveringRoi(const Frame& frame, const Box& region, const Eigen::Vector2d& margin) {
  const Box extent = frame.Extent();
  const Box inside = Intersect({region.top_left - margin, region.size + 2 * margin}, extent);
  if (inside.IsEmpty()) return {};
  const Eigen::Vector2d top_left = inside.top_left - extent.top_left;
  const Eigen::Vector2d bottom_right = top_left + inside.size;
  return {cv::Point(cvFloor(top_left.x()), cvFloor(top_left.y())),
          cv::Point(cvCeil(bottom_right.x()), cvCeil(bottom_right.y()))};
}

}  // namespace

int RegionDecoder::SelectReduction(const CropRequest& request) const {
  if (crop_side_ == 0) return 1;
  const double step = request.region.size.minCoeff() / (crop_side_ * (request.is_wide ? 2 : 1));
  int reduction = 1;
  while (reduction < kMaxJpegReduction && 2 * reduction <= step) reduction *= 2;
  return reduction;
}

std::vector<kernels::Crop> RegionDecoder::DecodeCrops(std::span<const CropRequest> requests) {
  std::map<const Frame*, FrameRois> rois_by_frame;
  for (const CropRequest& request : requests) {
    if (!request.frame->image.jpeg()) continue;
    FrameRois& rois = rois_by_frame[request.frame];
    const Eigen::Vector2d filter_margin = Eigen::Vector2d::Constant(kMaxJpegReduction);
    rois.frame = request.frame;
    rois.required_roi |= ComputeCoveringRoi(*request.frame, request.region, filter_margin);
    rois.padded_roi |= ComputeCoveringRoi(*request.frame, request.region,
                                          filter_margin + kRoiMargin * request.region.size);
    rois.reduction = std::min(rois.reduction, SelectReduction(request));
  }
  std::vector<FrameRois> pending;
  for (const auto& [frame, rois] : rois_by_frame) {
    const DecodedRoi& decoded = decoded_rois_[frame];
    if (rois.required_roi.empty()) continue;
    if (decoded.reduction > rois.reduction ||
        (decoded.GetFullImageRect() & rois.required_roi) != rois.required_roi) {
      pending.push_back(rois);
    }
  }
  const absl::Status status = ParallelFor(std::ssize(pending), thread_count_, [&](int64_t i) {
    const auto& [bytes, size, camera] = *pending[i].frame->image.jpeg();
    auto decoded =
        AnnotateCamera(camera, DecodeJpegRoi(bytes, pending[i].padded_roi, pending[i].reduction));
    if (decoded.ok()) decoded_rois_.at(pending[i].frame) = *decoded;
    return decoded.status();
  });
  if (!status.ok()) throw DecodeError(std::string(status.message()));

  std::vector<kernels::Crop> crops;
  crops.reserve(requests.size());
  for (const CropRequest& request : requests) crops.push_back(MakeDecodedCrop(request));
  return crops;
}

kernels::Crop RegionDecoder::MakeDecodedCrop(const CropRequest& request) const {
  if (!request.frame->image.jpeg()) return MakeCrop(*request.frame, request.bounds, request.region);
  const auto& [pixels, corner, reduction] = decoded_rois_.at(request.frame);
  // The reduced pixels are counted from the first complete one in the camera's image.
  const cv::Point origin = request.frame->region_origin.value_or(cv::Point());
  const Eigen::Vector2d phase(origin.x % reduction, origin.y % reduction);
  const Frame reduced{
      .image = pixels,
      .region_origin = cv::Point(origin.x / reduction, origin.y / reduction) + corner};
  return MakeCrop(reduced, {{0, 0}, ((request.bounds.size - phase) / reduction).array().ceil()},
                  {(request.region.top_left - phase) / reduction, request.region.size / reduction});
}

}  // namespace epipole
