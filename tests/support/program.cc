#include "tests/support/program.h"

#include <nlohmann/json.hpp>

#include "core/media/image/codec.h"
#include "core/synth/renderer.h"

namespace epipole {

ProcessResult RunEpipole(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), EPIPOLE_PROGRAM);
  Process process(std::move(arguments));
  return {process.Wait(), process.out(), process.err()};
}

void WriteRig(const TempDirectory& directory, const Rig& rig) {
  const auto to_row_major = [](const Eigen::MatrixXd& matrix) {
    const Eigen::MatrixXd by_row = matrix.transpose();
    return std::vector<double>(by_row.data(), by_row.data() + by_row.size());
  };
  nlohmann::json file = {{"fps", rig.fps}, {"floor", true}};
  for (const Camera& camera : rig.cameras) {
    const auto& [k, lens, r, t] = *camera.calibration;
    file["cameras"].push_back({{"id", camera.id},
                               {"width", camera.width},
                               {"height", camera.height},
                               {"K", to_row_major(k)},
                               {"dist", lens.coefficients()},
                               {"R", to_row_major(r)},
                               {"t", to_row_major(t)}});
  }
  directory.Write("cameras.json", file.dump());
}

std::vector<TargetLabel> WriteScene(const TempDirectory& directory, int frames) {
  const synth::Renderer renderer(synth::MakeRingRig(2, 320, 180), synth::MakeOpenWorld(1));
  const std::vector<Camera>& cameras = renderer.rig().cameras;
  std::vector<TargetLabel> ground_truth;
  for (int number = 0; number < frames; ++number) {
    const synth::Rendering rendering = renderer.Render(number / renderer.rig().fps);
    ground_truth.push_back(rendering.labels[0]);
    for (size_t view = 0; view < cameras.size(); ++view) {
      directory.Write(absl::StrCat(cameras[view].id, "/", number, ".jpg"),
                      EncodeJpeg(rendering.images[view], 95));
    }
  }

  WriteRig(directory, renderer.rig());
  nlohmann::json target = {{"id", "ball"}};
  for (size_t view = 0; view < cameras.size(); ++view) {
    const auto& [top_left, size] = ground_truth[0].views[view].box;
    target["boxes"][cameras[view].id] = {top_left.x(), top_left.y(), size.x(), size.y()};
  }
  directory.Write("init.json", "{\"targets\": [" + target.dump() + "]}");
  return ground_truth;
}

}  // namespace epipole
