#pragma once

#include <optional>
#include <string>

#include "core/geometry/ground_plane.h"
#include "core/media/sources/scene_reader.h"

namespace epipole::cli {

// Explains why a run that read detections reported nobody.
class EmptyRunDiagnosis {
 public:
  // Every camera of `rig` must be calibrated. Without `area`, it is the rig's visible area.
  EmptyRunDiagnosis(const Rig& rig, const std::optional<GroundArea>& area);

  void AddStep(const SceneReader::Images& images);
  // Returns the likely causes, or nullopt if no step had a box.
  std::optional<std::string> Explain() const;

 private:
  const Rig& rig_;
  GroundArea area_;
  int64_t step_count_ = 0;  // Of steps with a box.
  int64_t box_count_ = 0;
  double max_score_ = 0;
  // Boxes with each defect.
  int64_t low_score_count_ = 0;
  int64_t wide_count_ = 0;
  int64_t outside_image_count_ = 0;
  int64_t above_horizon_count_ = 0;
  int64_t implausible_height_count_ = 0;
  int64_t outside_area_count_ = 0;
  int64_t agreeing_count_ = 0;  // Boxes that agree with another camera's.
  double log_height_sum_ = 0;   // Of the implausible heights.
};

}  // namespace epipole::cli
