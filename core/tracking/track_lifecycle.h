#pragma once

#include <cmath>
#include <optional>

#include "core/base/status.h"

namespace epipole {

// When a session's tracks are confirmed, lost and deleted. An empty field has its default.
struct TrackLifecycle {
  std::optional<double> max_coasting_s;            // Objects: until an unobserved target is lost.
  std::optional<double> max_track_age_s;           // People: until an undetected track is deleted.
  std::optional<double> confirmation_probability;  // People: of existence, to be given an id.

  double GetMaxCoastingSeconds() const { return max_coasting_s.value_or(1); }
  double GetMaxTrackAgeSeconds() const { return max_track_age_s.value_or(5); }
  double GetConfirmationLogOdds() const {
    return confirmation_probability.transform([](double p) { return std::log(p / (1 - p)); })
        .value_or(2);
  }
  bool operator==(const TrackLifecycle&) const = default;
};

inline absl::Status Validate(const TrackLifecycle& lifecycle) {
  const auto check_range = [](const char* name, std::optional<double> value, double min,
                              double max) {
    if (!value || (*value >= min && *value <= max)) return absl::OkStatus();
    return InvalidArgument(name, " is ", *value, "; expected a value in [", min, ", ", max, "]");
  };
  RETURN_IF_ERROR(check_range("max_coasting_s", lifecycle.max_coasting_s, 0, 60));
  RETURN_IF_ERROR(check_range("max_track_age_s", lifecycle.max_track_age_s, 1, 60));
  // Within the existence probabilities at which a track is reported, and at which it saturates.
  return check_range("confirmation_probability", lifecycle.confirmation_probability, 0.65, 0.99);
}

}  // namespace epipole
