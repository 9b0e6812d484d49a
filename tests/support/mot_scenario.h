#pragma once

#include <functional>

#include "core/eval/clear_mot.h"
#include "core/synth/crowd_simulator.h"
#include "core/tracking/mot/mot_tracker.h"

namespace epipole {

// A session in people mode, without a server.
class MotSession {
 public:
  explicit MotSession(const Rig& rig, models::PeopleModel model = {},
                      std::optional<GroundArea> area = std::nullopt);

  // Sets the frame number and runs one step. The state changes only if the step succeeds.
  absl::StatusOr<StepResult> ProcessFrameSet(FrameSet frames);
  // Returns exact boxes, in every camera, of people of nominal height at `points`.
  FrameSet MakeDetections(const std::vector<Eigen::Vector2d>& points) const;

  SessionState state;

 private:
  models::PeopleModel model_;
};

// A simulated crowd, tracked from detections or, with a model, from images.
struct MotScenario {
  Rig rig = synth::MakePerimeterRig(4, 12, 4);
  synth::CrowdSimulator::Options crowd_options;
  double fps = 5;
  double seconds = 20;
  models::PeopleModel model;
  std::function<void(FrameSet&)> edit;

  ClearMotAccumulator Run() const;
};

}  // namespace epipole
