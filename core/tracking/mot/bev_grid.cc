#include "core/tracking/mot/bev_grid.h"

#include "core/media/image/crop.h"
#include "core/tracking/voxel_grid.h"

namespace epipole {
namespace {

constexpr double kPeakSigmaM = 0.08;
constexpr double kOffsetSigmaM = 0.1;
constexpr double kOffsetErrorFraction = 0.15;  // Of the distance moved.
constexpr double kLogOddsPerLogit = 4;
constexpr double kVisibilityThreshold = 0.6;
constexpr double kMaxBevDescriptorOcclusion = 0.35;
constexpr double kMinDescriptorInViewFraction = 0.9;

}  // namespace

GroundArea BevGrid::ComputeDefaultArea(const Rig& rig, const models::BevModel::ModelSpec& model) {
  return ComputeCoverageArea(rig, model.cell_m * model.cell_m * model.max_default_cells);
}

absl::Status BevGrid::Validate(const GroundArea& area, double cell_m) {
  const double cells = BevGrid(area, cell_m).cells_.prod();
  if (cells <= kMaxCells) return absl::OkStatus();
  return InvalidArgument("the area has ", cells, " of this model's ", cell_m,
                         " m cells, and the limit is ", kMaxCells, "; give a smaller area");
}

BevGrid::BevGrid(const GroundArea& area, double cell_m)
    : origin_(area.min_corner), cell_m_(cell_m) {
  constexpr int kSideMultiple = models::BevModel::kSideMultiple;
  // The coarsest level needs more than one cell to be normalised.
  cells_ = (area.Size().array() / (kSideMultiple * cell_m) - 1e-6).ceil().max(2) * kSideMultiple;
}

Eigen::Vector2d BevGrid::ToWorld(const models::MapPoint& point) const {
  return origin_ + cell_m_ * Eigen::Vector2d(point[0], point[1]);
}

models::BevRequest BevGrid::MakeRequest(std::span<const CameraInput> views,
                                        std::span<const GroundTrack> tracks) const {
  models::BevRequest request{.rows = static_cast<int>(cells_.y()),
                             .columns = static_cast<int>(cells_.x())};
  const Eigen::Affine3d world_from_map =
      Eigen::Translation3d(origin_.x(), origin_.y(), 0) * Eigen::Scaling(cell_m_, cell_m_, 1.0);
  for (const auto& [camera, frame, skew_s] : views) {
    if (frame == nullptr) continue;
    request.views.push_back({MakeCrop(*frame, camera->Bounds(), camera->Bounds()),
                             MakeVoxelCamera(*camera->calibration, world_from_map)});
  }
  for (const GroundTrack& track : tracks) {
    if (track.query) request.tracks.push_back(*track.query);
  }
  return request;
}

std::vector<FusedDetection> BevGrid::DecodeResult(const models::BevResult& result,
                                                  std::span<const ViewMeasurements> views,
                                                  std::span<GroundTrack> tracks,
                                                  std::span<TrackPrediction> predictions) const {
  auto track_result = result.tracks.begin();
  for (size_t i = 0; i < tracks.size(); ++i) {
    std::optional<models::TrackQuery>& query = tracks[i].query;
    if (!query) continue;
    // The model was trained only on offsets from the previous step.
    if (tracks[i].misses.steps == 0) {
      const Eigen::Vector2d moved_to = ToWorld(track_result->predicted_point);
      const double moved_m = (moved_to - ToWorld(query->point)).norm();
      predictions[i].ApplyPredictedOffset(
          moved_to, std::hypot(kOffsetSigmaM, cell_m_, kOffsetErrorFraction * moved_m));
    }
    query->memory = track_result++->memory;
  }

  std::vector<FusedDetection> detections;
  std::vector<Eigen::Vector2d> points;
  const double variance = kPeakSigmaM * kPeakSigmaM + cell_m_ * cell_m_ / 4;
  for (const auto& [query, score, colour_descriptors] : result.peaks) {
    const Eigen::Vector2d& point = points.emplace_back(ToWorld(query.point));
    const auto measure_axis = [&](int axis) {
      return InformationForm::FromLinearMeasurement(Eigen::Vector3d::Unit(axis), point[axis],
                                                    variance);
    };
    detections.push_back({.information = measure_axis(0) + measure_axis(1),
                          .log_odds = kLogOddsPerLogit * (Logit(score) - Logit(kEvenOddsScore)),
                          .query = query});
  }

  // The model outputs no boxes, so a person counts as visible if inside the image and unoccluded.
  size_t request_view = 0;
  for (int camera = 0; camera < std::ssize(views); ++camera) {
    const ViewMeasurements& view = views[camera];
    if (view.searched_region().IsEmpty()) continue;
    std::vector<Box> boxes;
    std::vector<Detection> confident;
    for (size_t i = 0; i < detections.size(); ++i) {
      boxes.push_back(
          ProjectCylinder(*view.camera().calibration, points[i], kNominalHeightM).value_or(Box()));
      if (detections[i].log_odds > 0 && ComputeOverlapRatio(boxes[i], view.searched_region()) > 0)
        confident.push_back({boxes[i], 1});
    }
    const ViewMeasurements occluders(view.camera(), {}, view.searched_region(), 0, confident);
    for (size_t i = 0; i < detections.size(); ++i) {
      const double in_view_fraction = ComputeOverlapRatio(boxes[i], view.searched_region());
      if (!(in_view_fraction >= kVisibilityThreshold)) continue;
      const double occlusion =
          occluders.ComputeOccludedFraction(boxes[i], points[i], /*min_depth_gap_m=*/0.3);
      if (!(occlusion < kVisibilityThreshold)) continue;
      const auto& [query, score, descriptors] = result.peaks[i];
      const bool has_descriptor =
          !descriptors.empty() && occlusion < kMaxBevDescriptorOcclusion &&
          ComputeOverlapRatio(boxes[i], view.camera().Bounds()) > kMinDescriptorInViewFraction;
      detections[i].view_detections.push_back(
          {camera, boxes[i], score,
           has_descriptor ? std::optional(descriptors.at(request_view)) : std::nullopt});
    }
    ++request_view;
  }
  return detections;
}

}  // namespace epipole
