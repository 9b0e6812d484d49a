#pragma once

#include <opencv2/core/mat.hpp>
#include <vector>

#include "core/datasets/frame_labels.h"
#include "core/synth/world.h"
#include "core/types/frame_set.h"

namespace epipole::synth {

struct Rendering {
  std::vector<cv::Mat> images;                         // BGR, one for each camera.
  std::vector<TargetLabel> labels;                     // One for each ball, and then each body.
  std::vector<std::vector<double>> visible_fractions;  // Indexed by label, then by camera.
};

// Casts rays through the rig's own lenses, so that the labels are exact.
class Renderer {
 public:
  Renderer(Rig rig, World world);

  const Rig& rig() const { return rig_; }
  const World& world() const { return world_; }
  Rendering Render(double time_s) const;
  // Returns a ball's ground-truth boxes in the cameras where it is visible.
  TargetBoxes GetInitialBoxes(const Rendering& rendering, size_t ball_index) const;

 private:
  struct FrameBuffer {
    cv::Mat_<cv::Vec3b> image;
    cv::Mat_<float> depth;
  };
  // The static scene, traced once per camera.
  struct StaticBackground {
    cv::Mat_<cv::Vec3f> rays;
    FrameBuffer buffer;
  };
  // The pixels of a body.
  struct Silhouette {
    Box box;
    cv::Rect roi;
    cv::Mat_<float> depth;  // Covers `roi`; infinite outside the body.
  };

  StaticBackground TraceBackground(const Camera& camera) const;
  void DrawShadow(size_t view, const Pose& pose, FrameBuffer& buffer) const;
  Silhouette DrawPrimitives(const Camera& camera, const cv::Mat_<cv::Vec3f>& rays,
                            const std::vector<Primitive>& primitives, FrameBuffer& buffer) const;

  Rig rig_;
  World world_;
  std::vector<StaticBackground> backgrounds_;
};

}  // namespace epipole::synth
