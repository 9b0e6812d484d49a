// A simulated crowd on a square around the origin, and simulated detections of it.
#pragma once

#include <opencv2/core/mat.hpp>
#include <vector>

#include "core/base/random.h"
#include "core/datasets/frame_labels.h"
#include "core/geometry/rig.h"
#include "core/types/frame_set.h"

namespace epipole::synth {

// Creates 1080p cameras around the square, each of which covers nearly all of it.
Rig MakePerimeterRig(int cameras, double side_m, double height_m);
// Creates a grid of overhead cameras with partial coverage: tilted pinholes or downward fisheyes.
Rig MakeCeilingRig(int cameras, double side_m, double height_m, bool fisheyes);

class CrowdSimulator {
 public:
  struct Options {
    int people = 20;
    double side_m = 12;
    double speed_m_s = 1.3;
    double child_fraction = 0;
    double miss_probability = 0.1;  // In addition to occlusion.
    double false_positives_per_image = 0.5;
    double jitter = 0.03;            // Standard deviation of each edge, in box sizes.
    bool simulate_occlusion = true;  // Whether people occlude each other.
    uint32_t seed = 1;
  };
  explicit CrowdSimulator(const Options& options);

  // Moves each pedestrian towards a random goal, with pauses and collision avoidance.
  void Advance(double seconds);
  GroundPoints GetGroundTruth() const;
  std::vector<Detection> Detect(const Camera& camera);

  enum class Material { kSkin, kHairAndShoes, kShirt, kTrousers };
  struct Limb {
    Eigen::Vector3d from, to;
    double radius;
    Material material;
    double shade = 1;
  };
  Eigen::Vector2d GetPosition(size_t person) const { return pedestrians_[person].position; }
  std::vector<Limb> ComputeLimbs(size_t person) const;
  // Draws the limbs into a BGR image, with enough detail for a detector.
  cv::Mat DrawImage(const Camera& camera) const;

 private:
  struct Pedestrian {
    Eigen::Vector2d position, velocity, goal;
    double height_m, speed_m_s;
    double pause_s = 0;
    double gait_phase = 0;  // In radians.

    // Forward offset of a foot, in body heights.
    double ComputeFootOffset() const {
      return 0.18 * std::min(1.0, velocity.norm()) * std::sin(gait_phase);
    }
  };

  static std::optional<Box> ProjectPedestrian(const Pedestrian& pedestrian,
                                              const Calibration& camera);
  void DrawPedestrian(size_t person, const Calibration& camera, cv::Mat& image) const;
  Eigen::Vector2d SamplePosition();
  void IntegrateMotion(double seconds);
  void AddNoisyDetection(Box box, const Camera& camera, double score,
                         std::vector<Detection>& detections);

  Options options_;
  Random random_;
  std::vector<Pedestrian> pedestrians_;
};

}  // namespace epipole::synth
