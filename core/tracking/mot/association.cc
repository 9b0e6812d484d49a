#include "core/tracking/mot/association.h"

#include <algorithm>
#include <numbers>

#include "core/estimation/assignment.h"
#include "core/geometry/spatial_index.h"

namespace epipole {
namespace {

constexpr double kWeakHeightPriorSigmaM = 0.6;  // Only makes the height observable.
constexpr double kArrivalDensityPerM2 = 0.002;
constexpr double kTrackDetectionProbability = 0.9;
constexpr double kGateSigmas = 4.5;
constexpr size_t kMaxGatedTracks = 32;
constexpr size_t kMaxEdgesPerDetection = 12;
constexpr double kMaxAssociationScore = 100;
constexpr double kMinSeparationM = 0.7;
constexpr double kMaxSuppressionLogOdds = 8;

// Divides by sqrt(count), because the views are correlated.
double ComputeFusedAppearanceLogOdds(const FusedDetection& fused, const GroundTrack& track) {
  double sum = 0;
  int count = 0;
  for (const ViewDetection& view_detection : fused.view_detections) {
    const auto& stored = track.colour_descriptors[view_detection.camera];
    if (!view_detection.colour_descriptor || !stored) continue;
    sum += ComputeAppearanceLogOdds(*view_detection.colour_descriptor, *stored);
    ++count;
  }
  return count == 0 ? 0 : sum / std::sqrt(count);
}

}  // namespace

void SuppressDuplicates(std::span<FusedDetection> detections) {
  std::vector<Eigen::Vector2d> points;
  std::vector<FusedDetection*> candidates;
  for (FusedDetection& fused : detections) {
    if (!(fused.log_odds > 0)) continue;
    points.emplace_back(fused.information.ToPosterior().mean.head<2>());
    candidates.push_back(&fused);
  }
  const SpatialIndex2d index(points, kMinSeparationM);
  std::vector<double> penalties(candidates.size());
  for (size_t i = 0; i < candidates.size(); ++i) {
    index.ForEachNeighbour(points[i], [&](size_t other) {
      if (std::pair(candidates[other]->log_odds, other) <= std::pair(candidates[i]->log_odds, i))
        return;
      penalties[i] =
          std::max(penalties[i], kMaxSuppressionLogOdds *
                                     (1 - (points[other] - points[i]).norm() / kMinSeparationM));
    });
  }
  for (size_t i = 0; i < candidates.size(); ++i) candidates[i]->log_odds -= penalties[i];
}

void AssociateTracks(std::span<FusedDetection> detections,
                     std::span<const TrackPrediction> predictions) {
  struct Gate {
    Eigen::Array2d point, variances;
  };
  std::vector<Gate> gates;
  gates.reserve(predictions.size());
  for (const TrackPrediction& prediction : predictions) {
    const Gaussian3d& widest = prediction.GetEstimate(/*manoeuvre=*/true);
    gates.push_back({widest.mean.head<2>(), widest.covariance.diagonal().head<2>()});
  }

  std::vector<AssignmentEdge> edges, gated;
  std::vector<Gaussian3d> estimates;
  estimates.reserve(detections.size());
  for (int row = 0; row < std::ssize(detections); ++row) {
    FusedDetection& fused = detections[row];
    fused.track_index = -1;
    const Gaussian3d& measured =
        estimates.emplace_back(fused.information.ToPosterior(kWeakHeightPriorSigmaM));
    const double height_variance = measured.covariance(2, 2) + kHeightSigmaM * kHeightSigmaM;
    const double arrival_density =
        kArrivalDensityPerM2 / std::sqrt(2 * std::numbers::pi * height_variance) *
        (0.02 + std::exp(-std::pow(measured.mean.z() - kNominalHeightM, 2) / height_variance / 2));
    const Gate detection_gate{measured.mean.head<2>(), measured.covariance.diagonal().head<2>()};
    gated.clear();
    for (int column = 0; column < std::ssize(gates); ++column) {
      const auto& [point, variances] = gates[column];
      const Eigen::Array2d squared = (point - detection_gate.point).square();
      if ((squared < kGateSigmas * kGateSigmas * (variances + detection_gate.variances)).all()) {
        gated.push_back({row, column, -squared.sum()});
      }
    }
    KeepBestEdges(gated, 0, kMaxGatedTracks);
    const size_t first = edges.size();
    for (const AssignmentEdge& candidate : gated) {
      const int column = candidate.column;
      const TrackPrediction& prediction = predictions[column];
      const double detection_probability =
          kTrackDetectionProbability * prediction.GetExistenceProbability();
      const double score =
          std::log(detection_probability / (1 - detection_probability) *
                   prediction.ComputeLikelihood(measured).density / arrival_density) +
          ComputeFusedAppearanceLogOdds(fused, prediction.track());
      // Penalise detections that are likely to be false positives.
      const double weighted_score = score + std::log(Sigmoid(fused.log_odds + 2));
      if (weighted_score > 0)
        edges.push_back({row, column, std::min(weighted_score, kMaxAssociationScore)});
    }
    KeepBestEdges(edges, first, kMaxEdgesPerDetection);
  }

  for (const int edge : SolveAssignment(edges, std::ssize(detections), std::ssize(predictions))) {
    const auto& [row, column, score] = edges[edge];
    detections[row].track_index = column;
    detections[row].manoeuvre = predictions[column].ComputeLikelihood(estimates[row]).manoeuvre;
  }
}

}  // namespace epipole
