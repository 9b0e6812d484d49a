#include "server/session/video_pictures.h"

#include <ranges>

#include "server/conversion/frames.h"

namespace epipole::server {

absl::Status AttachPictures(const VideoPictures& pictures, FrameSet& frames) {
  int64_t pixel_count = 0;
  for (CameraFrame& frame : frames.frames) {
    if (const auto found = pictures.find(frame.camera); found != pictures.end())
      frame.frame.image = found->second.image;
    pixel_count += frame.frame.size().area();
  }
  for (const auto* changes : {&frames.add, &frames.correct}) {
    for (const TargetBoxes& target : *changes) {
      for (const std::string& camera : target.boxes | std::views::keys) {
        const auto found = pictures.find(camera);
        if (found == pictures.end() || found->second.error.empty()) continue;
        return InvalidArgument("camera '", camera,
                               "' has a box but no picture: ", found->second.error);
      }
    }
  }
  return conversion::ValidateFrameSetPixels(pixel_count);
}

std::vector<std::string> OutageReporter::CollectWarnings(const VideoPictures& pictures,
                                                         const Rig& rig, bool is_resumed) {
  std::erase_if(reported_cameras_, [&](const std::string& id) { return !rig.FindCamera(id); });
  std::vector<std::string> warnings;
  for (const auto& [camera, picture] : pictures) {
    if (!picture.image.size().empty()) reported_cameras_.erase(camera);
    if (picture.error.empty() || !reported_cameras_.insert(camera).second) continue;
    if (is_resumed && picture.is_error_replayed) continue;
    warnings.push_back(absl::StrCat("camera '", camera, "' has no picture: ", picture.error));
  }
  return warnings;
}

}  // namespace epipole::server
