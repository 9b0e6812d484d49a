#include "core/tracking/sot/measurement.h"

#include <algorithm>

namespace epipole {
namespace {

constexpr double kMinFractionInImage = 0.03;

// A similarity adds log-odds above its neutral value, and subtracts them below it.
constexpr double kEmbeddingWeight = 10;
constexpr double kNeutralEmbedding = 0.7;
constexpr double kColourWeight = 10;
constexpr double kNeutralColour = 0.9;
// Cameras differ in white balance, so a colour mismatch with another view's template costs less.
constexpr double kCrossViewColourScale = 0.45;
constexpr double kMaxCrossViewColourCost = 1.5;
constexpr double kReferenceFraction = 0.5;

constexpr double kSizeSigma = 0.2;  // Of a side's logarithm, from one step to the next.
constexpr double kSizeCost = 1.2;
constexpr double kMinSizeGain = 0.1;
constexpr double kMaxSizeGain = 0.75;
constexpr double kConfidentLogOdds = 2;
constexpr double kMultiComponentCost = 0.5;
constexpr double kMultiComponentGrowthCost = 10;
constexpr double kMaxSizeFactor = 1.15;
constexpr double kOversizeCost = 3;
constexpr double kOversizeFraction = 0.3;
constexpr double kTrimMargin = 1.15;
constexpr double kCentreSigma = 0.05;  // In box sizes.

auto AsVector(std::vector<float>& values) {
  return Eigen::Map<Eigen::VectorXf>(values.data(), std::ssize(values));
}
auto AsVector(const std::vector<float>& values) {
  return Eigen::Map<const Eigen::VectorXf>(values.data(), std::ssize(values));
}

double ComputeAppearanceLogOdds(const Measurement& measurement, const ViewTrack& track) {
  // Cosine similarity, averaged over the reference and the recent descriptor.
  const auto get_similarity = [&](std::vector<float> AppearanceDescriptor::* part) {
    const auto measured = AsVector(measurement.candidate->descriptor.*part);
    const double reference = measured.dot(AsVector(track.reference_descriptor.*part));
    const double recent = measured.dot(AsVector(track.recent_descriptor.*part));
    return std::lerp(recent, reference, kReferenceFraction);
  };
  double colour = kColourWeight * (get_similarity(&AppearanceDescriptor::colours) - kNeutralColour);
  if (measurement.query->template_view && colour < 0) {
    colour = kMaxCrossViewColourCost *
             std::tanh(kCrossViewColourScale * colour / kMaxCrossViewColourCost);
  }
  const double embedding = measurement.candidate->descriptor.embedding.empty()
                               ? kNeutralEmbedding
                               : get_similarity(&AppearanceDescriptor::embedding);
  return measurement.candidate->confidence + kEmbeddingWeight * (embedding - kNeutralEmbedding) +
         colour;
}

// The box of a mask cell, in image pixels.
Box GetCellExtent(const Measurement& measurement, int cell) {
  const int side = measurement.candidate->mask.side;
  const Box& search_region = measurement.query->search_region;
  const Eigen::Vector2d size = search_region.size / side;
  const Eigen::Vector2i cell_position(cell % side, cell / side);
  return {search_region.top_left + size.cwiseProduct(cell_position.cast<double>()), size};
}

bool MaskContains(const Measurement& measurement, const Eigen::Vector2d& pixel) {
  const models::Mask& mask = measurement.candidate->mask;
  const Box& search_region = measurement.query->search_region;
  const Eigen::Array2d cell_position =
      (pixel - search_region.top_left).cwiseQuotient(search_region.size) * mask.side;
  return (cell_position >= 0).all() && (cell_position < mask.side).all() &&
         mask.Contains(static_cast<int>(cell_position.y()) * mask.side +
                       static_cast<int>(cell_position.x()));
}

void AppendMeasurements(const Target& target, const SearchQuery& query,
                        std::vector<Measurement>& measurements) {
  const ViewTrack& track = target.views[query.template_view.value_or(query.view)];
  for (const models::Candidate& candidate : query.result.candidates) {
    const Box mask_box = Intersect(query.ToImageBox(candidate.box), query.bounds);
    if (mask_box.size.minCoeff() < 0.25) continue;
    const Eigen::Vector2d leading_margin = track.margins.head<2>().cwiseProduct(mask_box.size);
    const Eigen::Vector2d trailing_margin = track.margins.tail<2>().cwiseProduct(mask_box.size);
    Measurement measurement{.query = &query,
                            .candidate = &candidate,
                            .box = Intersect({mask_box.top_left - leading_margin,
                                              mask_box.size + leading_margin + trailing_margin},
                                             query.bounds),
                            .touches_region_border = false};
    if (measurement.box.IsEmpty()) continue;
    for (const int axis : {0, 1}) {
      const double cell = query.search_region.size[axis] / candidate.mask.side;
      const auto touches = [&](const Box& border) -> std::array<bool, 2> {
        const bool low = mask_box.top_left[axis] < border.top_left[axis] + cell / 2;
        return {low, mask_box.BottomRight()[axis] > border.BottomRight()[axis] - cell / 2};
      };
      measurement.truncated[axis] = touches(query.bounds);
      measurement.touches_region_border |= touches(query.search_region) != std::array{false, false};
    }
    measurement.appearance_log_odds = ComputeAppearanceLogOdds(measurement, track);
    measurements.push_back(std::move(measurement));
  }
}

}  // namespace

void UpdateDescriptor(const AppearanceDescriptor& other, AppearanceDescriptor& average) {
  constexpr float kRate = 0.2F;
  for (const auto part : {&AppearanceDescriptor::colours, &AppearanceDescriptor::embedding}) {
    AsVector(average.*part) =
        ((1 - kRate) * AsVector(average.*part) + kRate * AsVector(other.*part)).normalized();
  }
}

std::optional<PredictedMeasurement> PredictMeasurement(const CameraInput& view,
                                                       const ViewTrack& track,
                                                       const Eigen::Vector3d& point,
                                                       const Eigen::Vector3d& velocity) {
  if (!view.camera->calibration) return std::nullopt;
  const auto projection = view.camera->calibration->ProjectWithJacobian(point);
  if (!projection) return std::nullopt;
  const Eigen::Vector2d skew_displacement_px =
      projection->jacobian * velocity * view.GetCompensatedSkew();
  const Eigen::Vector2d size = (track.extent_m * projection->pixels_per_metre).cwiseMax(1);
  return PredictedMeasurement{
      Box::FromCentre(projection->pixel + skew_displacement_px + track.offset.cwiseProduct(size),
                      size),
      *projection, skew_displacement_px};
}

std::optional<Box> ClipPredictedBox(const Box& box, const Box& bounds) {
  if (ComputeOverlapRatio(box, bounds) < kMinFractionInImage) return std::nullopt;
  const Box inside = Intersect(box, bounds);
  return Box::FromCentre(inside.Centre(), inside.size.cwiseMax(box.size / 2));
}

Box ClampCentreToImage(const Box& box, const Box& bounds) {
  return Box::FromCentre(box.Centre().cwiseMax(0).cwiseMin(bounds.size),
                         box.size.cwiseMax(1).cwiseMin(2 * bounds.size));
}

std::optional<Box> PredictBox(const Target& target, const StepContext& context, int view,
                              const Eigen::Vector3d& point) {
  return PredictMeasurement(context.views[view], target.views[view], point,
                            target.motion->GetVelocity())
      .transform([](const PredictedMeasurement& predicted) { return predicted.box; });
}

std::vector<Measurement> ExtractMeasurements(const Target& target,
                                             std::span<const SearchQuery> queries) {
  std::vector<Measurement> measurements;
  for (const SearchQuery& query : queries) {
    if (!query.prompt) AppendMeasurements(target, query, measurements);
  }
  return measurements;
}

AmodalBox EstimateAmodalBox(const Measurement& measurement, const Box& expected,
                            const Eigen::Vector2d& max_size, const Box& bounds,
                            const MissCounter& misses) {
  const Box& measured_box = measurement.box;
  const double size_sigma = kSizeSigma * std::min(1 + 0.1 * static_cast<double>(misses.steps), 2.0);
  const Eigen::Vector2d expected_in_image = Intersect(expected, bounds).size;
  const Eigen::Vector2d allowed_size = kMaxSizeFactor * max_size;
  AmodalBox amodal{.log_odds = measurement.appearance_log_odds};
  for (const int axis : {0, 1}) {
    const bool truncated = measurement.truncated[axis][0] || measurement.truncated[axis][1];
    const double predicted_side =
        truncated ? std::max(expected_in_image[axis],
                             std::min(measured_box.size[axis], expected.size[axis]))
                  : expected.size[axis];
    const double residual = std::log(measured_box.size[axis] / predicted_side) / size_sigma;
    amodal.log_odds -= kSizeCost * std::log1p(residual * residual / 2);
    if (measured_box.size[axis] > allowed_size[axis])
      amodal.log_odds -= kOversizeCost * std::log(measured_box.size[axis] / allowed_size[axis]);
    if (measurement.candidate->is_multi_component) {
      amodal.log_odds -=
          kMultiComponentCost + kMultiComponentGrowthCost * std::max(0.0, residual * size_sigma);
    }
  }

  // A low-confidence measurement is probably part of the target, or the target merged with a
  // neighbour. It therefore changes the size little, and moves the box by the minimum distance.
  const double gain =
      std::lerp(kMinSizeGain, kMaxSizeGain, Sigmoid(amodal.log_odds - kConfidentLogOdds));
  Eigen::Vector2d centre;
  Eigen::Vector2d size;
  for (const int axis : {0, 1}) {
    const auto [low_truncated, high_truncated] = measurement.truncated[axis];
    const double measured = measured_box.size[axis];
    const double limited_side =
        measured > allowed_size[axis]
            ? measured * std::pow(allowed_size[axis] / measured, 1 - kOversizeFraction)
            : measured;
    size[axis] = expected.size[axis] * std::pow(limited_side / expected.size[axis], gain);
    if (low_truncated || high_truncated) size[axis] = std::max(size[axis], expected.size[axis]);
    const double padding = (size[axis] - measured) / 2;
    double shift = std::clamp(expected.Centre()[axis] - measured_box.Centre()[axis],
                              -std::abs(padding), std::abs(padding));
    if (low_truncated != high_truncated) shift = low_truncated ? -padding : padding;
    centre[axis] = measured_box.Centre()[axis] + shift;
    amodal.sigma[axis] = kCentreSigma * (size[axis] + expected.SqrtArea()) +
                         0.5 * std::abs(padding) +
                         (low_truncated || high_truncated ? 2 * kCentreSigma * size[axis] : 0);
  }
  amodal.box = Box::FromCentre(centre, size);
  return amodal;
}

double ComputeMaskOverlapRatio(const Measurement& measurement, const Measurement& other) {
  const models::Mask& mask = measurement.candidate->mask;
  int cell_count = 0;
  int covered_count = 0;
  for (int cell = 0; cell < mask.CountCells(); ++cell) {
    if (!mask.Contains(cell)) continue;
    ++cell_count;
    covered_count += MaskContains(other, GetCellExtent(measurement, cell).Centre()) ? 1 : 0;
  }
  return static_cast<double>(covered_count) / std::max(cell_count, 1);
}

models::Mask TrimMask(const Measurement& measurement, const Box& box) {
  models::Mask mask = measurement.candidate->mask;
  const Box trim_box = Box::FromCentre(box.Centre(), box.size * kTrimMargin);
  for (int cell = 0; cell < mask.CountCells(); ++cell) {
    if (mask.Contains(cell) && Intersect(GetCellExtent(measurement, cell), trim_box).IsEmpty())
      mask.Erase(cell);
  }
  return mask;
}

}  // namespace epipole
