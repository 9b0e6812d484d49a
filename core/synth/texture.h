#pragma once

#include <Eigen/Core>
#include <functional>

#include "core/base/random.h"

namespace epipole::synth {

using Colour = Eigen::Array3d;  // Red, green and blue, from 0 to 1.
// The colour at a point of a surface.
using Texture = std::function<Colour(const Eigen::Vector3d&)>;

Colour ShadeTiledFloor(const Eigen::Vector3d& point);
Colour ShadePanelledWall(const Eigen::Vector3d& point);
Colour ShadeStone(const Eigen::Vector3d& point);

Colour SampleColour(Random& random, double max_saturation);
// Plain, mottled, striped, chequered, spotted or patched, with features about `size` across.
Texture SampleTexture(Random& random, double size, double max_saturation);

}  // namespace epipole::synth
