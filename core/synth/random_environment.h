// Random camera rigs, static environments and moving bodies.
#pragma once

#include "core/base/random.h"
#include "core/synth/world.h"

namespace epipole::synth {

struct EnvironmentOptions {
  int cameras;
  int width, height;
  int occluders;
  double scene_radius_m;    // Radius of the region that the cameras are aimed at.
  double subject_height_m;  // Approximate height of the moving bodies.
};

// Generates pinhole and fisheye cameras, irregularly spaced around the origin and slightly rolled.
Rig GenerateRig(const EnvironmentOptions& options, Random& random);

// Generates a floor, a wall, a light, occluders between the cameras and the origin, and clutter.
World GenerateEnvironment(const EnvironmentOptions& options, const Rig& rig, Random& random);

// Generates objects that translate, bounce and rotate within about `scene_radius_m` of the origin,
// and occasionally exit. The last `distractor_count` copy the appearance of the first.
std::vector<Body> GenerateMovingObjects(int count, int distractor_count, double scene_radius_m,
                                        Random& random);

// Generates people on a square of side `side_m`, of whom the last `distractor_count` copy the
// textures of the first. Poses must be queried in increasing time order.
std::vector<Body> GeneratePeople(int count, int distractor_count, double side_m, Random& random);

}  // namespace epipole::synth
