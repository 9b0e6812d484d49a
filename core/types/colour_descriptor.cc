#include "core/types/colour_descriptor.h"

#include <algorithm>
#include <cmath>

namespace epipole {
namespace {

constexpr double kMaxStripeDistance = 60;
constexpr double kEvenOddsDistance = 31;  // Equally likely for the same person and for two people.
constexpr double kLogOddsPerDistance = 0.3;
constexpr double kMaxColourLogOdds = 5;
constexpr double kMinColourLogOdds = -2.5;  // Lighting can change the same person's colours.

}  // namespace

void ColourDescriptor::BlendWith(const ColourDescriptor& other, double rate) {
  for (size_t i = 0; i < colours.size(); ++i) {
    colours[i] = static_cast<uint8_t>(std::lround(std::lerp(colours[i], other.colours[i], rate)));
  }
}

double ComputeAppearanceLogOdds(const ColourDescriptor& a, const ColourDescriptor& b) {
  double distance = 0;
  for (size_t i = 0; i < a.colours.size(); i += 3) {
    const int red = a.colours[i] - b.colours[i];
    const int green = a.colours[i + 1] - b.colours[i + 1];
    const int blue = a.colours[i + 2] - b.colours[i + 2];
    // Lighting changes brightness far more than hue.
    const double squared =
        green * green + 6 * ((red - green) * (red - green) + (blue - green) * (blue - green));
    distance += std::min(std::sqrt(squared), kMaxStripeDistance) / ColourDescriptor::kStripes;
  }
  return std::clamp(kLogOddsPerDistance * (kEvenOddsDistance - distance), kMinColourLogOdds,
                    kMaxColourLogOdds);
}

}  // namespace epipole
