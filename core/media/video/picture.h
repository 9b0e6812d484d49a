#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/media/video/ffmpeg.h"

namespace epipole {

// Maps the stored pixels to the displayed ones: first the transposition, then the flips.
struct Orientation {
  bool is_transposed = false;
  bool is_flipped_x = false;
  bool is_flipped_y = false;
};

// A decoded frame, before conversion to BGR.
struct Picture {
  std::shared_ptr<AVFrame> frame;
  std::optional<int64_t> pts;  // Of its packet.
  int64_t packet_index = 0;
  int reorder_depth = 0;  // The most packets by which a picture is displayed before its turn.
  Orientation orientation;
  bool is_key = false;
  bool is_corrupt = false;     // It is, or may be predicted from, a corrupt packet.
  bool is_recovered = false;   // The first intact picture after a corrupt packet.
  bool is_interlaced = false;  // As coded, before the deinterlacer.
};

}  // namespace epipole
