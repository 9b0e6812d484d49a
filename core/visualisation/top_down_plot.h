#pragma once

#include <Eigen/Geometry>
#include <deque>
#include <map>
#include <opencv2/core/mat.hpp>
#include <string>

#include "core/geometry/rig.h"
#include "core/types/step_result.h"

namespace epipole {

// Keyed by target id; constant throughout a video.
using TargetColours = std::map<std::string, cv::Scalar>;

// Red, green and blue for x, y and z.
cv::Scalar GetAxisColour(int axis);

// Top-down plot of the rig with the targets, their recent trails and their heatmaps. The plotted
// area grows to contain the targets.
class TopDownPlot {
 public:
  explicit TopDownPlot(const Rig& rig);

  size_t camera_count() const { return cameras_.size(); }
  void Draw(const StepResult& result, const TargetColours& colours, cv::Mat& canvas);
  // Draws only the rig: each camera's field of view, and the world axes at `axes_origin`.
  void DrawRig(const Eigen::Vector2d& axes_origin, cv::Mat& canvas);

 private:
  void UpdateTrails(const StepResult& result);

  std::vector<Camera> cameras_;  // Calibrated cameras only.
  Eigen::AlignedBox2d area_;
  std::map<std::string, std::deque<Eigen::Vector2d>> trails_;
};

}  // namespace epipole
