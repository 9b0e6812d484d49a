// DLT coefficients, MAT-files, COLMAP's models, and the conventions of Anipose, Caliscope and
// Kalibr.
#include <Eigen/Geometry>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/calibration/formats/import.h"
#include "core/calibration/formats/rig_file.h"
#include "core/media/sources/frame_source.h"
#include "core/synth/random_environment.h"
#include "tests/support/calibration_writers.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace epipole {
namespace {

using Eigen::Matrix3d;
using Eigen::MatrixXd;
using Eigen::Vector2d;
using Eigen::Vector3d;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

// Returns the largest distance in pixels between the two rigs' projections of some points.
double ComputeProjectionError(const Rig& actual, const Rig& expected) {
  double error = actual.cameras.size() == expected.cameras.size() ? 0 : INFINITY;
  for (size_t i = 0; i < expected.cameras.size(); ++i) {
    for (const Vector3d& point : {Vector3d(1, -0.5, 0), Vector3d(-0.7, 1, 1.5)}) {
      error = std::max(error, (actual.cameras.at(i).calibration->Project(point).value() -
                               expected.cameras[i].calibration->Project(point).value())
                                  .norm());
    }
  }
  return error;
}

Rig GenerateUndistortedRig(int seed) {
  Random random(seed);
  Rig rig = synth::GenerateRig({2 + seed % 5, 640, 360, 0, 2, 1}, random);
  for (Camera& camera : rig.cameras) camera.calibration->lens = {};
  return rig;
}

// `tool_from_pixel` converts to the tool's pixel coordinates. Returns a column for each camera.
MatrixXd ComputeDltCoefficients(const Rig& rig, const Matrix3d& tool_from_pixel) {
  MatrixXd coefficients(11, rig.cameras.size());
  for (int i = 0; i < coefficients.cols(); ++i) {
    const Calibration& camera = *rig.cameras[i].calibration;
    Eigen::Matrix<double, 3, 4> projection;
    projection << camera.rotation, camera.translation;
    projection = tool_from_pixel * camera.intrinsics * projection / projection(2, 3);
    for (int j = 0; j < 11; ++j) coefficients(j, i) = projection(j / 4, j % 4);
  }
  return coefficients;
}

std::string FormatTable(const MatrixXd& table) {
  return (std::ostringstream() << table.format({17, Eigen::DontAlignCols, ","})).str();
}

const Matrix3d kDltdv8Pixels{{1, 0, 1}, {0, 1, 1}, {0, 0, 1}};
const Matrix3d kDltdv7Pixels{{1, 0, 1}, {0, -1, 360}, {0, 0, 1}};
const Matrix3d kArgusPixels{{1, 0, 0}, {0, -1, 360}, {0, 0, 1}};

TEST(DltCoefficients, InfersPixelOriginAndHandedness) {
  for (int seed = 0; seed < 20; ++seed) {
    const Rig rig = GenerateUndistortedRig(seed);
    for (const auto& [name, pixels] : {std::pair("a_dltCoefs.csv", kDltdv8Pixels),
                                       {"b_dltCoefs.csv", kDltdv7Pixels},
                                       {"c-dlt-coefficients.csv", kArgusPixels}}) {
      for (const bool is_left_handed : {false, true}) {
        Rig written = rig;
        for (Camera& camera : written.cameras)
          camera.calibration->rotation.col(1) *= is_left_handed ? -1 : 1;
        const TempDirectory directory;
        directory.Write(name, FormatTable(ComputeDltCoefficients(written, pixels)));
        EXPECT_LT(ComputeProjectionError(
                      ValueOrThrow(ImportRig({directory.path(), 1, 640, 360})).rig, rig),
                  1e-6)
            << name << ", seed " << seed << ", left-handed " << is_left_handed;
      }
    }
  }
}

TEST(DltCoefficients, HandlesOriginBehindCameraAndUpsideDownCameras) {
  const TempDirectory directory;
  Rig rig = synth::MakeRingRig(3, 640, 360);
  const auto import = [&](std::optional<PixelOrigin> origin) {
    const std::string text = FormatTable(ComputeDltCoefficients(rig, kDltdv8Pixels));
    return ValueOrThrow(
               ImportRig({directory.Write("dlt.csv", text), 1, 640, 360, kUpAxes[0], origin}))
        .rig.cameras[0]
        .calibration->rotation;
  };
  for (Camera& camera : rig.cameras)
    camera.calibration->translation += camera.calibration->rotation * Vector3d(40, 10, 0);
  EXPECT_TRUE(import({}).isApprox(rig.cameras[0].calibration->rotation, 1e-9));
  for (Camera& camera : rig.cameras) {
    camera.calibration->rotation.topRows<2>() *= -1;
    camera.calibration->translation.head<2>() *= -1;
  }
  EXPECT_TRUE(import(PixelOrigin::kTopLeft).isApprox(rig.cameras[0].calibration->rotation, 1e-9));
}

TEST(DltCoefficients, AcceptsSpreadsheetVariantsAndRejectsOtherTables) {
  const TempDirectory directory;
  const Rig rig = GenerateUndistortedRig(1);
  const MatrixXd coefficients = ComputeDltCoefficients(rig, kDltdv8Pixels);
  const auto import = [&](const std::string& text) {
    return ImportRig({directory.Write("DLT.CSV", text), 1, 640, 360});
  };
  const std::string text = FormatTable(coefficients);
  for (const std::string& variant :
       {"\xef\xbb\xbf" + absl::StrReplaceAll(text, {{"\n", "\r\n\r\n"}}), "cam1,cam2,cam3\n" + text,
        absl::StrReplaceAll(text, {{",", ";"}, {".", ","}}), text + "\n1,1,1\n",
        FormatTable(coefficients.transpose())}) {
    EXPECT_LT(ComputeProjectionError(ValueOrThrow(import(variant)).rig, rig), 1e-6) << variant;
  }
  EXPECT_TRUE(IsInvalidArgumentWith(import("0,1,2\n" + text), {"12 rows of 3"}));
  EXPECT_TRUE(IsInvalidArgumentWith(import(text + "\n1,1"), {"line 12", "2 numbers"}));
  MatrixXd uncalibrated = coefficients;
  uncalibrated.col(1).setConstant(NAN);
  EXPECT_TRUE(IsInvalidArgumentWith(import(FormatTable(uncalibrated)), {"'cam2'", "pose"}));
}

TEST(DltCoefficients, AppliesArgusProfile) {
  const TempDirectory directory;
  Rig rig = synth::MakeRingRig(2, 640, 360);
  for (Camera& camera : rig.cameras) {
    camera.calibration->lens =
        ValueOrThrow(Lens::Create(LensModel::kPinhole, std::array{-0.1, 0.02, 0.01, 0.003, 0.0}));
  }
  // With rows counted from the bottom, p1 has the opposite sign.
  directory.Write("w-clicker-profile.txt",
                  "1 500 640 360 320 180 1 -0.1 0.02 -0.01 0.003 0\n"
                  "2 500 640 360 320 180 1 -0.1 0.02 -0.01 0.003 0\n");
  const std::string file = directory.Write("w-dlt-coefficients.csv",
                                           FormatTable(ComputeDltCoefficients(rig, kArgusPixels)));
  EXPECT_LT(ComputeProjectionError(ValueOrThrow(ImportRig({file, 1, 640, 360})).rig, rig), 1e-6);
}

template <typename... Values>
std::string PackBytes(Values... values) {
  return (std::string(reinterpret_cast<const char*>(&values), sizeof values) + ...);
}

// The encoders below write version 5 of the MAT-file format.
std::string EncodeMatElement(uint32_t type, std::string bytes) {
  const auto size = static_cast<uint32_t>(bytes.size());
  bytes.resize((size + 7) / 8 * 8);
  return PackBytes(type, size) + bytes;
}

struct MatArray {
  int class_id, row_count, column_count;
  std::string content;

  std::string Encode(const std::string& name = "") const {
    return EncodeMatElement(14, EncodeMatElement(6, PackBytes(class_id, 0)) +
                                    EncodeMatElement(5, PackBytes(row_count, column_count)) +
                                    EncodeMatElement(1, name) + content);
  }
};
using MatFields = std::vector<std::pair<std::string, MatArray>>;

MatArray MakeMatMatrix(const MatrixXd& matrix) {
  return {6, static_cast<int>(matrix.rows()), static_cast<int>(matrix.cols()),
          EncodeMatElement(9, std::string(reinterpret_cast<const char*>(matrix.data()),
                                          sizeof(double) * matrix.size()))};
}

MatArray MakeMatText(std::string_view text) {
  std::string bytes;
  for (const char character : text) bytes += PackBytes(static_cast<uint16_t>(character));
  return {4, 1, static_cast<int>(text.size()), EncodeMatElement(4, bytes)};
}

MatArray MakeMatCell(const std::vector<MatArray>& items) {
  MatArray cell{1, static_cast<int>(items.size()), 1};
  for (const MatArray& item : items) cell.content += item.Encode();
  return cell;
}

MatArray MakeMatStruct(const MatFields& fields) {
  std::string names, values;
  for (const auto& [name, value] : fields) {
    names += name + std::string(32 - name.size(), '\0');
    values += value.Encode();
  }
  return {2, 1, 1, PackBytes((4 << 16) + 5, 32) + EncodeMatElement(1, names) + values};
}

std::string EncodeMatFile(const MatFields& variables) {
  std::string bytes = absl::StrFormat("%-124s", "MATLAB 5.0 MAT-file") + PackBytes(0x4d490100);
  for (const auto& [name, value] : variables) bytes += value.Encode(name);
  return bytes;
}

Rig MakeMatlabRig(int camera_count) {
  Rig rig = synth::MakeRingRig(camera_count, 640, 360);
  for (Camera& camera : rig.cameras) {
    camera.calibration->intrinsics(0, 1) = 2;
    camera.calibration->lens =
        ValueOrThrow(Lens::Create(LensModel::kPinhole, std::array{-0.1, 0.02, 0.01, 0.003, 0.05}));
  }
  return rig;
}

MatFields MakeDannceFields(const Calibration& camera) {
  return {{"K", MakeMatMatrix((kDltdv8Pixels * camera.intrinsics).transpose())},
          {"r", MakeMatMatrix(camera.rotation.transpose())},
          {"t", MakeMatMatrix(1000 * camera.translation.transpose())},
          {"RDistort", MakeMatMatrix(MatrixXd{{-0.1, 0.02, 0.05}})},
          {"TDistort", MakeMatMatrix(MatrixXd{{0.01, 0.003}})}};
}

TEST(MatFiles, ReadsDannceDirectoryAndLabel3dCell) {
  const TempDirectory directory, label3d;
  const Rig rig = MakeMatlabRig(3);
  std::vector<MatArray> parameters;
  for (const Camera& camera : rig.cameras) {
    const MatFields fields = MakeDannceFields(*camera.calibration);
    directory.Write("calibration/hires_" + camera.id + "_params.mat", EncodeMatFile(fields));
    parameters.push_back(MakeMatStruct(fields));
  }
  directory.Write("calibration/camera_params.mat", EncodeMatFile({{"object", {17, 1, 1}}}));
  const Rig read = ValueOrThrow(ImportRig({directory.path(), 1e-3, 640, 360})).rig;
  EXPECT_LT(ComputeProjectionError(read, rig), 1e-6);
  EXPECT_EQ(read.cameras[2].id, "cam3");

  const std::string file = label3d.Write(
      "label3d_dannce.mat",
      EncodeMatFile(
          {{"camnames", MakeMatCell({MakeMatText("a"), MakeMatText("b"), MakeMatText("c")})},
           {"sync", MakeMatMatrix(MatrixXd::Zero(5000, 3))},
           {"params", MakeMatCell(parameters)}}));
  const Rig named = ValueOrThrow(ImportRig({file, 1e-3, 640, 360})).rig;
  EXPECT_LT(ComputeProjectionError(named, rig), 1e-6);
  EXPECT_EQ(named.cameras[1].id, "b");
}

TEST(MatFiles, ReadsStereoParametersWithEitherFormOfK) {
  const Rig rig = MakeMatlabRig(2);
  const Calibration& right = *rig.cameras[1].calibration;
  const Matrix3d k = kDltdv8Pixels * right.intrinsics;
  for (const auto& intrinsics :
       MatFields{{"K", MakeMatMatrix(k)}, {"IntrinsicMatrix", MakeMatMatrix(k.transpose())}}) {
    const MatArray camera =
        MakeMatStruct({intrinsics,
                       {"RadialDistortion", MakeMatMatrix(MatrixXd{{-0.1, 0.02, 0.05}})},
                       {"TangentialDistortion", MakeMatMatrix(MatrixXd{{0.01, 0.003}})},
                       {"ImageSize", MakeMatMatrix(MatrixXd{{360, 640}})},
                       {"WorldUnits", MakeMatText("millimeters")}});
    const MatArray stereo = MakeMatStruct(
        {{"CameraParameters1", camera},
         {"CameraParameters2", camera},
         {"RotationOfCamera2", MakeMatMatrix(right.rotation.transpose())},
         {"TranslationOfCamera2", MakeMatMatrix(1000 * right.translation.transpose())}});
    const Rig read =
        ValueOrThrow(ImportRig({TempDirectory().Write("s.mat", EncodeMatFile({{"s", stereo}}))}))
            .rig;
    EXPECT_LT(ComputeProjectionError({{read.cameras.at(1)}}, {{rig.cameras[1]}}), 1e-6);
    EXPECT_EQ(read.cameras[1].Bounds(), rig.cameras[1].Bounds());
    EXPECT_EQ(read.floor, false);
  }
}

TEST(MatFiles, FieldNameGivesTheFormOfTheRotation) {
  const Rig rig = MakeMatlabRig(3);
  const Calibration& expected = *rig.cameras[1].calibration;
  const Matrix3d k = kDltdv8Pixels * expected.intrinsics;
  for (const auto& intrinsics :
       MatFields{{"K", MakeMatMatrix(k)}, {"IntrinsicMatrix", MakeMatMatrix(k.transpose())}}) {
    for (const auto& rotation :
         MatFields{{"R", MakeMatMatrix(expected.rotation)},
                   {"RotationMatrix", MakeMatMatrix(expected.rotation.transpose())}}) {
      const MatFields fields = {intrinsics,
                                rotation,
                                {"t", MakeMatMatrix(1000 * expected.translation.transpose())},
                                {"RadialDistortion", MakeMatMatrix(MatrixXd{{-0.1, 0.02, 0.05}})},
                                {"TangentialDistortion", MakeMatMatrix(MatrixXd{{0.01, 0.003}})}};
      const TempDirectory directory;
      const std::string file = directory.Write("cam1.mat", EncodeMatFile(fields));
      const Rig read = ValueOrThrow(ImportRig({file, 1e-3, 640, 360})).rig;
      EXPECT_TRUE(read.cameras.at(0).calibration->rotation.isApprox(expected.rotation, 1e-6));
    }
  }
}

TEST(MatFiles, RejectsObjectsAndCorruptFiles) {
  const auto import = [](const std::string& bytes) {
    return ImportRig({TempDirectory().Write("a.mat", bytes), 1e-3, 640, 360});
  };
  EXPECT_TRUE(IsInvalidArgumentWith(import(EncodeMatFile({{"s", {17, 1, 1}}})), {"toStruct"}));
  EXPECT_TRUE(IsInvalidArgumentWith(import("text"), {"a.mat", "not a valid MAT-file"}));
  EXPECT_TRUE(
      IsInvalidArgumentWith(import(EncodeMatFile({{"c", {1, 20'000, 20'000}}})), {"a.mat"}));
  const std::string bytes =
      EncodeMatFile(MakeDannceFields(*MakeMatlabRig(2).cameras[0].calibration));
  ValueOrThrow(import(bytes));
  for (size_t size = bytes.size() - 1; size > 100; size -= 13)
    EXPECT_TRUE(IsInvalidArgumentWith(import(bytes.substr(0, size)), {"a.mat"})) << size;
}

absl::StatusOr<ImportedRig> ImportColmapCamera(const std::string& line) {
  const TempDirectory directory;
  directory.Write("cameras.txt", "1 " + line);
  directory.Write("images.txt", "1 1 0 0 0 0 0 0 1 a.jpg\n");
  return ImportRig({directory.path(), 1});
}

TEST(ColmapModels, ProjectAsColmapDoes) {
  // Each distorts the normalised point (0.3, -0.2), as COLMAP's formulas do.
  const Vector2d point(0.3, -0.2), fisheye = point.normalized() * std::atan(point.norm());
  const double s = fisheye.squaredNorm(), u = fisheye.x(), v = fisheye.y();
  const Vector2d division = 2 * point / (1 + std::sqrt(1 + 0.8 * point.squaredNorm()));
  const std::tuple<std::string, Vector2d, double> cases[] = {
      {"SIMPLE_FISHEYE 640 480 500 320 240", fisheye, 1e-9},
      {"FISHEYE 640 480 500 500 320 240", fisheye, 1e-9},
      {"SKEWED_PINHOLE 640 480 500 500 320 240 5", {0.298, -0.2}, 1e-9},
      {"FOV 640 480 500 500 320 240 0.9",
       point.normalized() * std::atan(2 * point.norm() * std::tan(0.45)) / 0.9, 0.01},
      {"SIMPLE_DIVISION 640 480 500 320 240 -0.2", division, 0.01},
      {"DIVISION 640 480 500 500 320 240 -0.2", division, 0.01},
      {"EUCM 640 480 500 500 320 240 0.6 1.1", point / (0.6 * std::sqrt(1.143) + 0.4), 0.01},
      {"THIN_PRISM_FISHEYE 640 480 500 500 320 240 0.2 0.1 0.002 0 0 0 0 0",
       fisheye * (1 + 0.2 * s + 0.1 * s * s) + 0.002 * Vector2d(2 * u * v, s + 2 * v * v), 0.1},
      {"RAD_TAN_THIN_PRISM_FISHEYE 640 480 500 500 320 240 0.2 0.1 0 0 0 0 0 0 0 0 0 0",
       fisheye * (1 + 0.2 * s + 0.1 * s * s), 0.01}};
  for (const auto& [line, distorted, tolerance] : cases) {
    const Calibration camera = *ValueOrThrow(ImportColmapCamera(line)).rig.cameras[0].calibration;
    EXPECT_LT(
        (camera.Project(point.homogeneous()).value() - 500 * distorted - Vector2d(319.5, 239.5))
            .norm(),
        tolerance)
        << line;
  }
  EXPECT_TRUE(IsInvalidArgumentWith(
      ImportColmapCamera("THIN_PRISM_FISHEYE 640 480 500 500 320 240 0 0 0 0 0 0 0.1 0"),
      {"THIN_PRISM_FISHEYE", "differs by"}));
}

TEST(ColmapModels, BinaryAndLongTextFilesMatch) {
  const TempDirectory text, binary;
  text.Write("cameras.txt", "7 RADIAL 640 480 500 320 240 0.1 0.01\n");
  std::string points;
  for (int i = 0; i < 2000; ++i) points += "1.5 2.5 -1 ";
  text.Write("images.txt",
             "1 0 1 0 0 1 2 3 7 a.jpg\n" + points + "\n2 0 0 1 0 4 5 6 7 b.jpg\n" + points);
  binary.Write("sparse/0/cameras.bin",
               PackBytes(1UL, 7, 3, 640UL, 480UL, 500.0, 320.0, 240.0, 0.1, 0.01));
  const std::string images = PackBytes(2UL, 1, 0.0, 1.0, 0.0, 0.0, 1.0, 2.0, 3.0, 7) + "a.jpg" +
                             PackBytes('\0', 1UL, 1.5, 2.5, -1L) +
                             PackBytes(2, 0.0, 0.0, 1.0, 0.0, 4.0, 5.0, 6.0, 7) + "b.jpg" +
                             PackBytes('\0', 1UL, 1.5, 2.5, -1L);
  const std::string file = binary.Write("sparse/0/images.bin", images);
  const Rig expected = ValueOrThrow(ImportRig({text.path(), 1})).rig;
  EXPECT_EQ(expected.cameras.size(), 2);
  EXPECT_EQ(ValueOrThrow(ImportRig({binary.path(), 1})).rig, expected);
  for (size_t size = 0; size < images.size(); ++size) {
    binary.Write(file, images.substr(0, size));
    EXPECT_TRUE(IsInvalidArgumentWith(ImportRig({file, 1}), {"images.bin", "truncated"})) << size;
  }
}

TEST(ToolConventions, AniposeCropIsReadFromProjectConfig) {
  const TempDirectory project, written;
  const Rig rig = synth::MakeRingRig(2, 640, 360);
  const std::string file =
      project.Write("session/calibration/calibration.toml",
                    ReadFile(WriteInFormat(FindFormatWriter("Anipose"), rig, written)));
  project.Write("config.toml", "[cameras.cam2]\noffset = [20, 45, 300, 200]\n");
  const Rig read = ValueOrThrow(ImportRig({file, 1e-3})).rig;
  EXPECT_EQ(read.cameras[0].Bounds(), rig.cameras[0].Bounds());
  EXPECT_EQ(read.cameras[1].Bounds(), Box::FromXywh(0, 0, 300, 200));
  EXPECT_TRUE((rig.cameras[1].calibration->intrinsics - read.cameras[1].calibration->intrinsics)
                  .isApprox(Matrix3d{{0, 0, 20}, {0, 0, 45}, {0, 0, 0}}));
  project.Write("config.toml", "[cameras.cam2]\noffset = [20, 45]\n");
  EXPECT_TRUE(IsInvalidArgumentWith(ImportRig({file, 1e-3}), {"'cam2'", "--image-size"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportRig({file, 1e-3, 640, 360}), {"'cam2'", "exceeds"}));
}

TEST(ToolConventions, LegacyCaliscopeIsInMetresAndRefersToStoredPixels) {
  const TempDirectory directory;
  const std::string points = absl::StrJoin(std::vector(1000, -0.5), ", ");
  const std::string table =
      "points = [" + points + "]\n" +
      "size = [640, 480]\nmatrix = [[500, 0, 320], [0, 500, 240], [0, 0, 1]]\n"
      "distortions = [0, 0, 0, 0, 0]\nrotation = [0, 0, 0]\ntranslation = [0, 0, 2]\n";
  const ImportedRig read = ValueOrThrow(ImportRig(
      {directory.Write("config.toml", "[cam_0]\nport = 0\n" + table +
                                          "[cam_1]\nport = 1\nignore = true\n" + table)}));
  ASSERT_EQ(read.rig.cameras.size(), 1);
  EXPECT_EQ(read.rig.cameras[0].calibration->translation.z(), 2);
  EXPECT_THAT(read.messages, ElementsAre(HasSubstr("'cam_1' is marked ignore")));
  const std::string converted = FormatRigFile(read.rig, read.calibrated_as_stored);
  EXPECT_TRUE(
      ValueOrThrow(ImportRig({directory.Write("rig.json", converted)})).calibrated_as_stored);
}

TEST(ToolConventions, StoredCalibrationIsRotatedWithItsVideo) {
  const TempDirectory directory;
  Camera camera = MakeMatlabRig(2).cameras[0];
  camera.calibration->intrinsics(0, 1) = 0;
  const std::string file =
      directory.Write("rig.json", FormatRigFile({{camera}}, /*calibrated_as_stored=*/true));
  // The video has a white square around the point's projection.
  const Vector3d point(1, -0.5, 0);
  const Vector2d stored = camera.calibration->Project(point).value();
  const std::string filter = absl::StrFormat(
      "color=black:640x360:d=0.1,drawbox=%.0f:%.0f:8:8:white:fill", stored.x() - 4, stored.y() - 4);
  ASSERT_EQ(Process({"ffmpeg", "-f", "lavfi", "-i", filter, directory / "a.mp4"}).Wait(), 0);
  // The tag is anticlockwise.
  for (const auto& [degrees, expected] : {std::pair("0", stored),
                                          {"90", {stored.y(), 639 - stored.x()}},
                                          {"180", {639 - stored.x(), 359 - stored.y()}},
                                          {"270", {359 - stored.y(), stored.x()}}}) {
    const RequestedCamera requested{camera.id, directory / absl::StrCat(degrees, ".mp4")};
    ASSERT_EQ(Process({"ffmpeg", "-display_rotation", degrees, "-i", directory / "a.mp4", "-c",
                       "copy", requested.path})
                  .Wait(),
              0);
    const ImportedRig read = ValueOrThrow(ImportRig({file}, {&requested, 1}));
    EXPECT_FALSE(read.calibrated_as_stored);
    const Camera& rotated = read.rig.cameras[0];
    EXPECT_LT((rotated.calibration->Project(point).value() - expected).norm(), 1e-9) << degrees;
    const cv::Mat frame = ValueOrThrow(ReadFirstFrame(requested.path));
    ASSERT_EQ(frame.size(), cv::Size(rotated.width, rotated.height));
    EXPECT_GT(frame.at<cv::Vec3b>(cvRound(expected.y()), cvRound(expected.x()))[0], 200) << degrees;
  }
}

TEST(ToolConventions, KalibrTimeShiftIsTimeOffset) {
  const std::string text =
      "cam0: {camera_model: pinhole, distortion_model: none, intrinsics: [500, 500, 320, 240],\n"
      "  resolution: [640, 480], T_cam_imu: [1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1],\n"
      "  timeshift_cam_imu: -0.25}";
  const ImportedRig read = ValueOrThrow(ImportRig({TempDirectory().Write("chain.yaml", text)}));
  EXPECT_EQ(read.rig.cameras[0].time_offset_s, -0.25);
  EXPECT_THAT(read.messages, Contains(HasSubstr("time shift")));
}

TEST(ToolConventions, UpAxisBecomesZ) {
  const TempDirectory directory;
  const Rig rig = synth::MakeRingRig(3, 640, 360);
  const std::string file = directory.Write("cameras.json", FormatRigFile(rig));
  const Vector3d position = rig.cameras[1].calibration->Position();
  for (const UpAxis& up : kUpAxes) {
    const Rig read = ValueOrThrow(ImportRig({.path = file, .up = up})).rig;
    EXPECT_NEAR(read.cameras[1].calibration->Position().z(), up.sign * position[up.index], 1e-9);
  }
}

}  // namespace
}  // namespace epipole
