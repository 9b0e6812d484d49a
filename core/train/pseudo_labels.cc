#include "core/train/pseudo_labels.h"

#include <Eigen/SparseCholesky>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/tracking/mot/mot_tracker.h"
#include "core/train/run_directory.h"

namespace epipole::train {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TrackPoint, frame, person, x, y, seen)

namespace {

using Points = Eigen::Matrix<double, Eigen::Dynamic, 2>;

constexpr double kMaxGapS = 1.5;
constexpr double kMinDetectedS = 1;
constexpr int64_t kMinDetectedFrames = 3;
constexpr double kMinDetectedFraction = 0.5;
constexpr double kSmoothingS = 0.2;
constexpr double kIgnoreMarginS = 0.7;  // About the time a tracker needs to confirm a track.

// Returns a point for every frame from the first detection to the last: the least-squares fit with
// a second-difference penalty.
Points SmoothTrajectory(std::span<const TrackPoint> detections, double fps) {
  const int64_t first = detections.front().frame;
  const int64_t count = detections.back().frame - first + 1;
  const double weight = std::pow(kSmoothingS * fps, 4);
  std::vector<Eigen::Triplet<double, int64_t>> terms;
  Points observations = Points::Zero(count, 2);
  for (const TrackPoint& point : detections) {
    terms.emplace_back(point.frame - first, point.frame - first, 1);
    observations.row(point.frame - first) << point.x, point.y;
  }
  constexpr std::array kSecondDifference = {1, -2, 1};
  for (int64_t i = 0; i + 2 < count; ++i) {
    for (int term = 0; term < 9; ++term)
      terms.emplace_back(i + term / 3, i + term % 3,
                         weight * kSecondDifference[term / 3] * kSecondDifference[term % 3]);
  }
  Eigen::SparseMatrix<double, Eigen::ColMajor, int64_t> system(count, count);
  system.setFromTriplets(terms.begin(), terms.end());
  return Eigen::SimplicialLDLT<decltype(system)>(system).solve(observations);
}

void AddSegment(std::span<const TrackPoint> detections, double fps, Sequence& sequence) {
  const Points path = SmoothTrajectory(detections, fps);
  const int64_t first = detections.front().frame;
  const int64_t count = path.rows();
  const bool is_reliable =
      std::ssize(detections) >=
      std::max<double>({kMinDetectedFrames, kMinDetectedS * fps, kMinDetectedFraction * count});
  LabelledTarget target{absl::StrCat(detections.front().person, "@", first)};
  const auto margin = static_cast<int64_t>(std::ceil(kIgnoreMarginS * fps));
  for (int64_t i = -margin; i < count + margin; ++i) {
    const auto ignore_points = sequence.ignore_points.find(first + i);
    if (ignore_points == sequence.ignore_points.end()) continue;
    const int64_t nearest = std::clamp<int64_t>(i, 0, count - 1);
    const int64_t inward = std::clamp<int64_t>(i < 0 ? margin : count - 1 - margin, 0, count - 1);
    Eigen::Vector2d point = path.row(nearest);
    if (inward != nearest)
      point += (path.row(inward) - path.row(nearest)) * (i - nearest) / (inward - nearest);
    if (is_reliable && i == nearest) {
      target.positions[first + i] = {point.x(), point.y(), 0};
    } else {
      ignore_points->second.push_back(point);
    }
  }
  if (is_reliable) sequence.labels.targets.push_back(std::move(target));
}

}  // namespace

absl::StatusOr<std::vector<TrackPoint>> RunTeacher(const models::PeopleModel& teacher,
                                                   const FrameStore& frame_store,
                                                   const ProgressCallback& on_frame) {
  SessionState state{.rig = frame_store.rig(), .tracks = MotState()};
  RETURN_IF_ERROR(PrepareMotState(teacher, state.rig, state.mot()));
  std::vector<TrackPoint> points;
  StepTimings timings;
  for (int64_t frame = 0; frame < frame_store.frame_count(); ++frame) {
    FrameSet frames{frame};
    for (int camera = 0; camera < std::ssize(state.rig.cameras); ++camera) {
      if (!frame_store.HasImage(frame, camera)) continue;
      ASSIGN_OR_RETURN(const TimedImage image, frame_store.Read(frame, camera));
      frames.frames.push_back({state.rig.cameras[camera].id, {image.pixels}, image.time_s});
    }
    const StepRequest request{&state, &frames};
    ASSIGN_OR_RETURN(StepOutput output,
                     std::move(RunStep(teacher, {&request, 1}, timings).front()));
    state = std::move(output.state);
    for (const TargetResult& person : output.result.targets) {
      points.push_back({frame, person.id, person.world->position.x(), person.world->position.y(),
                        person.status == TrackStatus::kTracked});
    }
    RETURN_IF_ERROR(on_frame(frame + 1));
  }
  return points;
}

absl::Status WriteTrackPoints(std::span<const TrackPoint> points,
                              const std::filesystem::path& file) {
  return WriteFileAtomically(file, nlohmann::json(points).dump());
}

absl::StatusOr<std::vector<TrackPoint>> ReadTrackPoints(const std::filesystem::path& file) try {
  return nlohmann::json::parse(std::ifstream(file)).get<std::vector<TrackPoint>>();
} catch (const nlohmann::json::exception&) {
  return InvalidArgument(file.string(), " is corrupt; delete it to label the scene again");
}

void SmoothPseudoLabels(std::span<const TrackPoint> points, int64_t frames, double fps,
                        Sequence& sequence) {
  for (int64_t frame = 0; frame < frames; ++frame) sequence.ignore_points.try_emplace(frame);
  std::map<std::string, std::vector<std::vector<TrackPoint>>> segments_by_id;
  for (const TrackPoint& point : points) {
    if (!point.seen) continue;
    auto& segments = segments_by_id[point.person];
    if (segments.empty() ||
        point.frame - segments.back().back().frame > std::max(2.0, kMaxGapS * fps))
      segments.emplace_back();
    segments.back().push_back(point);
  }
  for (const auto& [person, segments] : segments_by_id) {
    for (const std::vector<TrackPoint>& segment : segments) AddSegment(segment, fps, sequence);
  }
}

}  // namespace epipole::train
