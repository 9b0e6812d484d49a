// The limits documented in docs/api.md. Input that exceeds them is rejected before processing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "core/base/status.h"

namespace epipole {

inline constexpr int kMaxCameras = 32;
inline constexpr int kMaxTargets = 256;
inline constexpr int kMaxPeople = 1500;  // Per session, and per camera's detections.
inline constexpr int kMaxIdBytes = 128;
inline constexpr int kMaxImageSide = 16384;
inline constexpr int64_t kMaxImagePixels = 8192 * 4320;
inline constexpr int64_t kMaxFrameSetPixels = int64_t{kMaxCameras} * 4096 * 2160;
// Slightly above the field count of the largest result.
inline constexpr int kMaxMessageFields = 1 << 19;

inline absl::Status ValidateId(std::string_view kind, std::string_view id) {
  if (id.empty() || id.size() > kMaxIdBytes ||
      std::ranges::any_of(id, [](unsigned char c) { return c < ' ' || c == 0x7f; })) {
    return InvalidArgument("a ", kind, " id must have 1 to ", kMaxIdBytes,
                           " bytes and no control characters");
  }
  return absl::OkStatus();
}

// AnnotateStatus with the context "camera 'ID'".
template <typename StatusOrValue>
auto AnnotateCamera(std::string_view id, StatusOrValue&& result) {
  return AnnotateStatus(absl::StrCat("camera '", id.substr(0, kMaxIdBytes), "'"),
                        std::forward<StatusOrValue>(result));
}

inline absl::Status ValidateCameraCount(int64_t count) {
  if (count >= 1 && count <= kMaxCameras) return absl::OkStatus();
  return InvalidArgument("the rig has ", count, " cameras; it must have 1 to ", kMaxCameras);
}

inline absl::Status ValidateImageSize(int64_t width, int64_t height) {
  if (std::min(width, height) < 1 || std::max(width, height) > kMaxImageSide ||
      width * height > kMaxImagePixels) {
    return InvalidArgument("the size is ", width, "x", height, "; sides must be from 1 to ",
                           kMaxImageSide, " pixels, with at most ", kMaxImagePixels, " in total");
  }
  return absl::OkStatus();
}

}  // namespace epipole
