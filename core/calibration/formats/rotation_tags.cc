#include "core/calibration/formats/rotation_tags.h"

#include "core/media/sources/video_source.h"

namespace epipole::calibration {
namespace {

// Pixel (u, v) becomes (height - 1 - v, u). K must have no skew.
void RotateCameraClockwise(Camera& camera) {
  auto& [intrinsics, lens, rotation, translation] = *camera.calibration;
  const Eigen::Matrix3d rotated_from_stored{{0, -1, 0}, {1, 0, 0}, {0, 0, 1}};
  intrinsics = Eigen::Matrix3d{{intrinsics(1, 1), 0, camera.height - 1 - intrinsics(1, 2)},
                               {0, intrinsics(0, 0), intrinsics(0, 2)},
                               {0, 0, 1}};
  rotation = rotated_from_stored * rotation;
  translation = rotated_from_stored * translation;
  std::swap(camera.width, camera.height);
  if (lens.model() == LensModel::kFisheye) return;
  auto k = lens.coefficients();
  std::tie(k[2], k[3]) = std::pair(k[3], -k[2]);  // The vector (p2, p1) rotates with the image.
  lens = *Lens::Create(LensModel::kPinhole, k);
}

}  // namespace

void ApplyRotationTags(std::span<const std::filesystem::path> recordings, Scene& scene) {
  Rig rig = scene.rig;
  std::vector<std::string> messages;
  for (size_t i = 0; i < recordings.size(); ++i) {
    if (std::error_code error; std::filesystem::is_directory(recordings[i], error)) continue;
    const std::optional<int> turn_count =
        IsVideoFile(recordings[i]) ? ReadQuarterTurns(recordings[i]) : std::nullopt;
    Camera& camera = rig.cameras[i];
    if (turn_count == 0) continue;
    if (!turn_count || camera.calibration->intrinsics(0, 1) != 0) return;
    for (int turn = 0; turn < *turn_count; ++turn) RotateCameraClockwise(camera);
    messages.push_back(absl::StrCat("camera '", camera.id, "' is rotated clockwise by ",
                                    90 * *turn_count, " degrees, as its video's tag says"));
  }
  scene.rig = std::move(rig);
  scene.messages.append_range(messages);
  scene.calibrated_as_stored = false;
}

}  // namespace epipole::calibration
