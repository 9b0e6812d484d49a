#include "core/tracking/state.h"

#include <algorithm>

namespace epipole {
namespace {

template <typename Matrix>
bool IsInRange(const Matrix& values, double min_value, double max_value = kMaxMagnitude) {
  return (values.array() >= min_value && values.array() <= max_value).all();
}

}  // namespace

bool IsValid(const GroundTrack& track) {
  const auto are_floats_in_range = [](const auto& values) {
    return std::ranges::all_of(values, [](float value) { return std::abs(value) < 1e6F; });
  };
  return IsInRange(track.state, -kMaxMagnitude) && IsInRange(track.covariance, -kMaxMagnitude) &&
         IsInRange(track.covariance.diagonal(), 1 / kMaxMagnitude) &&
         IsInRange(Eigen::Vector3d(track.process_noise, track.height_m, track.height_variance),
                   1 / kMaxMagnitude) &&
         std::abs(track.existence) <= kMaxMagnitude && track.misses.steps >= 0 &&
         track.misses.steps < kMaxCount && track.misses.seconds >= 0 &&
         track.misses.seconds <= kMaxMagnitude &&
         (!track.query ||
          (are_floats_in_range(track.query->point) && are_floats_in_range(track.query->memory)));
}

bool IsValid(const ConstantVelocityFilter& motion) {
  constexpr double kMaxSquared = kMaxMagnitude * kMaxMagnitude;
  return motion.size_m >= 1 / kMaxMagnitude && motion.size_m <= kMaxMagnitude &&
         IsInRange(motion.state, -kMaxMagnitude) &&
         IsInRange(motion.covariance, -kMaxSquared, kMaxSquared) &&
         IsInRange(motion.process_noise, -kMaxSquared, kMaxSquared) &&
         motion.covariance.diagonal().minCoeff() > 0;
}

bool IsValid(const ViewTrack& track) {
  return IsInRange(track.box.top_left, -kMaxMagnitude) && IsInRange(track.box.size, 0) &&
         IsInRange(track.velocity_px_s, -kMaxMagnitude) && IsInRange(track.extent_m, 0) &&
         IsInRange(track.mean_extent_m, 0) && IsInRange(track.margins, -0.5, 0.5) &&
         IsInRange(track.offset, -1, 1);
}

absl::Status ValidateTemplateMemory(const SessionState& state,
                                    const models::ObjectModel::ModelSpec& spec) {
  for (const Target& target : state.GetTargets()) {
    for (const ViewTrack& view : target.views) {
      const auto is_valid = [&](const std::vector<float>& values, int size) {
        return std::ssize(values) == (view.HasTemplate() ? size : 0) &&
               std::ranges::all_of(values, [](float value) { return std::abs(value) < 1e4F; });
      };
      const auto is_valid_descriptor = [&](const AppearanceDescriptor& descriptor) {
        return is_valid(descriptor.colours, kColourBins) &&
               is_valid(descriptor.embedding, spec.embedding_size);
      };
      const auto is_valid_handle = [&](const models::FeatureHandle& handle, int size) {
        return handle ? is_valid(handle->GetValues(), size) : !view.HasTemplate();
      };
      if (!is_valid_handle(view.memory.reference, spec.reference_size) ||
          !is_valid_handle(view.memory.temporal, spec.temporal_size) ||
          !is_valid_descriptor(view.reference_descriptor) ||
          !is_valid_descriptor(view.recent_descriptor)) {
        return InvalidArgument("the templates of target '", target.id, "' do not match the model");
      }
    }
  }
  return absl::OkStatus();
}

void ResetInvalidState(Target& target) {
  if (target.motion && !IsValid(*target.motion)) target.motion.reset();
  for (ViewTrack& track : target.views) {
    if (IsValid(track)) continue;
    track.box = {};
    track.margins.setZero();
    track.velocity_px_s = track.extent_m = track.mean_extent_m = track.offset = {0, 0};
    target.motion.reset();
  }
}

}  // namespace epipole
