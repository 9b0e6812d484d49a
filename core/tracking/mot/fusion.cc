#include "core/tracking/mot/fusion.h"

#include <algorithm>

#include "core/estimation/assignment.h"
#include "core/geometry/spatial_index.h"

namespace epipole {
namespace {

constexpr int kFusionIterations = 2;
constexpr double kViewDetectionProbability = 0.8;
constexpr double kSingleViewExistence = 0.5;  // Probability that a cluster is a person.
constexpr double kMultiViewExistence = 0.95;
constexpr double kAppearanceWeight = 0.7;
constexpr double kMaxDescriptorOcclusion = 0.35;  // Above this, the colours include the occluder's.
constexpr size_t kMaxEdgesPerCluster = 6;
constexpr double kMaxClusterScore = 100;
constexpr double kMaxGatingDistance = 20;
// In a cluster with this many cameras, a box with a small gating distance is not reassigned.
constexpr size_t kMinFixedClusterCameras = 6;
constexpr double kMaxFixedGatingDistance = 4;
// A box whose gating distance exceeds the best by more than this is discarded.
constexpr double kGatingDistanceMargin = 8;

// Parameters of a box's log-odds. Detector errors are correlated between views and frames, so
// agreement is weighted by half and capped by a limit that depends on the detection score.
constexpr double kMaxSingleViewLogOdds = 4;
constexpr double kSingleViewLogOddsMargin = 1.5;
constexpr double kAgreementWeight = 0.5;
constexpr double kReferenceLogOdds = 3;
constexpr double kReferenceClutterDensity = 0.01;
constexpr double kScoreWeight = 0.6;

constexpr size_t kMaxBiasSamples = 50;
constexpr double kMinBiasSampleLogOdds = 3;

constexpr double kMergeSigmaM = 0.16;
constexpr double kMergeGate = 7;  // Squared Mahalanobis distance.
constexpr double kTrackedMergeGate = 4;
constexpr double kMergeRadiusM = 1.5;

// The boxes of one person, at most one per camera. May have a prediction and no boxes.
struct Cluster {
  InformationForm information;
  CameraMask cameras;
  int track_index = -1;
  bool manoeuvre = false;
  InformationForm prior;
  bool is_current = false;  // Whether its entry in estimates_ is up to date.
  const BoxMeasurement* sole_measurement = nullptr;  // Set if it has only ever had one measurement.
};

struct Membership {
  int cluster_index = -1;
  MeasurementLikelihood likelihood;
  InformationForm information;
  double score = 0;  // Log-odds against forming a cluster of its own.
};

double ComputeMemberLogOdds(const BoxMeasurement& measurement, const Membership& member) {
  const double birth_odds = measurement.birth_density() / measurement.clutter_density();
  if (member.score == 0)
    return std::clamp(std::log(birth_odds), -kMaxSingleViewLogOdds, kMaxSingleViewLogOdds);
  return std::min(kAgreementWeight * (member.score + std::log1p(birth_odds)),
                  kReferenceLogOdds + kScoreWeight * std::log(kReferenceClutterDensity /
                                                              measurement.clutter_density()));
}

// Block coordinate ascent: optimally reassigns each camera's boxes in turn to the clusters formed
// by the other cameras and the predictions. After each iteration, reassigns the tracks.
class Fusion {
 public:
  Fusion(std::span<const ViewMeasurements> views, std::span<const TrackPrediction> predictions)
      : views_(views), predictions_(predictions) {
    for (const ViewMeasurements& view : views) members_.emplace_back(view.measurements().size());
  }

  std::vector<FusedDetection> Run() {
    std::vector<FusedDetection> detections;
    for (int iteration = 0; iteration < kFusionIterations; ++iteration) {
      AttachPredictions(detections);
      for (int camera = 0; camera < std::ssize(views_); ++camera) ReassignCamera(camera);
      MergeSplitClusters();
      detections = BuildFusedDetections();
      SuppressDuplicates(detections);
      AssociateTracks(detections, predictions_);
    }
    return detections;
  }

  void AccumulateResiduals(std::span<const FusedDetection> detections,
                           std::span<BiasEstimator> estimators) {
    for (size_t i = 0; i < clusters_.size(); ++i) {
      estimates_[i] = clusters_[i].information.ToPosterior();
    }
    for (size_t camera = 0; camera < views_.size(); ++camera) {
      // A subsample is sufficient.
      const size_t stride = members_[camera].size() / kMaxBiasSamples + 1;
      for (size_t column = 0; column < members_[camera].size(); column += stride) {
        const Membership& member = members_[camera][column];
        const Cluster& cluster = clusters_[member.cluster_index];
        if (cluster.cameras.count() < 2 ||
            !(detections[member.cluster_index].log_odds > kMinBiasSampleLogOdds))
          continue;
        views_[camera].measurements()[column].AccumulateResiduals(
            member.likelihood, estimates_[member.cluster_index], GetVelocity(cluster),
            estimators[camera]);
      }
    }
  }

 private:
  // Clusters are in the order of `detections`, followed by one for each unmatched prediction.
  void AttachPredictions(std::span<const FusedDetection> detections) {
    std::vector<bool> assigned(predictions_.size());
    const auto attach_prediction = [&](Cluster& cluster, int track_index, bool manoeuvre) {
      cluster.track_index = track_index;
      cluster.is_current = false;
      cluster.prior =
          track_index < 0
              ? InformationForm::MakeHeightPrior()
              : InformationForm::FromMoments(predictions_[track_index].GetEstimate(manoeuvre));
      if (track_index >= 0) assigned[track_index] = true;
    };
    for (size_t i = 0; i < detections.size(); ++i) {
      attach_prediction(clusters_[i], detections[i].track_index, detections[i].manoeuvre);
    }
    for (int i = 0; i < std::ssize(predictions_); ++i) {
      if (!assigned[i]) attach_prediction(clusters_.emplace_back(), i, false);
    }
  }

  Eigen::Vector2d GetVelocity(const Cluster& cluster) const {
    return cluster.track_index < 0 ? Eigen::Vector2d::Zero()
                                   : predictions_[cluster.track_index].Velocity();
  }

  static std::optional<ColourDescriptor> GetUnoccludedDescriptor(
      const BoxMeasurement& measurement) {
    return measurement.occluded_fraction() < kMaxDescriptorOcclusion
               ? measurement.detection().colour_descriptor
               : std::nullopt;
  }

  const Gaussian3d& GetEstimate(int index) {
    Cluster& cluster = clusters_[index];
    if (cluster.track_index < 0 && cluster.sole_measurement != nullptr)
      return cluster.sole_measurement->single_view_estimate();
    if (!std::exchange(cluster.is_current, true))
      estimates_[index] = (cluster.information + cluster.prior).ToMoments();
    return estimates_[index];
  }

  void AddCandidateEdges(int camera, int index, std::vector<AssignmentEdge>& edges) {
    const Cluster& cluster = clusters_[index];
    const bool is_tracked = cluster.track_index >= 0;
    if (cluster.cameras[camera] || (!is_tracked && cluster.cameras.none())) return;
    const Gaussian3d& estimate = GetEstimate(index);
    const size_t view_count = cluster.cameras.count();
    double existence = view_count == 0   ? 0
                       : view_count == 1 ? kSingleViewExistence
                                         : kMultiViewExistence;
    if (is_tracked)
      existence =
          1 - (1 - existence) * (1 - predictions_[cluster.track_index].GetExistenceProbability());
    const double odds =
        kViewDetectionProbability * existence / (1 - kViewDetectionProbability * existence);
    const GroundTrack* track = is_tracked ? &predictions_[cluster.track_index].track() : nullptr;

    const ViewMeasurements& view = views_[camera];
    const Eigen::Vector2d velocity = GetVelocity(cluster);
    gated_.clear();
    double min_distance = kMaxGatingDistance;
    const auto apply_gate = [&](int column) {
      if (members_[camera][column].cluster_index >= 0) return;
      const double distance = view.measurements()[column].ComputeGatingDistance(estimate, velocity);
      if (distance < kMaxGatingDistance) gated_.emplace_back(column, distance);
      min_distance = std::min(min_distance, distance);
    };
    view.ForEachMeasurementNear(estimate.mean.head<2>() + velocity * view.skew_s(),
                                estimate.covariance.topLeftCorner<2, 2>(), apply_gate);

    const size_t first = edges.size();
    for (const auto& [column, distance] : gated_) {
      if (distance > min_distance + kGatingDistanceMargin) continue;
      const BoxMeasurement& measurement = view.measurements()[column];
      const MeasurementLikelihood likelihood = measurement.ComputeLikelihood(estimate, velocity);
      double score = std::log(odds * likelihood.density /
                              (measurement.birth_density() + measurement.clutter_density()));
      if (const auto descriptor = GetUnoccludedDescriptor(measurement);
          descriptor && is_tracked && track->colour_descriptors[camera]) {
        score += kAppearanceWeight *
                 ComputeAppearanceLogOdds(*descriptor, *track->colour_descriptors[camera]);
      }
      if (!(score > 0)) continue;
      edges.push_back({index, column, std::min(score, kMaxClusterScore)});
    }
    KeepBestEdges(edges, first, kMaxEdgesPerCluster);
  }

  void ReassignCamera(int camera) {
    const std::vector<BoxMeasurement>& measurements = views_[camera].measurements();
    if (measurements.empty()) return;
    std::vector<Membership>& members = members_[camera];
    estimates_.resize(clusters_.size());
    for (size_t column = 0; column < measurements.size(); ++column) {
      Membership& member = members[column];
      if (member.cluster_index < 0) continue;
      Cluster& cluster = clusters_[member.cluster_index];
      if (member.score > 0 && cluster.cameras.count() >= kMinFixedClusterCameras &&
          measurements[column].ComputeGatingDistance(
              GetEstimate(member.cluster_index), GetVelocity(cluster)) < kMaxFixedGatingDistance) {
        continue;
      }
      member.cluster_index = -1;
      cluster.cameras.reset(camera);
      cluster.information = cluster.cameras.none() ? InformationForm()
                                                   : cluster.information + member.information * -1;
      cluster.sole_measurement = nullptr;
      cluster.is_current = false;
    }

    std::vector<AssignmentEdge> edges;
    for (int cluster_index = 0; cluster_index < std::ssize(clusters_); ++cluster_index)
      AddCandidateEdges(camera, cluster_index, edges);
    const auto add_to_cluster = [&](int column, int index, const MeasurementLikelihood& likelihood,
                                    double score) {
      Cluster& cluster = clusters_[index];
      members[column] = {index, likelihood,
                         measurements[column].ToInformationForm(likelihood, GetVelocity(cluster)),
                         score};
      cluster.sole_measurement = cluster.cameras.none() ? &measurements[column] : nullptr;
      cluster.information = cluster.information + members[column].information;
      cluster.cameras.set(camera);
      cluster.is_current = false;
    };
    for (const int edge : SolveAssignment(edges, std::ssize(clusters_), std::ssize(measurements))) {
      const auto& [cluster_index, column, score] = edges[edge];
      add_to_cluster(column, cluster_index,
                     measurements[column].ComputeLikelihood(GetEstimate(cluster_index),
                                                            GetVelocity(clusters_[cluster_index])),
                     score);
    }
    for (int column = 0; column < std::ssize(measurements); ++column) {
      if (members[column].cluster_index >= 0) continue;
      clusters_.push_back({.prior = InformationForm::MakeHeightPrior()});
      add_to_cluster(column, static_cast<int>(clusters_.size()) - 1,
                     measurements[column].single_view_likelihood(), 0);
    }
  }

  // Merges clusters that split one person's boxes, which reassigning single boxes cannot do.
  // Renumbers the clusters, and drops those without boxes.
  void MergeSplitClusters() {
    std::vector<Eigen::Vector2d> points(clusters_.size(), {NAN, NAN});
    estimates_.resize(clusters_.size());
    for (size_t i = 0; i < clusters_.size(); ++i) {
      if (clusters_[i].cameras.none()) continue;
      estimates_[i] = clusters_[i].information.ToPosterior();
      points[i] = estimates_[i].mean.head<2>();
    }
    const SpatialIndex2d spatial_index(points, kMergeRadiusM);

    std::vector<int> renumbered(clusters_.size(), -1);
    std::vector<Cluster> merged;
    for (size_t i = 0; i < clusters_.size(); ++i) {
      if (clusters_[i].cameras.none() || renumbered[i] >= 0) continue;
      renumbered[i] = static_cast<int>(merged.size());
      Cluster& cluster = merged.emplace_back(clusters_[i]);
      spatial_index.ForEachNeighbour(points[i], [&](size_t j) {
        const Cluster& other = clusters_[j];
        if (renumbered[j] >= 0 || (cluster.cameras & other.cameras).any()) return;
        const Eigen::Vector3d difference = estimates_[j].mean - estimates_[i].mean;
        const Eigen::Matrix3d covariance =
            estimates_[i].covariance + estimates_[j].covariance +
            kMergeSigmaM * kMergeSigmaM * Eigen::Matrix3d::Identity();
        const bool both_tracked = cluster.track_index >= 0 && other.track_index >= 0;
        const double limit = both_tracked ? kTrackedMergeGate : kMergeGate;
        if (!(difference.norm() < kMergeRadiusM &&
              difference.dot(covariance.inverse() * difference) < limit))
          return;
        renumbered[j] = renumbered[i];
        cluster.information = cluster.information + other.information;
        cluster.cameras |= other.cameras;
        cluster.sole_measurement = nullptr;
      });
    }
    clusters_ = std::move(merged);
    for (std::vector<Membership>& members : members_) {
      for (Membership& member : members) member.cluster_index = renumbered[member.cluster_index];
    }
  }

  std::vector<FusedDetection> BuildFusedDetections() const {
    std::vector<FusedDetection> detections;
    detections.reserve(clusters_.size());
    for (const Cluster& cluster : clusters_) {
      detections.emplace_back(cluster.information).view_detections.reserve(cluster.cameras.count());
    }
    for (int camera = 0; camera < std::ssize(views_); ++camera) {
      for (size_t i = 0; i < members_[camera].size(); ++i) {
        const Membership& member = members_[camera][i];
        const BoxMeasurement& measurement = views_[camera].measurements()[i];
        FusedDetection& fused = detections[member.cluster_index];
        fused.log_odds += ComputeMemberLogOdds(measurement, member);
        // Capped, since a static false positive matches its own track in every frame.
        if (clusters_[member.cluster_index].cameras.count() == 1) {
          fused.log_odds = std::min(
              fused.log_odds, Logit(measurement.detection().score) + kSingleViewLogOddsMargin);
        }
        fused.view_detections.push_back({camera, measurement.detection().box,
                                         measurement.detection().score,
                                         GetUnoccludedDescriptor(measurement)});
      }
    }
    return detections;
  }

  std::span<const ViewMeasurements> views_;
  std::span<const TrackPrediction> predictions_;
  std::vector<Cluster> clusters_;
  std::vector<Gaussian3d> estimates_;  // One per cluster, for the current stage.
  // Measurement indices and gating distances; scratch space.
  std::vector<std::pair<int, double>> gated_;
  std::vector<std::vector<Membership>> members_;  // Indexed by view, then by measurement.
};

}  // namespace

std::vector<FusedDetection> FuseDetections(std::span<const ViewMeasurements> views,
                                           std::span<const TrackPrediction> predictions,
                                           std::span<BiasEstimator> estimators) {
  Fusion fusion(views, predictions);
  std::vector<FusedDetection> detections = fusion.Run();
  fusion.AccumulateResiduals(detections, estimators);
  return detections;
}

}  // namespace epipole
