// The state of camera fault detection.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/estimation/kalman_filter.h"
#include "core/geometry/box.h"

namespace epipole {

// A bias-corrected exponential moving average of a vector.
template <int Size>
struct RunningMean {
  Eigen::Vector<double, Size> mean = Eigen::Vector<double, Size>::Zero();
  double weight = 0;  // From 0, before the first measurement, towards 1.

  void Add(const Eigen::Vector<double, Size>& value, double rate) {
    weight += rate * (1 - weight);
    mean += rate / weight * (value - mean);
  }
  bool operator==(const RunningMean&) const = default;
};

// The values at which a DebounceCounter saturates.
inline constexpr int kDebounceSteps = 8;
inline constexpr double kDebounceSeconds = 0.5;
inline constexpr double kDebounceDistance = 2;

// Accumulated evidence for toggling a camera's exclusion.
struct DebounceCounter {
  int steps = 0;
  double seconds = 0;
  double distance = 0;  // Moved by the targets meanwhile, in target sizes.

  bool operator==(const DebounceCounter&) const = default;
};

// Snapshots store these values.
enum class CameraFault : uint8_t {
  kNone,
  // The camera's frames are discarded.
  kBlank,
  kFrozen,
  // The camera is excluded from fusion.
  kClockSkew,
  kImageOffset,  // A constant offset from the position that two other cameras agree on.
  kMoved,
  kOutOfSync,
  kSwapped,
  kRotated,
};

// A target's boxes when a camera's image stopped changing.
struct MotionAnchor {
  std::string target;
  Box box;
  int other_camera = 0;
  Box other_box;

  bool operator==(const MotionAnchor&) const = default;
};

// Whether a camera's frames carry information.
struct SignalState {
  static constexpr size_t kMaxAnchors = 8;
  static constexpr int kMinNoisyFrames = 5;

  // FrameSignature::cells of the previous frame, and of the last one that changed visibly.
  std::vector<uint32_t> previous_cells;
  std::vector<uint32_t> reference_cells;
  // The mean fraction of cells that differ between frames, if any does. Near 1 with sensor noise.
  double noise_fraction = 0;
  int noisy_frame_count = 0;  // Consecutive, up to kMinNoisyFrames.
  MissCounter identical;      // Frames that equal the previous one.
  MissCounter unchanged;      // Frames that differ from the reference only by compression noise.
  std::vector<MotionAnchor> anchors;
  CameraFault fault = CameraFault::kNone;  // kNone, kBlank or kFrozen.
  // The fault of the last warning about the camera's signal or clock, and the time without one.
  CameraFault reported_fault = CameraFault::kNone;
  double recovered_s = 0;

  bool operator==(const SignalState&) const = default;
};

// The cells of an image in which it has shown a person's feet, row-major.
inline constexpr int kCoverageSide = 32;
using CoverageMask = std::bitset<size_t{kCoverageSide} * kCoverageSide>;

struct CameraHealthState {
  RunningMean<1> error_px;
  RunningMean<1> skew_s;
  // Of the image residuals r and velocities v: r, v, r . v and v . v.
  RunningMean<6> moments;
  // The hypothesised offset from the expected to the observed image positions.
  Eigen::Vector2d shift_px = Eigen::Vector2d::Zero();
  DebounceCounter debounce;
  CameraFault exclusion = CameraFault::kNone;  // Why it is excluded from fusion.
  // While it is excluded: how long it has agreed with the others or, with kClockSkew, been alone.
  double agreeing_s = 0;
  SignalState signal;
  CoverageMask coverage;
  // Objects mode, during a diagnosis: the offset from a target's projection to an unassociated box
  // that looks like it. The next step also searches there. Zero if there is none.
  Eigen::Vector2d search_offset_px = Eigen::Vector2d::Zero();

  bool IsExcluded() const { return exclusion != CameraFault::kNone; }
  bool operator==(const CameraHealthState&) const = default;
};

// A confident box in one camera.
struct ObservedBox {
  Box box;
  int target_index = -1;  // -1 in people mode, where the correspondence is unknown.
  bool is_fused = false;  // Objects mode: it is part of the target's position estimate.

  bool operator==(const ObservedBox&) const = default;
};

// The recent boxes of two cameras that disagree, from which the cause is diagnosed.
struct PairHistory {
  static constexpr size_t kMaxSamples = 300;
  static constexpr size_t kMaxBoxes = 40;  // Among more, most matches are by chance.

  struct Sample {
    double time_s = 0;  // Since the first sample.
    std::array<std::vector<ObservedBox>, 2> boxes;

    bool operator==(const Sample&) const = default;
  };

  std::array<int, 2> cameras{};
  std::vector<Sample> samples;

  bool operator==(const PairHistory&) const = default;
};

struct PairState {
  static constexpr int kMaxInconclusiveCount = 30;

  // Exponentially decayed counts of targets.
  double agreeing = 0;
  double disagreeing = 0;
  double since_check_s = 0;
  bool has_agreed = false;  // Since the last diagnosis that found no fault.
  // The number of those diagnoses, and the time until the next.
  int inconclusive_count = 0;
  double backoff_s = 0;
  int64_t last_agreed_id = 0;  // The highest person id when they last agreed on everyone.

  bool operator==(const PairState&) const = default;
};

// The agreement of each two cameras.
struct ConsistencyState {
  static size_t GetPairIndex(int a, int b) {
    return std::max(a, b) * (std::max(a, b) - 1) / 2 + std::min(a, b);
  }

  std::vector<PairState> pairs;  // Empty until the first comparison.
  std::optional<PairHistory> history;
  int next_pair = 0;  // Pairs that disagree are diagnosed round-robin.

  bool operator==(const ConsistencyState&) const = default;
};

}  // namespace epipole
