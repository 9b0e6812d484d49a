#include "tests/support/calibration_writers.h"

#include <Eigen/Geometry>
#include <nlohmann/json.hpp>
#include <opencv2/core.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace epipole {
namespace {

using absl::StrAppend;
using absl::StrAppendFormat;
using absl::StrCat;
using Eigen::MatrixXd;
using nlohmann::json;

json ToFlatJson(const MatrixXd& matrix) {
  const MatrixXd by_row = matrix.transpose();
  return std::vector<double>(by_row.data(), by_row.data() + by_row.size());
}

json ToJsonRows(const MatrixXd& matrix) {
  json rows;
  for (int row = 0; row < matrix.rows(); ++row) rows.push_back(ToFlatJson(matrix.row(row)));
  return rows;
}

cv::Mat ToCvMat(const MatrixXd& matrix) {
  return cv::Mat(ToFlatJson(matrix).get<std::vector<double>>(), true)
      .reshape(1, static_cast<int>(matrix.rows()));
}

bool IsFisheye(const Calibration& camera) { return camera.lens.model() == LensModel::kFisheye; }

MatrixXd GetDistortionRow(const Calibration& camera, int count = 5) {
  return MatrixXd::Map(camera.lens.coefficients().data(), 1, IsFisheye(camera) ? 4 : count);
}

MatrixXd ToRodrigues(const Calibration& camera) {
  const Eigen::AngleAxisd angle_axis(camera.rotation);
  return angle_axis.angle() * angle_axis.axis();
}

Eigen::Matrix4d ToPoseMatrix(const Calibration& camera) {
  Eigen::Matrix4d pose = Eigen::Matrix4d::Identity();
  pose.topRows(3) << camera.rotation, camera.translation;
  return pose;
}

MatrixXd ToProjectionMatrix(const Calibration& camera) {
  return camera.intrinsics * ToPoseMatrix(camera).topRows(3);
}

template <typename Fill>
void WriteFileStorage(const TempDirectory& directory, const std::string& name, int flags,
                      const Fill& fill) {
  cv::FileStorage file(directory.Write(name, ""), cv::FileStorage::WRITE | flags);
  fill(file);
}

std::string WriteOpenCvFiles(const Rig& rig, const TempDirectory& directory,
                             const std::string& suffix, int flags) {
  for (const Camera& camera : rig.cameras) {
    const Calibration& calibration = *camera.calibration;
    WriteFileStorage(directory, camera.id + suffix, flags, [&](cv::FileStorage& file) {
      file << "calibration_time" << "Sat Jan 10 10:00:00 2026" << "image_size"
           << cv::Size(camera.width, camera.height) << "fisheye_model"
           << (IsFisheye(calibration) ? 1 : 0);
      file.writeComment("flags: +fix_k4 +fix_k5");
      file << "cameraMatrix" << ToCvMat(calibration.intrinsics) << "distCoeffs"
           << ToCvMat(GetDistortionRow(calibration)) << "rvec" << ToCvMat(ToRodrigues(calibration))
           << "tvec" << ToCvMat(calibration.translation);
    });
  }
  return directory.path();
}

std::string WriteWildtrackLayout(const Rig& rig, const TempDirectory& directory) {
  for (const Camera& camera : rig.cameras) {
    const Calibration& calibration = *camera.calibration;
    WriteFileStorage(directory, StrCat("calibrations/intrinsic/intr_", camera.id, ".xml"), 0,
                     [&](auto& file) {
                       file << "camera_matrix" << ToCvMat(calibration.intrinsics)
                            << "distortion_coefficients" << ToCvMat(GetDistortionRow(calibration));
                     });
    WriteFileStorage(directory, StrCat("calibrations/extrinsic/extr_", camera.id, ".xml"), 0,
                     [&](auto& file) {
                       file << "rvec" << ToCvMat(ToRodrigues(calibration)) << "tvec"
                            << ToCvMat(calibration.translation);
                     });
  }
  return directory.path();
}

std::string WriteOpenCvStereo(const Rig& rig, const TempDirectory& directory) {
  const Calibration &left = *rig.cameras[0].calibration, &right = *rig.cameras[1].calibration;
  const MatrixXd right_from_left = ToPoseMatrix(right) * ToPoseMatrix(left).inverse();
  WriteFileStorage(directory, "intrinsics.yml", 0, [&](auto& file) {
    file << "M1" << ToCvMat(left.intrinsics) << "D1" << ToCvMat(GetDistortionRow(left, 8)) << "M2"
         << ToCvMat(right.intrinsics) << "D2" << ToCvMat(GetDistortionRow(right, 8));
  });
  WriteFileStorage(directory, "extrinsics.yml", 0, [&](auto& file) {
    file << "R" << ToCvMat(right_from_left.topLeftCorner(3, 3)) << "T"
         << ToCvMat(right_from_left.topRightCorner(3, 1)) << "R1"
         << ToCvMat(MatrixXd::Identity(3, 3));
  });
  return directory / "extrinsics.yml";
}

std::string FormatTomlTable(const Camera& camera, const json& rotation) {
  const Calibration& calibration = *camera.calibration;
  return absl::StrFormat(
      "size = [%d, %d]\nmatrix = %s\ndistortions = %s\nrotation = %s\ntranslation = %s\nfisheye = "
      "%v\n\n",
      camera.width, camera.height, ToJsonRows(calibration.intrinsics).dump(),
      ToFlatJson(GetDistortionRow(calibration)).dump(), rotation.dump(),
      ToFlatJson(calibration.translation).dump(), IsFisheye(calibration));
}

std::string WriteAnipose(const Rig& rig, const TempDirectory& directory) {
  std::string text;
  for (size_t i = 0; i < rig.cameras.size(); ++i) {
    const Camera& camera = rig.cameras[i];
    StrAppend(&text, "[cam_", i, "]\nname = \"", camera.id, "\"\n",
              FormatTomlTable(camera, ToFlatJson(ToRodrigues(*camera.calibration))));
  }
  return directory.Write("calibration.toml", text + "[metadata]\nadjusted = false\nerror = 0.2\n");
}

std::string WriteCaliscope(const Rig& rig, const TempDirectory& directory) {
  std::string text;
  for (const Camera& camera : rig.cameras) {
    StrAppend(&text, "[cameras.", camera.id.substr(3), "]\nignore = false\n",
              FormatTomlTable(camera, ToJsonRows(camera.calibration->rotation)));
  }
  return directory.Write("camera_array.toml", text);
}

std::string WriteEasyMocap(const Rig& rig, const TempDirectory& directory) {
  std::string intri = "%YAML:1.0\r\n---\r\nnames:\r\n";
  for (const Camera& camera : rig.cameras)
    StrAppend(&intri, "  - \"0", camera.id.substr(3), "\"\r\n");
  std::string extri = intri;
  for (const Camera& camera : rig.cameras) {
    const auto add = [&](std::string& text, const char* key, const MatrixXd& matrix) {
      StrAppendFormat(
          &text, "%s_0%s: !!opencv-matrix\r\n  rows: %d\r\n  cols: %d\r\n  dt: d\r\n  data: %s\r\n",
          key, camera.id.substr(3), matrix.rows(), matrix.cols(), ToFlatJson(matrix).dump());
    };
    add(intri, "K", camera.calibration->intrinsics);
    add(intri, "dist", GetDistortionRow(*camera.calibration));
    add(extri, "R", ToRodrigues(*camera.calibration));
    add(extri, "T", camera.calibration->translation);
  }
  directory.Write("extri.yml", extri);
  return directory.Write("intri.yml", intri);
}

std::string WriteKalibr(const Rig& rig, const TempDirectory& directory) {
  std::string text;
  for (size_t i = 0; i < rig.cameras.size(); ++i) {
    const Camera& camera = rig.cameras[i];
    const Calibration& calibration = *camera.calibration;
    const Eigen::Matrix3d& k = calibration.intrinsics;
    StrAppend(&text, "cam", i, ":\n");
    if (i > 0) {
      text += "  T_cn_cnm1:\n";
      for (const json& row : ToJsonRows(ToPoseMatrix(calibration) *
                                        ToPoseMatrix(*rig.cameras[i - 1].calibration).inverse())) {
        StrAppend(&text, "  - ", row.dump(), "\n");
      }
    }
    StrAppendFormat(&text,
                    "  camera_model: pinhole\n  distortion_coeffs: %s\n  distortion_model: %s\n  "
                    "intrinsics: %s\n  resolution: [%d, %d]\n",
                    ToFlatJson(GetDistortionRow(calibration, 4)).dump(),
                    IsFisheye(calibration) ? "equidistant" : "radtan",
                    json{k(0, 0), k(1, 1), k(0, 2), k(1, 2)}.dump(), camera.width, camera.height);
  }
  return directory.Write("camchain.yaml", text);
}

// Rectified to a frame whose x runs along the baseline.
std::string WriteRos(const Rig& rig, const TempDirectory& directory) {
  const Eigen::Vector3d baseline =
      rig.cameras[1].calibration->Position() - rig.cameras[0].calibration->Position();
  const Eigen::Vector3d x = baseline.normalized(), y = x.unitOrthogonal();
  Eigen::Matrix3d rectified;
  rectified << x.transpose(), y.transpose(), x.cross(y).transpose();
  for (const int i : {0, 1}) {
    const Camera& camera = rig.cameras[i];
    const Calibration& calibration = *camera.calibration;
    std::string text = absl::StrFormat(
        "image_width: %d\nimage_height: %d\ncamera_name: narrow_stereo\ndistortion_model: %s\n",
        camera.width, camera.height, IsFisheye(calibration) ? "equidistant" : "plumb_bob");
    const auto add = [&](const char* key, const MatrixXd& matrix) {
      StrAppendFormat(&text, "%s:\n  rows: %d\n  cols: %d\n  data: %s\n", key, matrix.rows(),
                      matrix.cols(), ToFlatJson(matrix).dump());
    };
    add("camera_matrix", calibration.intrinsics);
    add("distortion_coefficients", GetDistortionRow(calibration));
    add("rectification_matrix", rectified * calibration.rotation.transpose());
    add("projection_matrix",
        MatrixXd{{400, 0, 300, -400 * i * baseline.norm()}, {0, 400, 200, 0}, {0, 0, 1, 0}});
    directory.Write(camera.id + ".yaml", text);
  }
  return directory.path();
}

std::string WriteColmap(const Rig& rig, const TempDirectory& directory) {
  const auto join_numbers = [](const json& numbers) {
    return absl::StrJoin(numbers, " ",
                         [](std::string* out, const json& number) { *out += number.dump(); });
  };
  std::string cameras = "# Camera list\n", images = "# Image list\n";
  for (size_t i = rig.cameras.size(); i-- > 0;) {
    const Camera& camera = rig.cameras[i];
    const auto& [k, lens, r, t] = *camera.calibration;
    const Eigen::Quaterniond q(r);
    StrAppendFormat(&cameras, "%d %s %d %d %s %s\n", i + 7,
                    IsFisheye(*camera.calibration) ? "OPENCV_FISHEYE" : "OPENCV", camera.width,
                    camera.height, join_numbers({k(0, 0), k(1, 1), k(0, 2) + 0.5, k(1, 2) + 0.5}),
                    join_numbers(ToFlatJson(GetDistortionRow(*camera.calibration, 4))));
    StrAppendFormat(&images, "%d %s %d %s/0001.jpg\n%s\n", i + 1,
                    join_numbers({q.w(), q.x(), q.y(), q.z(), t.x(), t.y(), t.z()}), i + 7,
                    camera.id, i % 2 == 0 ? "" : "1.5 2.5 -1 3.5 4.5 12 5 6 -1 7 8 -1");
  }
  directory.Write("sparse/0/cameras.txt", cameras);
  directory.Write("sparse/0/images.txt", images);
  return directory.path();
}

std::string WritePanoptic(const Rig& rig, const TempDirectory& directory) {
  json file = {{"calibDataSource", "test"}};
  for (const Camera& camera : rig.cameras) {
    const auto& [k, lens, r, t] = *camera.calibration;
    MatrixXd y_down(3, 3);
    y_down << r.col(0), -r.col(2), r.col(1);
    file["cameras"].push_back({{"name", camera.id},
                               {"type", "hd"},
                               {"resolution", {camera.width, camera.height}},
                               {"K", ToJsonRows(k)},
                               {"distCoef", ToFlatJson(GetDistortionRow(*camera.calibration))},
                               {"R", ToJsonRows(y_down)},
                               {"t", ToJsonRows(t)}});
  }
  return directory.Write("calibration_test.json", file.dump(1));
}

// Each matrix has a different scale factor, of alternating sign.
std::string WriteCamInfo(const Rig& rig, const TempDirectory& directory) {
  double factor = 0.013;
  for (const Camera& camera : rig.cameras) {
    Calibration calibration = *camera.calibration;
    const bool from_centre = (factor *= -7) < 0;
    if (from_centre) calibration.intrinsics.topRightCorner<2, 1>() -= camera.Bounds().size / 2;
    std::string text = from_centre ? "projectionMatrix_3x4:\n" : "projectionMatrix_3x4_w2p:\n";
    for (const json& number : ToFlatJson(factor * ToProjectionMatrix(calibration)))
      StrAppend(&text, "- ", number.dump(), "\n");
    directory.Write(StrCat("camInfo/", camera.id, ".yml"), text + "modelInfo:\n  height: 1.7\n");
  }
  return directory / "camInfo";
}

std::string WriteAiCityDirectories(const Rig& rig, const TempDirectory& directory) {
  for (const Camera& camera : rig.cameras) {
    const MatrixXd projection = ToProjectionMatrix(*camera.calibration);
    directory.Write(
        camera.id + "/calibration.json",
        json{{"camera projection matrix", ToJsonRows(projection / projection(2, 3))}}.dump());
  }
  return directory.path();
}

std::string WriteNvidiaSensors(const Rig& rig, const TempDirectory& directory) {
  json file = {{"sensors", {{{"type", "lidar"}, {"id", "roof"}}}}};
  for (const Camera& camera : rig.cameras) {
    json sensor = {{"type", "camera"},
                   {"id", camera.id},
                   {"cameraMatrix", ToJsonRows(-ToProjectionMatrix(*camera.calibration))}};
    sensor["attributes"] = {{{"name", "frameWidth"}, {"value", StrCat(camera.width)}},
                            {{"name", "frameHeight"}, {"value", StrCat(camera.height)}}};
    if (camera.id != "cam1") {
      sensor["intrinsicMatrix"] = ToJsonRows(camera.calibration->intrinsics);
      sensor["extrinsicMatrix"] = ToJsonRows(ToPoseMatrix(*camera.calibration).topRows(3));
    }
    file["sensors"].push_back(sensor);
  }
  return directory.Write("calibration.json", file.dump());
}

std::string WriteMvTrackCalibs(const Rig& rig, const TempDirectory& directory) {
  json file;
  file["calibration_version"]["room"] = {"ball1"};
  for (const Camera& camera : rig.cameras) {
    const auto& [k, lens, r, t] = *camera.calibration;
    const auto& d = lens.coefficients();
    file["cameras"]["room"][camera.id.substr(3)] = {{"R", ToJsonRows(r)},
                                                    {"T", ToJsonRows(t)},
                                                    {"fx", k(0, 0)},
                                                    {"fy", k(1, 1)},
                                                    {"cx", k(0, 2)},
                                                    {"cy", k(1, 2)},
                                                    {"k", {d[0], d[1], d[4], d[5], d[6], d[7]}},
                                                    {"p", {d[2], d[3]}}};
  }
  return directory.Write("calibs.json", file.dump());
}

FormatWriter MakeOpenCvWriter(std::string name, decltype(FormatWriter::write) write) {
  return {.name = std::move(name),
          .write = write,
          .metres_per_unit = 0.001,
          .specifies_size = true,
          .has_fisheyes = true};
}

}  // namespace

const std::vector<FormatWriter>& GetFormatWriters() {
  constexpr int kBase64 = cv::FileStorage::BASE64;
  static const std::vector<FormatWriter> writers = {
      MakeOpenCvWriter(
          "OpenCvYaml",
          [](auto& rig, auto& directory) { return WriteOpenCvFiles(rig, directory, ".yml", 0); }),
      MakeOpenCvWriter("OpenCvXml",
                       [](auto& rig, auto& directory) {
                         return WriteOpenCvFiles(rig, directory, "/config.xml", 0);
                       }),
      MakeOpenCvWriter(
          "OpenCvJson",
          [](auto& rig, auto& directory) { return WriteOpenCvFiles(rig, directory, ".json", 0); }),
      MakeOpenCvWriter("OpenCvYamlBase64",
                       [](auto& rig, auto& directory) {
                         return WriteOpenCvFiles(rig, directory, ".yaml", kBase64);
                       }),
      MakeOpenCvWriter("OpenCvXmlBase64",
                       [](auto& rig, auto& directory) {
                         return WriteOpenCvFiles(rig, directory, ".xml", kBase64);
                       }),
      {"WildtrackLayout", WriteWildtrackLayout, 0.01},
      {.name = "OpenCvStereo",
       .write = WriteOpenCvStereo,
       .metres_per_unit = 0.01,
       .is_pair = true,
       .preserves_world_frame = false},
      {.name = "Anipose",
       .write = WriteAnipose,
       .metres_per_unit = 0.001,
       .specifies_size = true,
       .has_fisheyes = true},
      {.name = "Caliscope",
       .write = WriteCaliscope,
       .metres_per_unit = 1,
       .specifies_unit = true,
       .specifies_size = true,
       .has_fisheyes = true},
      {.name = "EasyMocap", .write = WriteEasyMocap, .metres_per_unit = 1, .specifies_unit = true},
      {.name = "Kalibr",
       .write = WriteKalibr,
       .metres_per_unit = 1,
       .specifies_unit = true,
       .specifies_size = true,
       .has_fisheyes = true,
       .preserves_world_frame = false},
      {.name = "Ros",
       .write = WriteRos,
       .metres_per_unit = 1,
       .specifies_unit = true,
       .specifies_size = true,
       .has_fisheyes = true,
       .is_pair = true,
       .preserves_world_frame = false},
      {.name = "Colmap",
       .write = WriteColmap,
       .metres_per_unit = 0.37,
       .specifies_size = true,
       .has_fisheyes = true},
      {.name = "Panoptic",
       .write = WritePanoptic,
       .metres_per_unit = 0.01,
       .specifies_unit = true,
       .specifies_size = true},
      {.name = "CamInfo", .write = WriteCamInfo, .metres_per_unit = 0.01, .has_distortion = false},
      {.name = "AiCityDirectories",
       .write = WriteAiCityDirectories,
       .metres_per_unit = 1,
       .has_distortion = false},
      {.name = "NvidiaSensors",
       .write = WriteNvidiaSensors,
       .metres_per_unit = 1,
       .specifies_unit = true,
       .specifies_size = true,
       .has_distortion = false},
      {.name = "MvTrack",
       .write = WriteMvTrackCalibs,
       .metres_per_unit = 0.001,
       .specifies_unit = true}};
  return writers;
}

const FormatWriter& FindFormatWriter(std::string_view name) {
  return *std::ranges::find(GetFormatWriters(), name, &FormatWriter::name);
}

std::string WriteInFormat(const FormatWriter& writer, Rig rig, const TempDirectory& directory) {
  for (Camera& camera : rig.cameras) camera.calibration->translation /= writer.metres_per_unit;
  return writer.write(rig, directory);
}

}  // namespace epipole
