#include "cli/bench/synthetic_source.h"

#include "server/conversion/frames.h"

namespace epipole::cli {

v1::FrameSet ToFrameSet(const synth::Renderer& renderer, const synth::Rendering& rendering,
                        int64_t number, int target_count, std::optional<int> jpeg_quality) {
  const Rig& rig = renderer.rig();
  v1::FrameSet frames;
  frames.set_number(number);
  for (size_t view = 0; view < rig.cameras.size(); ++view) {
    *frames.add_frames() = conversion::ToProto(rig.cameras[view].id, rendering.images[view],
                                               static_cast<double>(number) / rig.fps, jpeg_quality);
  }
  for (int ball = 0; ball < target_count && number == 0; ++ball) {
    *frames.add_add() = conversion::ToProto(renderer.GetInitialBoxes(rendering, ball));
  }
  return frames;
}

v1::FrameSet SimulateNextFrameSet(synth::CrowdSimulator& simulator, const Rig& rig, int64_t number,
                                  bool send_images, std::optional<int> jpeg_quality) {
  simulator.Advance(1 / rig.fps);
  const double time_s = static_cast<double>(number) / rig.fps;
  v1::FrameSet frames;
  frames.set_number(number);
  for (const Camera& camera : rig.cameras) {
    *frames.add_frames() =
        send_images
            ? conversion::ToProto(camera.id, simulator.DrawImage(camera), time_s, jpeg_quality)
            : conversion::ToProto(camera.id, simulator.Detect(camera), time_s);
  }
  return frames;
}

}  // namespace epipole::cli
