#include "tests/support/datasets.h"

#include <Eigen/Geometry>
#include <fstream>

#include "absl/strings/str_format.h"
#include "core/media/image/codec.h"
#include "core/synth/crowd_simulator.h"
#include "core/synth/world.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

std::string FormatXmlMatrix(const std::string& name, const Eigen::MatrixXd& values) {
  std::string text;
  for (const double value : values.transpose().reshaped())
    absl::StrAppendFormat(&text, " %.17g", value);
  return absl::StrFormat(
      "<%s type_id=\"opencv-matrix\"><rows>%d</rows><cols>%d</cols><dt>d</dt><data>%s</data></%s>",
      name, values.rows(), values.cols(), text, name);
}

std::string FormatXmlStorage(const std::string& content) {
  return "<?xml version=\"1.0\"?>\n<opencv_storage>" + content + "</opencv_storage>\n";
}

}  // namespace

nlohmann::json ReadJson(const std::filesystem::path& file) {
  return nlohmann::json::parse(ReadFile(file));
}

void WriteView(const TempDirectory& root, const std::string& view, std::string_view boxes,
               std::string_view hidden) {
  const std::string directory = view.substr(0, view.rfind('-')) + "/" + view;
  root.Write(directory + "/groundtruth.txt", boxes);
  root.Write(directory + "/invisible.txt", hidden);
}

void WriteZDownCalibration(const TempDirectory& root, const Rig& z_up_rig, double metres_per_unit) {
  for (size_t i = 0; i < z_up_rig.cameras.size(); ++i) {
    const Calibration& camera = *z_up_rig.cameras[i].calibration;
    const Eigen::AngleAxisd rotation(
        Eigen::Matrix3d(camera.rotation * Eigen::Vector3d(1, -1, -1).asDiagonal()));
    root.Write(
        absl::StrCat("calibrations/intrinsic/intr_", i + 1, ".xml"),
        FormatXmlStorage(FormatXmlMatrix("camera_matrix", camera.intrinsics) +
                         FormatXmlMatrix("distortion_coefficients", Eigen::MatrixXd::Zero(1, 5))));
    root.Write(absl::StrCat("calibrations/extrinsic/extr_", i + 1, ".xml"),
               FormatXmlStorage(FormatXmlMatrix("rvec", rotation.angle() * rotation.axis()) +
                                FormatXmlMatrix("tvec", camera.translation / metres_per_unit)));
  }
}

void WriteSequence(const TempDirectory& root, const std::string& name, int frames, int hidden_until,
                   int moved_from) {
  const TempDirectory scene;
  const std::vector<TargetLabel> ground_truth = WriteScene(scene, frames);
  for (int view = 0; view < 2; ++view) {
    std::string boxes, hidden;
    for (int frame = 0; frame < frames; ++frame) {
      Box box = ground_truth[frame].views[view].box;
      if (view == 1 && frame >= moved_from) box = Box::FromXywh(4, 4, 30, 30);
      absl::StrAppendFormat(&boxes, "%f,%f,%f,%f\n", box.top_left.x(), box.top_left.y(),
                            box.size.x(), box.size.y());
      hidden += view == 1 && frame < hidden_until ? "1," : "0,";
    }
    const std::string directory = absl::StrCat(name, "-", view + 1);
    WriteView(root, directory, boxes, hidden);
    std::filesystem::rename(scene / absl::StrCat("cam", view + 1),
                            root / absl::StrCat(name, "/", directory, "/img"));
    std::ofstream(root / "list.txt", std::ios::app) << directory << '\n';
  }
}

void WriteMotBenchmark(const TempDirectory& root) {
  constexpr int kFirstTest = 1948;
  const MotBenchmarkSpec& spec = GetMotBenchmarks()[2];
  Rig rig = synth::MakePerimeterRig(spec.camera_count, 5, 2.8);
  for (Camera& camera : rig.cameras) {
    synth::ResizeCamera(640, 360, camera);
    camera.calibration->lens = {};
  }
  WriteZDownCalibration(root, rig, spec.metres_per_unit);
  synth::CrowdSimulator simulator({.people = 3, .side_m = 5});
  for (int number = kFirstTest - 2; number < kFirstTest + 4; ++number) {
    simulator.Advance(1 / spec.fps);
    nlohmann::json people;
    for (const auto& [id, point] : simulator.GetGroundTruth()) {
      const Eigen::Array2d cell = spec.PointToCell(point).array().round();
      people.push_back({{"personID", people.size()}, {"positionID", cell.x() * 768 + cell.y()}});
    }
    root.Write(absl::StrCat("annotations_positions/", number, ".json"), people.dump());
    for (int view = 0; view < spec.camera_count; ++view) {
      root.Write(absl::StrCat("Image_subsets/C", view + 1, "/", number, ".jpg"),
                 EncodeJpeg(simulator.DrawImage(rig.cameras[view]), 95));
    }
  }
}

}  // namespace epipole
