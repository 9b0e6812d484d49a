#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "core/models/mvtracktrans/sampling_grid.h"
#include "core/tracking/mot/bev_grid.h"
#include "core/tracking/sot/search_query.h"
#include "core/train/losses.h"
#include "core/train/samples.h"

namespace epipole::train {
namespace {

using Eigen::Array2d;
using Eigen::Vector2d;

constexpr int64_t kViewStride = 4;
constexpr double kIgnoreRadiusM = 0.8;

void AppendPoint(const Array2d& point, std::vector<float>& list) {
  list.insert(list.end(), {static_cast<float>(point.x()), static_cast<float>(point.y())});
}

bool IsInUnitSquare(const Array2d& point) { return point.minCoeff() >= 0 && point.maxCoeff() < 1; }

Eigen::Array2i ToCell(const Array2d& fraction, const at::Tensor& map) {
  return (fraction * Array2d(map.size(1), map.size(0))).floor().max(-1e6).min(1e6).cast<int>();
}

void MarkPerson(const at::Tensor& map, const Array2d& fraction, double sigma) {
  const Eigen::Array2i cell = ToCell(fraction, map);
  DrawGaussian(map, cell.x(), cell.y(), sigma, static_cast<int64_t>(3 * sigma));
}

void MarkIgnored(const at::Tensor& loss_mask, const Array2d& fraction, double radius_cells) {
  const Eigen::Array2i cell = ToCell(fraction, loss_mask);
  const auto radius = static_cast<int>(std::ceil(radius_cells));
  const Eigen::Array2i from = (cell - radius).max(0), to = (cell + radius + 1).max(0);
  loss_mask.slice(0, from.y(), to.y()).slice(1, from.x(), to.x()).zero_();
}

class SampleBuilder {
 public:
  SampleBuilder(const MotOptions& options, const Sequence& sequence, GroundArea area,
                bool augmented, Random& random)
      : options_(options), sequence_(sequence), rig_(sequence.frame_store.rig()) {
    const Augmentation augmentation = augmented ? options.augmentation : Augmentation();
    const auto sample_jitter = [&](double amplitude) {
      return Vector2d(Vector2d{random.SampleSymmetric(1), random.SampleSymmetric(1)} *
                      (augmented ? amplitude : 0));
    };
    const Vector2d shift = options.network.cell_m * sample_jitter(options.bev_jitter);
    area_ = {area.min_corner + shift, area.max_corner + shift};
    const cv::Matx33f colour = SampleColourJitter(augmentation, random);
    for (const Camera& camera : rig_.cameras) {
      const Vector2d size = camera.Bounds().size;
      const Box region = Box::FromCentre(
          camera.Bounds().Centre() + size.cwiseProduct(sample_jitter(options.image_jitter / 2)),
          size * (1 + sample_jitter(options.image_jitter).x()));
      augmentations_.push_back({region, ApplyBrightnessJitter(colour, augmentation, random),
                                random.SampleBernoulli(augmentation.flip)});
    }
  }

  absl::Status AddImages(int64_t frame, const std::string& prefix) {
    const auto& network = options_.network;
    const cv::Size size(static_cast<int>(network.image_width),
                        static_cast<int>(network.image_height));
    const BevGrid grid(area_, network.cell_m);
    models::BevRequest request = grid.MakeRequest({}, {});
    nn::Tensors images;
    for (const int camera : ListCameras(frame)) {
      ASSIGN_OR_RETURN(const TimedImage image, sequence_.frame_store.Read(frame, camera));
      const Frame frame_image{image.pixels};
      const auto& [region, colour, flipped] = augmentations_[camera];
      const CameraInput camera_input{&rig_.cameras[camera], &frame_image};
      auto& [crop, voxel_camera] =
          request.views.emplace_back(grid.MakeRequest({&camera_input, 1}, {}).views[0]);
      crop = MakeCrop(frame_image, frame_image.Extent(), region);
      images.push_back(CropAndAugment(crop, kernels::Resampling::kAveraged, size, colour, flipped));
      for (const int axis : {0, 1}) voxel_camera.intrinsics[axis][2] -= region.top_left[axis];
      if (!flipped) continue;
      for (double& value : voxel_camera.intrinsics[0]) value = -value;
      voxel_camera.intrinsics[0][2] += region.size.x() - 1;
    }
    batch_[prefix + "images"] = at::stack(images);
    std::vector<at::Tensor> grids;
    grids.reserve(request.views.size());
    for (const auto& view : request.views) {
      grids.push_back(models::mvtracktrans::ProjectVoxels(request, view, network.top_m));
    }
    batch_[prefix + "sampling_grids"] = at::stack(grids, 1);
    cells_ = Array2d(request.columns, request.rows);
    return absl::OkStatus();
  }

  // Call after AddImages.
  void AddLabels(int64_t frame) {
    const at::Tensor bev_heatmap =
        at::zeros({static_cast<int64_t>(cells_.y()), static_cast<int64_t>(cells_.x())});
    const at::Tensor loss_mask = MakeLabelledAreaMask();
    std::vector<float> points;
    const std::vector<Vector2d> people = ListPeople(frame);
    for (const Vector2d& person : people) {
      if (!IsInUnitSquare(ToMapFraction(person))) continue;
      MarkPerson(bev_heatmap, ToMapFraction(person), options_.bev_sigma);
      AppendPoint(ToMapFraction(person), points);
    }
    for (const Vector2d& ignored : sequence_.ignore_points.at(frame))
      MarkIgnored(loss_mask, ToMapFraction(ignored), kIgnoreRadiusM / options_.network.cell_m);
    batch_["bev"] = bev_heatmap.unsqueeze(0);
    batch_["bev_mask"] = loss_mask.maximum(bev_heatmap.eq(1)).unsqueeze(0);
    batch_["points"] = at::tensor(points).view({std::ssize(points) / 2, 2});
    AddViewLabels(frame, people);
  }

  // Call after AddLabels. Returns false if no person is on the map in both frames.
  bool AddOffsets(int64_t earlier, int64_t frame) {
    std::vector<float> points, offsets;
    for (const LabelledTarget& target : sequence_.labels.targets) {
      if (!target.is_person || !target.positions.contains(earlier) ||
          !target.positions.contains(frame))
        continue;
      const Array2d from = ToMapFraction(target.positions.at(earlier).head<2>());
      const Array2d to = ToMapFraction(target.positions.at(frame).head<2>());
      if (!IsInUnitSquare(from) || !IsInUnitSquare(to)) continue;
      AppendPoint(from, points);
      AppendPoint(from - to, offsets);
    }
    const at::Tensor key_cells = batch_.at("views").flatten().eq(1).nonzero().flatten();
    if (points.empty() || key_cells.numel() == 0) return false;
    batch_["previous_points"] = at::tensor(points).view({-1, 2});
    batch_["offsets"] = at::tensor(offsets).view({-1, 2});
    batch_["key_cells"] = key_cells;
    return true;
  }

  NamedTensors Finish() { return std::move(batch_); }

 private:
  struct CameraAugmentation {
    Box region;
    cv::Matx33f colour;
    bool flipped;
  };

  std::vector<int> ListCameras(int64_t frame) const {
    std::vector<int> cameras;
    for (int camera = 0; camera < std::ssize(rig_.cameras); ++camera) {
      if (sequence_.frame_store.HasImage(frame, camera)) cameras.push_back(camera);
    }
    return cameras;
  }

  std::vector<Vector2d> ListPeople(int64_t frame) const {
    std::vector<Vector2d> people;
    for (const LabelledTarget& target : sequence_.labels.targets) {
      const auto found = target.positions.find(frame);
      if (target.is_person && found != target.positions.end())
        people.emplace_back(found->second.head<2>());
    }
    return people;
  }

  Array2d ToMapFraction(const Vector2d& point) const {
    return (point - area_.min_corner).array() / options_.network.cell_m / cells_;
  }

  at::Tensor MakeLabelledAreaMask() const {
    const Array2d low = ToMapFraction(sequence_.labels.mot_area->min_corner),
                  high = ToMapFraction(sequence_.labels.mot_area->max_corner);
    const auto compute_axis_mask = [&](int axis) {
      const at::Tensor centres = at::arange(cells_[axis]).add(0.5).div(cells_[axis]);
      return centres.ge(low[axis]).logical_and(centres.le(high[axis])).to(at::kFloat);
    };
    return compute_axis_mask(1).outer(compute_axis_mask(0));
  }

  void AddViewLabels(int64_t frame, const std::vector<Vector2d>& people) {
    const std::vector<int> cameras = ListCameras(frame);
    const nn::Shape shape = {std::ssize(cameras), options_.network.image_height / kViewStride,
                             options_.network.image_width / kViewStride};
    const at::Tensor maps = at::zeros(shape), loss_mask = at::ones(shape);
    for (int64_t i = 0; i < shape[0]; ++i) {
      const CameraAugmentation& view = augmentations_[cameras[i]];
      const auto project = [&](const Vector2d& point) {
        const auto pixel = rig_.cameras[cameras[i]].calibration->Project(
            {point.x(), point.y(), kNominalHeightM / 2});
        if (!pixel) return Array2d(-1, -1);
        const Array2d fraction =
            ((*pixel - view.region.top_left).array() + 0.5) / view.region.size.array();
        return Array2d(view.flipped ? 1 - fraction.x() : fraction.x(), fraction.y());
      };
      for (const Vector2d& person : people) {
        if (IsInUnitSquare(project(person)))
          MarkPerson(maps[i], project(person), options_.view_sigma);
      }
      for (const Vector2d& ignored : sequence_.ignore_points.at(frame))
        MarkIgnored(loss_mask[i], project(ignored), 2 * options_.view_sigma);
    }
    batch_["views"] = maps;
    batch_["views_mask"] = loss_mask.maximum(maps.eq(1));
  }

  const MotOptions& options_;
  const Sequence& sequence_;
  const Rig& rig_;
  GroundArea area_;
  Array2d cells_ = Array2d::Zero();                // Columns and rows.
  std::vector<CameraAugmentation> augmentations_;  // For each camera, and the same in both frames.
  NamedTensors batch_;
};

bool IsMotFrame(const FrameRange& range, int64_t frame) {
  const FrameStore& frame_store = range.sequence->frame_store;
  if (frame < range.first || frame >= range.end || !range.sequence->ignore_points.contains(frame))
    return false;
  for (int camera = 0; camera < std::ssize(frame_store.rig().cameras); ++camera) {
    if (frame_store.HasImage(frame, camera)) return true;
  }
  return false;
}

}  // namespace

std::vector<int64_t> ListMotFrames(const FrameRange& range) {
  std::vector<int64_t> frames;
  for (const auto& [frame, ignore_points] : range.sequence->ignore_points) {
    if (IsMotFrame(range, frame)) frames.push_back(frame);
  }
  return frames;
}

absl::StatusOr<NamedTensors> LoadMotBatch(const MotOptions& options, const MapAreas& areas,
                                          const Dataset& dataset, bool augmented, Random& random) {
  const FrameRange& range = dataset.SampleRange(random);
  const Sequence& sequence = *range.sequence;
  int64_t frame = -1;
  while (!IsMotFrame(range, frame))
    frame = range.first + random.SampleIndex(range.end - range.first);
  SampleBuilder builder(options, sequence, areas.at(&sequence), augmented, random);
  RETURN_IF_ERROR(AnnotateStatus(sequence.name, builder.AddImages(frame, "")));
  builder.AddLabels(frame);
  if (random.SampleBernoulli(options.pair_fraction) && IsMotFrame(range, frame - 1) &&
      builder.AddOffsets(frame - 1, frame)) {
    RETURN_IF_ERROR(AnnotateStatus(sequence.name, builder.AddImages(frame - 1, "previous_")));
  }
  return builder.Finish();
}

}  // namespace epipole::train
