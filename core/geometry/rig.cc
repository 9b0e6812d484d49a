#include "core/geometry/rig.h"

#include <ranges>

#include "absl/strings/str_join.h"
#include "core/base/limits.h"

namespace epipole {

std::optional<int> Rig::FindCamera(std::string_view camera_id) const {
  const auto found = std::ranges::find(cameras, camera_id, &Camera::id);
  if (found == cameras.end()) return std::nullopt;
  return static_cast<int>(found - cameras.begin());
}

absl::StatusOr<int> Rig::GetCameraIndex(std::string_view camera_id) const {
  if (const auto index = FindCamera(camera_id)) return *index;
  RETURN_IF_ERROR(ValidateId("camera", camera_id));
  return InvalidArgument("there is no camera '", camera_id, "'; the cameras are ",
                         absl::StrJoin(cameras | std::views::transform(&Camera::id), ", "));
}

absl::Status Validate(const Rig& rig) {
  RETURN_IF_ERROR(ValidateCameraCount(std::ssize(rig.cameras)));
  if (!(rig.fps >= 1e-3 && rig.fps <= 1e5)) {
    return InvalidArgument("fps is ", rig.fps, "; it must be from 0.001 to 100000");
  }
  for (int i = 0; i < std::ssize(rig.cameras); ++i) {
    const Camera& camera = rig.cameras[i];
    RETURN_IF_ERROR(ValidateId("camera", camera.id));
    if (rig.FindCamera(camera.id) != i)
      return InvalidArgument("two cameras have the id '", camera.id, "'");
    RETURN_IF_ERROR(AnnotateCamera(camera.id, Validate(camera)));
  }
  return absl::OkStatus();
}

}  // namespace epipole
