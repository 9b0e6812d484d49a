// Scenes with known ground truth: textured primitives in a cylindrical room on z = 0.
#pragma once

#include <Eigen/Core>
#include <functional>
#include <string>
#include <vector>

#include "core/geometry/rig.h"
#include "core/synth/primitive.h"

namespace epipole::synth {

// The state of a moving body at one time.
struct Pose {
  Eigen::Vector3d position;  // The ground-truth position.
  double radius;             // Of its shadow.
  std::vector<Primitive> primitives;
};

struct Body {
  std::string id;
  std::function<Pose(double time_s)> get_pose;
};

// A spinning, patterned sphere.
struct Ball {
  std::string id;
  std::function<Eigen::Vector3d(double time_s)> path;  // Of its centre.
  double radius = 0.25;
  Colour colour = {0.95, 0.42, 0.1};
  Colour pattern_colour = {1, 0.93, 0.75};

  Pose ComputePose(double time_s) const;
};

struct Pillar {
  Eigen::Vector2d centre;
  double radius;
  double height;
  Texture texture = ShadeStone;
};

struct World {
  std::vector<Ball> balls;
  std::vector<Pillar> pillars;
  std::vector<Body> bodies;
  std::vector<Primitive> static_objects;  // These have no labels.
  double room_radius = 7;
  Texture floor = ShadeTiledFloor;
  Texture wall = ShadePanelledWall;
  Eigen::Vector3d light_direction = {0.35, -0.25, 0.9};  // Towards the light.
  double ambient_light = 0.72;
  double direct_light = 0.33;

  double ComputeLighting(const Eigen::Vector3d& normal) const {
    return ambient_light + direct_light * normal.dot(light_direction);
  }
};

// Creates "cam<index + 1>" with zero roll and mild distortion. `focal` is in image widths.
Camera MakeLookAtCamera(int index, int width, int height, double focal,
                        const Eigen::Vector3d& position, const Eigen::Vector3d& target);

// Preserves the horizontal field of view.
void ResizeCamera(int width, int height, Camera& camera);

// Cameras cam1, cam2, ... around the origin and facing it.
Rig MakeRingRig(int cameras, int width, int height);

// A bouncing ball (index 0), two distractors and occluding pillars.
World MakeDemoWorld();
// Balls of different colours that circle together on an open floor.
World MakeOpenWorld(int balls);

}  // namespace epipole::synth
