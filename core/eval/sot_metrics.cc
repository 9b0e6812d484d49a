#include "core/eval/sot_metrics.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/eval/sot_accumulator.h"

namespace epipole {
namespace {

template <typename Map>
auto SelectTargetFrames(const TargetSpec& target, const Map& by_frame) {
  return std::ranges::subrange(by_frame.lower_bound(target.first_frame),
                               by_frame.upper_bound(target.last_frame));
}

struct BoxConventions {
  bool integer_pixels;
  bool fill_missing;  // The first box is the ground truth; a missing box repeats the previous one.
};

std::vector<BoxPair> PairBoxes(const TargetSpec& target, const std::map<int64_t, BoxLabel>& labels,
                               const std::map<int64_t, PredictedBox>& results,
                               const BoxConventions& conventions) {
  std::vector<BoxPair> pairs;
  std::optional<Box> last;
  auto next = results.begin();
  for (const auto& [frame, ground_truth] : SelectTargetFrames(target, labels)) {
    PredictedBox predicted;
    for (; next != results.end() && next->first <= frame; ++next) {
      PredictedBox result = next->second;
      if (result.box && conventions.integer_pixels) {
        const auto truncate = [](double value) { return std::trunc(value); };
        result.box =
            Box{result.box->top_left.unaryExpr(truncate), result.box->size.unaryExpr(truncate)};
      }
      if (result.box && !result.box->IsEmpty()) last = result.box;
      if (next->first == frame) predicted = result;
    }
    // Results are not extended past their last frame.
    const bool has_ended = results.empty() || frame > results.rbegin()->first;
    if (conventions.fill_missing && !has_ended) {
      predicted.box = frame == target.first_frame ? ground_truth.box : last;
    }
    pairs.push_back(
        {frame, ground_truth, predicted,
         ground_truth.visible && predicted.box ? ComputeIoU(ground_truth.box, *predicted.box) : 0});
  }
  return pairs;
}

absl::Status CheckCameras(const Results& results, const Rig& rig, SotSequence& sequence) {
  std::set<std::string> cameras;
  for (const auto& [id, target] : results.targets) {
    for (const auto& [camera, boxes] : target.boxes) cameras.insert(camera);
  }
  // Extra cameras are only a warning, unless a scene camera has no results: then they are misnamed.
  const auto has_results = [&](const Camera& camera) { return cameras.contains(camera.id); };
  const bool has_all = std::ranges::all_of(rig.cameras, has_results);
  for (const std::string& camera : cameras) {
    if (rig.FindCamera(camera)) continue;
    if (!has_all) return rig.GetCameraIndex(camera).status();
    sequence.warnings.push_back(
        absl::StrCat("the results of camera '", camera, "' are not scored"));
  }
  return absl::OkStatus();
}

constexpr int kErrorThresholds = 51;
constexpr int kReportedErrorThreshold = 20;  // 20 pixels, and 0.2 of the size.
constexpr int64_t kRecoveryFrames = 10;
constexpr size_t kSteadyFrames = 3;
constexpr int kMinHiddenLabels = 10;
constexpr int kMinReappearances = 3;
constexpr double kMaxGroundErrorM = 9.99;

bool IsLabelledVisible(const BoxPair& pair) { return pair.ground_truth.visible; }

MetricValues ComputeViewMetrics(const ViewSequence& view, Protocol protocol) {
  std::vector<double> success(kOverlapThresholds), precision(kErrorThresholds),
      norm_precision(kErrorThresholds);
  double frames = 0;
  for (const BoxPair& pair : view.frames) {
    if (!IsLabelledVisible(pair) && protocol == Protocol::kVisible) continue;
    ++frames;
    // The official script counts a hidden frame as a hit in Pnorm and as a miss in AUC and P.
    double error = INFINITY, norm_error = IsLabelledVisible(pair) ? INFINITY : 0;
    if (const Box& ground_truth = pair.ground_truth.box;
        IsLabelledVisible(pair) && pair.predicted.box) {
      const Eigen::Vector2d centre = pair.predicted.box->Centre();
      error = (centre - ground_truth.Centre()).norm();
      norm_error = (centre.cwiseQuotient(ground_truth.size) -
                    ground_truth.Centre().cwiseQuotient(ground_truth.size))
                       .norm();
    }
    for (int i = CountThresholdsPassed(pair.iou); i > 0; --i) ++success[i - 1];
    for (int i = 0; i < kErrorThresholds; ++i) {
      precision[i] += error <= i ? 1 : 0;
      norm_precision[i] += norm_error <= i / (1 / kNormErrorStep) ? 1 : 0;
    }
  }
  if (frames == 0) return {};
  for (std::vector<double>* curve : {&success, &precision, &norm_precision}) {
    for (double& count : *curve) count = ComputePercent(count, frames);
  }
  return {{{"auc", std::reduce(success.begin(), success.end()) / kOverlapThresholds},
           {"precision", precision[kReportedErrorThreshold]},
           {"norm_precision", norm_precision[kReportedErrorThreshold]},
           {"views", 1}},
          {{"auc", success}, {"precision", precision}, {"norm_precision", norm_precision}}};
}

// A run ends where RestartRule is due. The next one starts at the next successful frame.
MetricValues ComputeRunMetrics(const ViewSequence& view) {
  if (std::ranges::none_of(view.frames, IsLabelledVisible)) return {};
  RestartRule rule;
  bool running = true;
  int64_t start = view.frames.front().frame, longest = 0, restarts = 0;
  for (const BoxPair& pair : view.frames) {
    if (!IsLabelledVisible(pair)) continue;
    if (running && rule.IsDue()) {
      ++restarts;
      longest = std::max(longest, pair.frame - start);
      running = false;
    }
    rule.Observe(pair.iou);
    if (!running && !rule.IsDue()) {
      running = true;
      start = pair.frame;
    }
  }
  if (running) longest = std::max(longest, view.frames.back().frame + 1 - start);
  return {{{"longest_run", longest}, {"restarts", restarts}}};
}

void AddRecoveryMetrics(std::span<const ViewSequence* const> views, MetricValues& score) {
  double steady = 0, steady_recovered = 0, reappearances = 0, recovered = 0;
  for (const ViewSequence* view : views) {
    const std::span frames = view->frames;
    for (size_t i = kSteadyFrames; i + kSteadyFrames <= frames.size(); ++i) {
      if (std::ranges::any_of(frames.subspan(i - kSteadyFrames, kSteadyFrames),
                              IsLabelledVisible) ||
          !std::ranges::all_of(frames.subspan(i, kSteadyFrames), IsLabelledVisible)) {
        continue;
      }
      const auto after = frames.subspan(i, std::min<size_t>(kRecoveryFrames, frames.size() - i));
      ++steady;
      steady_recovered += std::ranges::max(after, {}, &BoxPair::iou).iou > kSuccessIou ? 1 : 0;
    }
    for (const int64_t length : ComputeRecoveryLengths(*view)) {
      ++reappearances;
      recovered += length <= kRecoveryFrames ? 1 : 0;
    }
  }
  if (steady >= kMinReappearances)
    score.values["recovery"] = ComputePercent(steady_recovered, steady);
  if (reappearances > 0) score.values["paper_recovery"] = ComputePercent(recovered, reappearances);
  score.values["reappearances"] = reappearances;
}

void AddVisibilityAndPositionMetrics(std::span<const SotSequence* const> sequences,
                                     MetricValues& score) {
  SotAccumulator visibility, positions;
  int64_t hidden = 0;
  for (const SotSequence* sequence : sequences) {
    if (sequence->has_only_boxes) continue;
    for (const TargetSequence& target : sequence->targets) {
      for (const ViewSequence& view : target.views) {
        for (const BoxPair& pair : view.frames) {
          visibility.AddVisibility(IsLabelledVisible(pair), pair.predicted.visible);
          hidden += IsLabelledVisible(pair) ? 0 : 1;
        }
      }
      for (const auto& [frame, position] : target.ground_truth_positions) {
        const auto it = target.predicted_positions.find(frame);
        positions.AddPosition(position,
                              it != target.predicted_positions.end() ? &it->second : nullptr);
      }
    }
  }
  if (hidden >= kMinHiddenLabels)
    score.values["visibility"] = 100 * visibility.ComputeVisibilityAccuracy();
  if (const double error = positions.ComputeMedianGroundError(); !std::isnan(error)) {
    score.values["bev_cm"] = 100 * std::min(error, kMaxGroundErrorM);
  }
}

// As in the GOT-10k toolkit, a box beyond the top or left edge is shifted, not clipped.
Box ClampToImage(const Box& box, const Camera& camera) {
  if (camera.width == 0) return box;
  const Eigen::Vector2d bounds = camera.Bounds().size;
  const Eigen::Vector2d top_left = box.top_left.cwiseMax(0).cwiseMin(bounds);
  return {top_left, box.size.cwiseMin(bounds - top_left)};
}

}  // namespace

absl::StatusOr<SotSequence> BuildSotSequence(const LabelledScene& scene,
                                             std::span<const TargetSpec> targets,
                                             const Results& results, Protocol protocol) {
  const Rig& rig = scene.scene.rig;
  SotSequence sequence{.has_only_boxes = results.format == Results::Format::kBoxes};
  RETURN_IF_ERROR(CheckCameras(results, rig, sequence));
  const bool is_single = targets.size() == 1 && results.targets.size() == 1;
  const auto has_results = [&](auto& target) { return results.targets.contains(target.init.id); };
  if (!is_single && !results.targets.empty() && std::ranges::none_of(targets, has_results)) {
    return InvalidArgument("its targets, such as '", results.targets.begin()->first,
                           "', are not the scene's, such as '", targets.front().init.id,
                           "'; pass the initial boxes that were tracked with --init FILE");
  }
  for (const auto& [id, predicted] : results.targets) {
    const auto has_id = [&name = id](const TargetSpec& spec) { return spec.init.id == name; };
    if (is_single || std::ranges::any_of(targets, has_id)) continue;
    sequence.warnings.push_back(absl::StrCat("the results of target '", id, "' are not scored"));
  }

  const bool official = protocol == Protocol::kOfficial;
  const BoxConventions conventions{.integer_pixels = official && !sequence.has_only_boxes &&
                                                     scene.benchmark != Benchmark::kGot10k,
                                   .fill_missing = official || sequence.has_only_boxes};
  const PredictedTrack no_target;
  const std::map<int64_t, PredictedBox> no_boxes;
  for (const TargetSpec& spec : targets) {
    const LabelledTarget* labels = FindTargetLabels(spec.init.id, scene.labels);
    if (labels == nullptr) {
      sequence.warnings.push_back(absl::StrCat("target '", spec.init.id, "' has no labels"));
      continue;
    }
    const auto result = is_single ? results.targets.begin() : results.targets.find(spec.init.id);
    const PredictedTrack& predicted = result == results.targets.end() ? no_target : result->second;
    TargetSequence& target = sequence.targets.emplace_back(spec.init.id);
    for (int camera = 0; camera < std::ssize(labels->boxes); ++camera) {
      const auto boxes = predicted.boxes.find(rig.cameras[camera].id);
      const auto& view_boxes = boxes == predicted.boxes.end() ? no_boxes : boxes->second;
      ViewSequence view{
          camera, {}, PairBoxes(spec, labels->boxes[camera], view_boxes, conventions)};
      if (!labels->attributes.empty()) view.attributes = labels->attributes[camera];
      if (view.frames.empty()) continue;
      target.views.push_back(std::move(view));
      if (boxes != predicted.boxes.end()) continue;
      sequence.warnings.push_back(absl::StrCat(
          "target '", target.id, "' has no results in camera '", rig.cameras[camera].id, "'"));
    }
    target.ground_truth_positions.insert_range(SelectTargetFrames(spec, labels->positions));
    target.predicted_positions = predicted.positions;
  }
  return sequence;
}

MetricValues ComputeBoxMetrics(std::span<const ViewSequence* const> views, Protocol protocol) {
  std::vector<MetricValues> scores;
  for (const ViewSequence* view : views) scores.push_back(ComputeViewMetrics(*view, protocol));
  return AverageMetrics(scores);
}

MetricValues ComputeSotMetrics(std::span<const SotSequence* const> sequences, Protocol protocol) {
  std::vector<const ViewSequence*> views;
  std::vector<MetricValues> runs;
  for (const SotSequence* sequence : sequences) {
    for (const TargetSequence& target : sequence->targets) {
      for (const ViewSequence& view : target.views) {
        views.push_back(&view);
        runs.push_back(ComputeRunMetrics(view));
      }
    }
  }
  MetricValues score = ComputeBoxMetrics(views, protocol);
  score.values.merge(AverageMetrics(runs).values);
  if (!score.values.empty()) AddRecoveryMetrics(views, score);
  AddVisibilityAndPositionMetrics(sequences, score);
  return score;
}

void AverageOverlap::Add(const SotSequence& sequence, const Rig& rig) {
  for (const TargetSequence& target : sequence.targets) {
    for (const ViewSequence& view : target.views) {
      const Camera& camera = rig.cameras[view.camera];
      for (const BoxPair& pair : view.frames) {
        if (pair.frame == 0 || !IsLabelledVisible(pair)) continue;
        const double iou = ComputeIoU(ClampToImage(pair.ground_truth.box, camera),
                                      ClampToImage(pair.predicted.box.value_or(Box()), camera));
        ++frame_count_;
        iou_sum_ += iou;
        success_50_count_ += iou > 0.5 ? 1 : 0;
        success_75_count_ += iou > 0.75 ? 1 : 0;
      }
    }
  }
}

void AverageOverlap::WriteTo(MetricValues& score) const {
  if (frame_count_ == 0) return;
  score.values["ao"] = ComputePercent(iou_sum_, frame_count_);
  score.values["sr50"] = ComputePercent(success_50_count_, frame_count_);
  score.values["sr75"] = ComputePercent(success_75_count_, frame_count_);
}

std::vector<int64_t> ComputeRecoveryLengths(const ViewSequence& view) {
  std::vector<int64_t> lengths;
  int64_t failures_ahead = 0;
  for (int64_t i = std::ssize(view.frames) - 1; i > 0; --i) {
    if (!IsLabelledVisible(view.frames[i])) continue;
    failures_ahead = view.frames[i].iou < kSuccessIou ? failures_ahead + 1 : 0;
    if (!IsLabelledVisible(view.frames[i - 1])) lengths.push_back(1 + failures_ahead);
  }
  std::ranges::reverse(lengths);
  return lengths;
}

}  // namespace epipole
