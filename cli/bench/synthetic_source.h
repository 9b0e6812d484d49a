#pragma once

#include <optional>

#include "core/synth/crowd_simulator.h"
#include "core/synth/renderer.h"
#include "epipole/v1/frames.pb.h"

namespace epipole::cli {

// Converts `rendering` to frame set `number`. Frame set 0 adds the first `target_count` balls, with
// a box in each camera that sees them.
v1::FrameSet ToFrameSet(const synth::Renderer& renderer, const synth::Rendering& rendering,
                        int64_t number, int target_count, std::optional<int> jpeg_quality);

// Advances `simulator` by one frame, and returns its detections or images as frame set `number`.
v1::FrameSet SimulateNextFrameSet(synth::CrowdSimulator& simulator, const Rig& rig, int64_t number,
                                  bool send_images, std::optional<int> jpeg_quality = std::nullopt);

}  // namespace epipole::cli
