#include "core/types/frame_set.h"

namespace epipole {

absl::Status ValidateInitBox(const Box& box, const Camera& camera) {
  const auto reject = [&](const auto&... rule) {
    return InvalidArgument("camera '", camera.id, "': the box [", box.top_left.x(), ", ",
                           box.top_left.y(), ", ", box.size.x(), ", ", box.size.y(), "] ", rule...);
  };
  if (!box.top_left.allFinite() || !box.size.allFinite())
    return reject("must contain finite numbers");
  if (box.IsEmpty()) return reject("must have a positive width and height");
  if (box.size.maxCoeff() <= 1) return reject("is at most a pixel; give pixels, not fractions");
  if (box.size.maxCoeff() > 4 * camera.Bounds().size.maxCoeff()) {
    return reject("is far larger than the ", camera.width, "x", camera.height, " image");
  }
  if (Intersect(box, camera.Bounds()).IsEmpty()) {
    return reject("lies outside the ", camera.width, "x", camera.height, " image");
  }
  return absl::OkStatus();
}

absl::Status ValidateDetection(const Detection& detection) {
  const auto& [corner, size] = detection.box;
  const auto reject = [&](const auto&... rule) {
    return InvalidArgument("the box [", corner.x(), ", ", corner.y(), ", ", size.x(), ", ",
                           size.y(), "] ", rule...);
  };
  if (!corner.allFinite() || !size.allFinite()) return reject("must contain finite numbers");
  if (size.minCoeff() < 0) return reject("must not have a negative width or height");
  if (size.maxCoeff() < 1 && corner.maxCoeff() < 1 && corner.minCoeff() >= 0 &&
      size.minCoeff() > 0) {
    return reject("is within the first pixel; give pixels, not fractions");
  }
  if (!(detection.score >= 0 && detection.score <= 1)) {
    return reject("has the score ", detection.score, ", which must be from 0 to 1");
  }
  return absl::OkStatus();
}

}  // namespace epipole
