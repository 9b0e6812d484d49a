// Adds, corrects and removes targets in the frame sets that `track` sends.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/datasets/labels.h"
#include "core/datasets/targets_file.h"
#include "core/eval/sot_accumulator.h"
#include "core/types/step_result.h"
#include "epipole/v1/frames.pb.h"
#include "epipole/v1/result.pb.h"

namespace epipole::cli {

// Adds each planned target at its first frame, and removes it after its last.
class TargetSchedule {
 public:
  static absl::StatusOr<TargetSchedule> Create(const std::vector<TargetSpec>& targets,
                                               const Rig& rig);

  // Adds the updates that are due to `frames`. A box is deferred until its camera has a frame.
  void AddTargetUpdates(v1::FrameSet& frames);
  // Detects targets that a dashboard has added or removed.
  void ObserveResult(const v1::FrameResult& result);
  // Always false once a dashboard has edited the targets.
  bool IsFinished() const { return entries_.empty() && !externally_edited_; }
  // The ids of the targets that were never added.
  std::vector<std::string> GetUnstartedIds() const;

 private:
  struct Entry {
    TargetSpec spec;  // Holds only the boxes that have not been sent.
    std::optional<int64_t> added_frame;
  };

  std::vector<Entry> entries_;
  std::set<std::string> planned_ids_;
  bool externally_edited_ = false;
};

// Sends ground-truth boxes to the tracker where a benchmark's protocol requires them.
class GroundTruthReinitialiser {
 public:
  struct Options {
    // Initialises a view when the target first appears in it, if the tracker cannot acquire it.
    bool late_starts = false;
    bool restarts = false;
  };

  // `labels` must outlive this object.
  GroundTruthReinitialiser(const Labels& labels, const std::vector<TargetSpec>& targets,
                           const Rig& rig, Options options);

  void AddCorrections(v1::FrameSet& frames);
  // With `restarts`, call for each result before the next frame set is sent.
  void ObserveResult(const StepResult& result);

 private:
  struct View {
    Camera camera;
    const std::map<int64_t, BoxLabel>* labels;
    bool waiting_for_box;
    RestartRule restart_rule;
  };
  struct Target {
    TargetSpec spec;
    std::vector<View> views;
  };

  std::vector<Target> targets_;
  bool restarts_;
};

}  // namespace epipole::cli
