#include "core/tracking/health/signal_check.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/tracking/health/frame_signature.h"

namespace epipole {
namespace {

constexpr double kMinNoiseFraction = 0.7;
constexpr double kNoiseRate = 0.15;
// A recording at a higher rate than its camera's repeats each frame for less than these.
constexpr int kMinRepeatedFrames = 3;
constexpr double kMinSecondsWithoutNoise = 0.6;
constexpr double kMinSecondsAgainstMotion = 0.3;

// In box sizes. Partial occlusion moves the centre of a still target's box by less.
constexpr double kMinOtherDisplacement = 0.6;
constexpr double kMaxOwnDisplacement = 0.15;
constexpr double kRecoverySeconds = 1.5;

bool LastsFor(const MissCounter& counter, double seconds) {
  return counter.steps >= kMinRepeatedFrames && counter.seconds >= seconds;
}

void ResetStillness(SignalState& signal) {
  signal.reference_cells = signal.previous_cells;
  signal.identical = signal.unchanged = {};
  signal.anchors.clear();
  signal.fault = CameraFault::kNone;
}

void UpdateSignal(FrameSignature signature, bool has_pixels, double step_s, SignalState& signal) {
  const double changed_fraction = ComputeChangedFraction(signature.cells, signal.previous_cells);
  const bool is_comparable = signature.cells.size() == signal.previous_cells.size();
  // Boxes stop changing when their people stand still, so they say nothing about noise.
  if (has_pixels && is_comparable && changed_fraction > 0) {
    // Identical frames count once their run ends. An encoder repeats a still scene between its key
    // frames, and such a camera must not appear noisy.
    signal.noise_fraction *= std::pow(1 - kNoiseRate, signal.identical.steps);
    signal.noise_fraction += kNoiseRate * (changed_fraction - signal.noise_fraction);
  }
  signal.noisy_frame_count =
      changed_fraction < kMinNoiseFraction
          ? 0
          : std::min(signal.noisy_frame_count + 1, SignalState::kMinNoisyFrames);
  const bool is_live = signal.noisy_frame_count == SignalState::kMinNoisyFrames ||
                       !IsSameContent(signature.cells, signal.reference_cells);
  signal.previous_cells = std::move(signature.cells);
  if (is_live || signature.is_blank) {
    ResetStillness(signal);
    if (signature.is_blank) signal.fault = CameraFault::kBlank;
    return;
  }
  if (signal.fault == CameraFault::kBlank) signal.fault = CameraFault::kNone;
  signal.unchanged.RecordMiss(step_s);
  signal.identical.RecordMiss(step_s);
  if (changed_fraction > 0) signal.identical = {};
  if (signal.noise_fraction >= kMinNoiseFraction &&
      LastsFor(signal.identical, kMinSecondsWithoutNoise)) {
    signal.fault = CameraFault::kFrozen;
  }
}

// Returns whether the camera's frame must be discarded.
bool ScreenFrame(const StepInput& input, size_t camera, SignalState& signal) {
  const auto* detections = input.detections[camera];
  const Frame& frame = *input.views[camera].frame;
  FrameSignature signature = detections ? ComputeSignature(*detections) : ComputeSignature(frame);
  if (!detections && frame.Extent() != input.views[camera].camera->Bounds()) {
    // A region moves with its target, and may show a plain wall. The step's region hint asks for
    // the full image, which decides.
    if (signature.is_blank || signal.fault != CameraFault::kNone) return true;
    signal.previous_cells.clear();
    ResetStillness(signal);
    return false;
  }
  UpdateSignal(std::move(signature), detections == nullptr, input.step_s, signal);
  return signal.fault != CameraFault::kNone;
}

const Box* FindVisibleBox(const TargetResult& target, size_t camera) {
  const ViewResult& view = target.views[camera];
  return view.visibility == Visibility::kVisible && view.box ? &*view.box : nullptr;
}

double MeasureDisplacement(const Box& from, const Box& to) {
  return (to.Centre() - from.Centre()).norm() / std::max(from.SqrtArea(), to.SqrtArea());
}

// Anchors the fastest targets that `camera` shares with another, in the camera whose view is
// largest among those whose image changes.
std::vector<MotionAnchor> SelectAnchors(size_t camera, const StepResult& result,
                                        const SessionState& state) {
  std::vector<std::pair<double, MotionAnchor>> by_speed;
  for (const TargetResult& target : result.targets) {
    const Box* box = target.views[camera].inferred ? nullptr : FindVisibleBox(target, camera);
    std::optional<MotionAnchor> anchor;
    for (int other = 0; box != nullptr && other < std::ssize(target.views); ++other) {
      const Box* other_box = FindVisibleBox(target, other);
      if (other_box == nullptr || state.health[other].signal.unchanged.steps > 0) continue;
      if (!anchor || other_box->Area() > anchor->other_box.Area())
        anchor = {target.id, *box, other, *other_box};
    }
    if (anchor) by_speed.emplace_back(target.world ? -target.world->velocity.norm() : 0, *anchor);
  }
  std::ranges::stable_sort(by_speed, {}, [](const auto& entry) { return entry.first; });
  std::vector<MotionAnchor> anchors;
  for (size_t i = 0; i < std::min(by_speed.size(), SignalState::kMaxAnchors); ++i)
    anchors.push_back(std::move(by_speed[i].second));
  return anchors;
}

std::string DescribeSignalFault(CameraFault fault, const CameraInput& view) {
  if (fault == CameraFault::kBlank) return "shows a blank image, and is excluded until it recovers";
  if (fault == CameraFault::kFrozen) return "is frozen, and is excluded until it recovers";
  return absl::StrFormat(
      "is out of sync, and is excluded: its capture time is %.2f s %s the step's, and the limit is "
      "%g s; if its clock is wrong, set its time_offset_s",
      std::abs(view.skew_s), view.skew_s > 0 ? "after" : "before", CameraInput::kMaxSkewSeconds);
}

}  // namespace

void ScreenFrames(SessionState& state, StepInput& input) {
  for (size_t camera = 0; camera < input.views.size(); ++camera) {
    CameraInput& view = input.views[camera];
    CameraHealthState& health = state.health[camera];
    if (view.frame == nullptr) continue;
    if (health.exclusion == CameraFault::kClockSkew) health.exclusion = CameraFault::kNone;
    if (std::abs(view.skew_s) > CameraInput::kMaxSkewSeconds && view.camera->calibration &&
        !health.IsExcluded()) {
      health.exclusion = CameraFault::kClockSkew;
    }
    if (!ScreenFrame(input, camera, health.signal)) continue;

    const auto has_box = [&](const InitBoxes& boxes) { return boxes[camera].has_value(); };
    if (health.signal.fault != CameraFault::kBlank &&
        std::ranges::any_of(input.init_boxes, has_box))
      continue;
    for (size_t i = 0; i < input.init_boxes.size(); ++i) {
      if (!std::exchange(input.init_boxes[i][camera], std::nullopt)) continue;
      input.warnings.push_back(absl::StrCat("target '", state.sot().targets[i].id,
                                            "': its box in camera '", view.camera->id,
                                            "' is ignored, because that image is blank"));
    }
    view.frame = nullptr;
    input.detections[camera] = nullptr;
    input.discarded.set(camera);
  }
}

void DetectFrozenCameras(const StepInput& input, const StepResult& result, SessionState& state) {
  for (size_t camera = 0; camera < input.views.size(); ++camera) {
    SignalState& signal = state.health[camera].signal;
    if (input.views[camera].frame == nullptr || signal.unchanged.steps == 0) continue;
    if (signal.anchors.empty()) signal.anchors = SelectAnchors(camera, result, state);
    const Eigen::Vector2d cell_size = input.views[camera].camera->Bounds().size.cwiseQuotient(
        Eigen::Vector2d(FrameSignature::kColumns, FrameSignature::kRows));
    bool has_moved_here = false;
    bool has_moved_elsewhere = false;
    for (const MotionAnchor& anchor : signal.anchors) {
      const auto target = std::ranges::find(result.targets, anchor.target, &TargetResult::id);
      if (target == result.targets.end()) continue;
      // A target that is smaller than a cell can move without changing the cell's mean much.
      const bool is_small = anchor.box.Area() < cell_size.prod();
      const Box* box = FindVisibleBox(*target, camera);
      const Box* other_box = FindVisibleBox(*target, anchor.other_camera);
      if (is_small && signal.identical.steps < signal.unchanged.steps) {
        has_moved_here |= box != nullptr && !target->views[camera].inferred &&
                          MeasureDisplacement(anchor.box, *box) > kMaxOwnDisplacement;
        if (!LastsFor(signal.identical, kMinSecondsAgainstMotion)) continue;
      }
      has_moved_elsewhere |=
          other_box != nullptr &&
          MeasureDisplacement(anchor.other_box, *other_box) > kMinOtherDisplacement;
    }
    if (has_moved_here) {
      ResetStillness(signal);
    } else if (has_moved_elsewhere && LastsFor(signal.unchanged, kMinSecondsAgainstMotion)) {
      signal.fault = CameraFault::kFrozen;
    }
  }
}

void ReportSignalFaults(const StepInput& input, SessionState& state, StepResult& result) {
  for (size_t camera = 0; camera < input.views.size(); ++camera) {
    const CameraInput& view = input.views[camera];
    CameraHealthState& health = state.health[camera];
    SignalState& signal = health.signal;
    CameraFault fault = signal.fault;
    if (fault == CameraFault::kNone && health.exclusion == CameraFault::kClockSkew)
      fault = health.exclusion;
    std::string message;
    if (fault != CameraFault::kNone) {
      signal.recovered_s = 0;
      if (std::exchange(signal.reported_fault, fault) != fault)
        message = DescribeSignalFault(fault, view);
    } else if (signal.reported_fault != CameraFault::kNone) {
      signal.recovered_s += input.step_s;
      if (signal.recovered_s < kRecoverySeconds) continue;
      signal.reported_fault = CameraFault::kNone;
      message = "has recovered";
    }
    if (!message.empty())
      result.warnings.push_back(absl::StrCat("camera '", view.camera->id, "' ", message));
  }
}

}  // namespace epipole
