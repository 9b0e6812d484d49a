#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/geometry/camera.h"

namespace epipole {

struct Rig {
  std::vector<Camera> cameras;
  double fps = 30;            // For frames without capture times.
  std::optional<bool> floor;  // Whether z = 0 is the ground, if that is known.

  std::optional<int> FindCamera(std::string_view camera_id) const;
  // As FindCamera, with an error that lists the rig's cameras.
  absl::StatusOr<int> GetCameraIndex(std::string_view camera_id) const;

  bool operator==(const Rig&) const = default;
};

absl::Status Validate(const Rig& rig);

}  // namespace epipole
