// Training batches, and the cropping and augmentation of their images.
#pragma once

#include <ATen/core/Tensor.h>

#include <opencv2/core/matx.hpp>
#include <opencv2/core/types.hpp>

#include "core/base/random.h"
#include "core/train/options.h"
#include "core/train/task.h"
#include "cuda/crop.h"

namespace epipole::train {

// Returns the colour transform shared by all images of a sample.
cv::Matx33f SampleColourJitter(const Augmentation& augmentation, Random& random);
// Returns `colour` scaled by a random brightness, for one image.
cv::Matx33f ApplyBrightnessJitter(const cv::Matx33f& colour, const Augmentation& augmentation,
                                  Random& random);

// Returns height x width x RGB, cropped and normalised as in inference.
at::Tensor CropAndAugment(const kernels::Crop& crop, kernels::Resampling resampling, cv::Size size,
                          const cv::Matx33f& colour, bool flipped);

inline constexpr int64_t kSearchFrames = 2;

// Loads a batch of targets, each with a template and two later search crops in one view or, if
// `fused`, in several. The views of all targets are concatenated on one axis.
//   templates     views x side x side x RGB
//   searches      frames x views x side x side x RGB
//   boxes         frames x views x edges, as fractions of the crop
//   visible       frames x views
//   scores        frames x views x grid x grid
// If `fused`, it also holds:
//   groups        the view count of each target
//   cameras       frames x views x bytes of kernels::VoxelCamera
//   bev           frames x targets x side x side
//   has_position  frames x targets x 1 x 1: whether the ground position is labelled
absl::StatusOr<NamedTensors> LoadSotBatch(const SotOptions& options, bool fused,
                                          const Dataset& dataset, bool augmented, Random& random);

// Returns whether any target in `range` yields such a sample.
bool HasSotSamples(const SotOptions& options, bool fused, const FrameRange& range);

using MapAreas = std::map<const Sequence*, GroundArea>;

// Loads one frame of all cameras that have an image of it.
//   images           views x height x width x RGB
//   sampling_grids   voxels x views x 2, the input of BevEncoder
//   bev              1 x rows x columns: a Gaussian for each person
//   bev_mask         1 x rows x columns: 0 where the loss is ignored
//   views            views x height / 4 x width / 4, and views_mask likewise
//   points           people x 2, as fractions of the map
// If the previous frame is labelled and shares people with this one, it may also hold:
//   previous_images, previous_sampling_grids
//   previous_points  tracks x 2
//   offsets          tracks x 2: the previous point minus the current one
//   key_cells        the indices, in the flattened `views`, of the cells that show a person
absl::StatusOr<NamedTensors> LoadMotBatch(const MotOptions& options, const MapAreas& areas,
                                          const Dataset& dataset, bool augmented, Random& random);

// Returns the labelled frames for which at least one camera has an image.
std::vector<int64_t> ListMotFrames(const FrameRange& range);

}  // namespace epipole::train
