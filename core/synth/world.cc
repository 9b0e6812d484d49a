#include "core/synth/world.h"

#include <Eigen/Geometry>
#include <numbers>

namespace epipole::synth {

Pose Ball::ComputePose(double time_s) const {
  const auto texture = [base_colour = colour,
                        patterned = pattern_colour](const Eigen::Vector3d& point) -> Colour {
    const double pattern =
        std::clamp(8 * (4.5 * point.normalized()).array().sin().prod() - 0.8, 0.0, 1.0);
    return base_colour + pattern * (patterned - base_colour);
  };
  const Eigen::Vector3d centre = path(time_s);
  const Eigen::AngleAxisd spin(-2 * time_s, Eigen::Vector3d(0.6, 0.64, 0.48));
  return {centre,
          radius,
          {{Primitive::Shape::kSphere, Eigen::Translation3d(centre) * spin * Eigen::Scaling(radius),
            texture}}};
}

Camera MakeLookAtCamera(int index, int width, int height, double focal,
                        const Eigen::Vector3d& position, const Eigen::Vector3d& target) {
  const Eigen::Vector3d forward = (target - position).normalized();
  const Eigen::Vector3d right = forward.cross(Eigen::Vector3d::UnitZ()).normalized();
  Calibration calibration{.lens = *Lens::Create(LensModel::kPinhole, std::array{-0.08, 0.01})};
  calibration.intrinsics(0, 0) = focal;
  calibration.rotation << right.transpose(), forward.cross(right).transpose(), forward.transpose();
  calibration.translation = -calibration.rotation * position;
  Camera camera{absl::StrCat("cam", index + 1), 1, 1, calibration};
  ResizeCamera(width, height, camera);
  return camera;
}

void ResizeCamera(int width, int height, Camera& camera) {
  const double pixels = camera.calibration->intrinsics(0, 0) * width / camera.width;
  camera.calibration->intrinsics << pixels, 0, (width - 1) / 2.0, 0, pixels, (height - 1) / 2.0, 0,
      0, 1;
  camera.width = width;
  camera.height = height;
}

Rig MakeRingRig(int cameras, int width, int height) {
  Rig rig{.floor = true};
  for (int i = 0; i < cameras; ++i) {
    // Two cameras facing each other would leave depth along their line unknown.
    const double angle = 0.5 + 2 * std::numbers::pi * i / std::max(cameras, 3);
    const Eigen::Vector3d position(5.5 * std::cos(angle), 5.5 * std::sin(angle),
                                   2.2 + 0.5 * (i % 2));
    rig.cameras.push_back(MakeLookAtCamera(i, width, height, 0.95, position, {0, 0, 0.3}));
  }
  return rig;
}

World MakeDemoWorld() {
  const auto make_circular_path = [](double radius, double speed, double phase, double bounce) {
    return [=](double t) {
      return Eigen::Vector3d(radius * std::cos(speed * t + phase),
                             radius * std::sin(speed * t + phase),
                             0.25 + bounce * std::abs(std::sin(2.4 * t)));
    };
  };
  return {.balls = {{"ball", make_circular_path(1.35, 0.8, 1.3, 0.55)},
                    {"inner", make_circular_path(0.7, -0.9, 4.2, 0)},
                    {"outer", make_circular_path(1.95, -0.5, 3.4, 0.2)}},
          .pillars = {{{2.7, 0.75}, 0.3, 1.7},
                      {{-0.6, 2.7}, 0.32, 1.9},
                      {{-2.2, -1.8}, 0.3, 1.7},
                      {{1.7, -2.2}, 0.3, 1.9}}};
}

World MakeOpenWorld(int balls) {
  constexpr double kGoldenAngle = 2.39996;  // Spreads any number of them evenly.
  World world;
  for (int i = 0; i < balls; ++i) {
    const double radius = std::min(0.25, 0.45 / std::sqrt(balls));
    const double orbit = 1.8 * std::sqrt((i + 0.5) / balls);
    const auto path = [=](double t) {
      const double angle = kGoldenAngle * i + 0.6 * t;
      return Eigen::Vector3d(orbit * std::cos(angle), orbit * std::sin(angle), radius);
    };
    world.balls.push_back({absl::StrCat("ball", i + 1), path, radius,
                           0.5 + 0.45 * (Colour(0, 2.1, 4.2) + 0.5 + 1.3 * i).cos()});
  }
  return world;
}

}  // namespace epipole::synth
