#include "core/tracking/mot/track_management.h"

#include <algorithm>

#include "core/tracking/state.h"

namespace epipole {
namespace {

// Existence is in log-odds.
constexpr double kInitialExistence = -1;
constexpr double kMinRedetectedExistence = -1;  // For a track detected after a miss.
constexpr double kMinReportedExistence = 0.5;
constexpr double kMaxExistence = 6;
constexpr double kMinExistence = -4;
constexpr double kEvidenceDecorrelationSeconds = 0.3;  // Frames closer than this are correlated.
constexpr double kExistenceDecayPerSecond = 3;

// A camera that detected a track last time probably will again; the others may be occluded.
constexpr double kRepeatDetectionProbability = 0.85;
constexpr double kFirstDetectionProbability = 0.55;
constexpr double kMaxRepeatMissLogOdds = 4;
constexpr double kMaxFirstMissLogOdds = 1.3;
constexpr double kMissLogOdds = 1;
constexpr double kBevMissLogOdds = 2;
constexpr double kMergedBoxDepthM = 1.5;
constexpr double kReliableDetectionPixels = 40;

constexpr double kCameraTimeoutSeconds = 1;
constexpr double kMaxTentativeAgeSeconds = 0.3;
constexpr double kMaxCoastingSigmaM = 0.6;
constexpr double kAreaMarginM = 2;
constexpr double kDescriptorTimeConstantSeconds = 1;
constexpr double kMinTrackInViewFraction = 0.6;

class TrackManager {
 public:
  TrackManager(const MotAssociationResult& association, double confirmation_log_odds, MotState& mot,
               StepResult& result)
      : association_(association),
        confirmation_log_odds_(confirmation_log_odds),
        mot_(mot),
        result_(result) {
    for (size_t i = 0; i < association.views.size(); ++i)
      has_frame_[i] = !association.views[i].searched_region().IsEmpty();
  }

  void Run() {
    std::vector<const FusedDetection*> matched(association_.predictions.size());
    std::vector<const FusedDetection*> unmatched;
    for (const FusedDetection& fused : association_.fused_detections) {
      (fused.track_index >= 0 ? matched[fused.track_index] : unmatched.emplace_back()) = &fused;
    }
    tracks_.reserve(matched.size());
    for (size_t i = 0; i < matched.size(); ++i)
      UpdateExistingTrack(association_.predictions[i], matched[i]);
    std::ranges::stable_sort(unmatched, std::greater(), &FusedDetection::log_odds);
    for (const FusedDetection* fused : unmatched) CreateTrack(*fused);
    if (is_full_) {
      result_.warnings.push_back(
          absl::StrCat("there are over ", kMaxPeople, " people; the rest are not tracked"));
    }
    mot_.tracks = std::move(tracks_);
  }

 private:
  // Fills views_, and returns the log-odds against `track` from the cameras that missed it.
  double EvaluateViews(const GroundTrack& track, const FusedDetection* fused) {
    views_.assign(association_.views.size(), {});
    if (fused != nullptr) {
      for (const auto& [camera, box, score, descriptor] : fused->view_detections) {
        const Box inside = Intersect(box, association_.views[camera].camera().Bounds());
        if (!inside.IsEmpty())
          views_[camera] = {{}, Visibility::kVisible, inside, 0.501 + 0.499 * score};
      }
    }
    double repeat_log_odds = 0;
    double first_log_odds = 0;
    for (size_t camera = 0; camera < views_.size(); ++camera) {
      ViewResult& result = views_[camera];
      if (result.box) continue;
      const ViewMeasurements& view = association_.views[camera];
      const Eigen::Vector2d point = track.Position() + track.Velocity() * view.skew_s();
      const Box box =
          ProjectCylinder(*view.camera().calibration, point - view.shift(), track.height_m)
              .value_or(Box());
      if (const Box inside = Intersect(box, view.camera().Bounds()); !inside.IsEmpty()) {
        result.box = inside;
      }
      if (view.searched_region().IsEmpty()) continue;
      const double searched_fraction = ComputeOverlapRatio(box, view.searched_region());
      result.visibility = searched_fraction >= kMinTrackInViewFraction ? Visibility::kOccluded
                                                                       : Visibility::kOutOfView;
      if (!(searched_fraction > 0.3)) continue;
      // A person just behind also counts as an occluder: detectors often merge the two boxes.
      const double visible_fraction =
          searched_fraction * (1 - view.ComputeOccludedFraction(box, point, -kMergedBoxDepthM));
      const double probability = track.visible_camera_mask[camera] ? kRepeatDetectionProbability
                                                                   : kFirstDetectionProbability;
      const double size = std::min(1.0, box.size.maxCoeff() / kReliableDetectionPixels);
      (track.visible_camera_mask[camera] ? repeat_log_odds : first_log_odds) -=
          std::log(1 - probability * size * std::clamp(2 * visible_fraction - 0.8, 0.0, 1.0));
    }
    if (!association_.from_detections) return 0;
    return std::min(repeat_log_odds, kMaxRepeatMissLogOdds) +
           std::min(first_log_odds, kMaxFirstMissLogOdds);
  }

  void RecordDetection(const FusedDetection& fused, GroundTrack& track) const {
    track.misses = {};
    track.visible_camera_mask &= ~has_frame_;
    track.query = fused.query;
    for (const ViewDetection& detection : fused.view_detections) {
      track.visible_camera_mask.set(detection.camera);
      if (!detection.colour_descriptor) continue;
      std::optional<ColourDescriptor>& stored = track.colour_descriptors[detection.camera];
      if (!stored) stored = detection.colour_descriptor;
      stored->BlendWith(*detection.colour_descriptor,
                        std::clamp(association_.step_s / kDescriptorTimeConstantSeconds, 0.1, 0.5));
    }
  }

  void UpdateExistingTrack(const TrackPrediction& prediction, const FusedDetection* fused) {
    GroundTrack track = fused ? prediction.UpdateWithDetection(fused->information, fused->manoeuvre)
                              : prediction.UpdateWithMiss();
    if (!IsValid(track)) return;
    const auto get_weight = [](double seconds) {
      return std::min(1.0, seconds / kEvidenceDecorrelationSeconds);
    };
    // Cameras may have different frame rates. A track is not missed until a camera that detected it
    // sends another frame.
    const bool awaiting_frame =
        track.misses.steps == 0 && (track.visible_camera_mask & has_frame_).none() &&
        track.misses.seconds + association_.step_s < kCameraTimeoutSeconds &&
        (track.visible_camera_mask.any() || has_frame_.none());
    track.existence -= get_weight(association_.step_s) * EvaluateViews(track, fused);
    if (fused != nullptr) {
      if (track.misses.steps > 0)
        track.existence = std::max(track.existence, kMinRedetectedExistence);
      track.existence += get_weight(prediction.GetMeasurementIntervalSeconds()) * fused->log_odds;
      RecordDetection(*fused, track);
    } else if (awaiting_frame) {
      track.misses.seconds += association_.step_s;
    } else {
      track.existence -= get_weight(association_.step_s) *
                             (association_.from_detections ? kMissLogOdds : kBevMissLogOdds) +
                         kExistenceDecayPerSecond * association_.step_s;
      track.misses.RecordMiss(association_.step_s);
    }
    track.existence = std::clamp(track.existence, kMinExistence, kMaxExistence);
    const bool confirmed = track.id > 0;
    if (!confirmed && track.misses.steps > 0 && track.misses.seconds > kMaxTentativeAgeSeconds)
      return;
    if (confirmed || track.existence > kMinExistence) RetainTrack(std::move(track));
  }

  void CreateTrack(const FusedDetection& fused) {
    if (!(kInitialExistence + fused.log_odds > kMinExistence)) return;
    GroundTrack track = TrackPrediction::InitiateTrack(fused.information);
    if (!IsValid(track) || !mot_.area.Contains(track.Position(), kAreaMarginM)) return;
    if (tracks_.size() == kMaxPeople) {
      is_full_ |= fused.log_odds > confirmation_log_odds_;
      return;
    }
    track.existence =
        std::min(kInitialExistence + fused.log_odds - EvaluateViews(track, &fused), kMaxExistence);
    RecordDetection(fused, track);
    if (track.existence > kMinExistence) RetainTrack(std::move(track));
  }

  // Requires views_ from EvaluateViews.
  void RetainTrack(GroundTrack track) {
    if (!IsValid(track) || !mot_.area.Contains(track.Position(), kAreaMarginM)) return;
    const bool inside = mot_.area.Contains(track.Position());
    if (track.id == 0 && inside && track.existence > confirmation_log_odds_ &&
        mot_.last_id < kMaxCount) {
      track.id = ++mot_.last_id;
    }
    const bool is_localised =
        track.misses.steps == 0 || track.covariance.topLeftCorner<2, 2>().trace() <
                                       2 * kMaxCoastingSigmaM * kMaxCoastingSigmaM;
    if (track.id > 0 && inside && is_localised && track.existence > kMinReportedExistence)
      AppendResult(track);
    tracks_.push_back(std::move(track));
  }

  void AppendResult(const GroundTrack& track) {
    for (size_t camera = 0; camera < views_.size(); ++camera) {
      views_[camera].camera = association_.views[camera].camera().id;
    }
    WorldResult world{Eigen::Vector3d::Zero(), Eigen::Vector3d::Zero(), Eigen::Matrix3d::Zero()};
    world.position.head<2>() = track.Position();
    world.velocity.head<2>() = track.Velocity();
    world.covariance.topLeftCorner<2, 2>() = track.covariance.topLeftCorner<2, 2>();
    result_.targets.push_back(
        {absl::StrCat(track.id),
         track.misses.steps == 0 ? TrackStatus::kTracked : TrackStatus::kCoasting,
         std::move(views_), world});
  }

  const MotAssociationResult& association_;
  double confirmation_log_odds_;
  MotState& mot_;
  StepResult& result_;
  CameraMask has_frame_;  // Cameras with a frame in this step.
  std::vector<GroundTrack> tracks_;
  std::vector<ViewResult> views_;  // For the track being processed.
  bool is_full_ = false;
};

}  // namespace

void DeleteStaleTracks(double step_s, const TrackLifecycle& lifecycle, MotState& mot) {
  std::erase_if(mot.tracks, [&](const GroundTrack& track) {
    return track.misses.seconds + step_s > lifecycle.GetMaxTrackAgeSeconds();
  });
}

void WithdrawCamera(int camera, MotState& mot) {
  for (GroundTrack& track : mot.tracks) {
    if (!track.visible_camera_mask[camera] || track.visible_camera_mask.reset(camera).any())
      continue;
    track.existence = std::min(track.existence, kMinRedetectedExistence);
    track.misses.RecordMiss(/*step_s=*/0);
  }
}

void UpdateTracks(const MotAssociationResult& association, const TrackLifecycle& lifecycle,
                  MotState& mot, StepResult& result) {
  TrackManager(association, lifecycle.GetConfirmationLogOdds(), mot, result).Run();
}

}  // namespace epipole
