// The 11 DLT coefficients of DLTdv, easyWand and Argus, with a column for each camera. The file
// states neither the pixel origin nor the handedness of the world.
#include <Eigen/Dense>
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/base/directory.h"
#include "core/calibration/formats/formats.h"
#include "core/calibration/formats/projection_matrix.h"
#include "core/parsing/csv_reader.h"

namespace epipole::calibration {
namespace {

namespace fs = std::filesystem;

constexpr int kDltCoefficientCount = 11;
constexpr uintmax_t kMaxDltFileMib = 1;
constexpr std::string_view kArgusSuffix = "dlt-coefficients.csv";

absl::StatusOr<Eigen::MatrixXd> ReadNumberTable(const fs::path& file) {
  if (std::error_code error; fs::file_size(file, error) > kMaxDltFileMib << 20) {
    return InvalidArgument(file.string(), ": it is larger than ", kMaxDltFileMib,
                           " MiB, the limit for DLT files");
  }
  std::vector<double> numbers;
  Eigen::Index row_count = 0, column_count = 0;
  RETURN_IF_ERROR(ForEachNumberRow(file, [&](std::span<const double> row) {
    if (row_count++ == 0) column_count = std::ssize(row);
    numbers.append_range(row);
    if (std::ssize(row) == column_count) return absl::OkStatus();
    return InvalidArgument("it has ", row.size(), " numbers, and the first row has ", column_count);
  }));
  return Eigen::MatrixXd(Eigen::MatrixXd::Map(numbers.data(), column_count, row_count).transpose());
}

// Returns a column for each camera.
absl::StatusOr<Eigen::MatrixXd> ReadDltCoefficients(const fs::path& file) {
  ASSIGN_OR_RETURN(const Eigen::MatrixXd table, ReadNumberTable(file));
  for (const Eigen::MatrixXd& columns : {table, Eigen::MatrixXd(table.transpose())}) {
    // Some exports include the twelfth element of the projection matrix, which is 1.
    const bool has_unit_row =
        columns.rows() == kDltCoefficientCount + 1 && columns.bottomRows<1>().isOnes();
    if ((columns.rows() == kDltCoefficientCount || has_unit_row) &&
        columns.cols() <= kMaxParsedCameras)
      return Eigen::MatrixXd(columns.topRows(kDltCoefficientCount));
  }
  return InvalidArgument(file.string(), ": it has ", table.rows(), " rows of ", table.cols(),
                         " numbers; DLT coefficients are ", kDltCoefficientCount,
                         " rows, with a column for each camera");
}

// Returns the point closest to the optical axes or, if they are nearly parallel, the origin. Both
// are normally in front of every camera.
Eigen::Vector3d EstimateScenePoint(std::span<const ParsedCamera> cameras) {
  Eigen::Matrix3d normal_matrix = Eigen::Matrix3d::Zero();
  Eigen::Vector3d right_side = Eigen::Vector3d::Zero();
  for (const ParsedCamera& camera : cameras) {
    if (!camera.has_pose) continue;
    const Eigen::Vector3d axis = camera.calibration.rotation.row(2);
    const Eigen::Matrix3d rejection = Eigen::Matrix3d::Identity() - axis * axis.transpose();
    normal_matrix += rejection;
    right_side += rejection * camera.calibration.Position();
  }
  constexpr double kMinDeterminant = 0.06;  // Two axes at 10 degrees.
  if (!(normal_matrix.determinant() > kMinDeterminant)) return Eigen::Vector3d::Zero();
  return normal_matrix.inverse() * right_side;
}

// Argus fits its coefficients to undistorted points. Its profile has a row for each camera: index,
// f, width, height, cx, cy, aspect ratio, k1, k2, p1, p2, k3.
absl::Status ReadArgusProfile(const fs::path& file, ParsedCalibration& parsed) {
  ASSIGN_OR_RETURN(const Eigen::MatrixXd table, ReadNumberTable(file));
  if (table.rows() != std::ssize(parsed.cameras) || table.cols() != 12) {
    return InvalidArgument(file.string(), ": it must have 12 numbers for each of ",
                           parsed.cameras.size(), " cameras");
  }
  for (int i = 0; i < table.rows(); ++i) {
    const Eigen::VectorXd coefficients = table.row(i).tail(5);
    ASSIGN_OR_RETURN(
        parsed.cameras[i].calibration.lens,
        AnnotateStatus(file.string(), Lens::Create(LensModel::kPinhole, {coefficients.data(), 5})));
  }
  parsed.files.push_back(file);
  parsed.messages.push_back(absl::StrCat("lens distortion is from ", file.filename().string()));
  return absl::OkStatus();
}

// Negates the image's y axis.
absl::Status FlipImageRows(ParsedCamera& camera) {
  auto& [intrinsics, lens, rotation, translation] = camera.calibration;
  const Eigen::DiagonalMatrix<double, 3> flip(1, -1, 1);
  intrinsics = flip * intrinsics * flip;
  rotation = flip * rotation;
  translation = flip * translation;
  auto coefficients = lens.coefficients();
  if (coefficients[2] != 0) coefficients[2] *= -1;
  ASSIGN_OR_RETURN(lens, Lens::Create(LensModel::kPinhole, coefficients));
  camera.has_bottom_origin = true;
  return absl::OkStatus();
}

// `is_mirrored` means that either the pixel origin is at the bottom or the world is left-handed.
PixelOrigin InferPixelOrigin(std::span<const Calibration> cameras, const Eigen::Vector3d& up,
                             bool is_mirrored, bool is_argus) {
  // Cameras above the origin are assumed to be upright.
  const auto rows_increase_towards = [&](const Eigen::Vector3d& direction) {
    return std::ranges::all_of(cameras, [&](const Calibration& camera) {
      return camera.Position().dot(up) > 0 && camera.rotation.row(1).dot(direction) > 0.5;
    });
  };
  if (rows_increase_towards(-up)) return PixelOrigin::kTopLeft;
  if (rows_increase_towards(up) || is_argus || is_mirrored) return PixelOrigin::kBottomLeft;
  return PixelOrigin::kTopLeft;
}

}  // namespace

bool IsDltFile(const fs::path& file) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  return extension == ".csv" || extension == ".tsv" ||
         (extension == ".txt" && absl::StrContainsIgnoreCase(file.filename().string(), "dlt"));
}

absl::StatusOr<ParsedCalibration> ReadDlt(const fs::path& file, const CalibrationSource& source) {
  ASSIGN_OR_RETURN(const Eigen::MatrixXd coefficients, ReadDltCoefficients(file));
  ParsedCalibration parsed{kDltFormat};
  for (const auto& column : coefficients.colwise()) {
    ParsedCamera& camera =
        parsed.cameras.emplace_back(absl::StrCat("cam", parsed.cameras.size() + 1));
    // The column of an uncalibrated camera is NaN or zero.
    camera.has_pose = !column.array().isNaN().all() && !column.isZero(0);
    if (!camera.has_pose) continue;
    Eigen::Matrix<double, 12, 1> elements;
    elements << column, 1;
    ASSIGN_OR_RETURN(
        camera.calibration,
        AnnotateStatus(
            file.string(),
            AnnotateCamera(camera.name, DecomposeProjection(elements.reshaped(4, 3).transpose()))));
  }

  // Negating R and t reverses a camera without changing its projection, and makes R a reflection.
  const Eigen::Vector3d scene_point = EstimateScenePoint(parsed.cameras);
  std::vector<Calibration> posed;
  size_t mirrored_count = 0;
  for (ParsedCamera& camera : parsed.cameras) {
    if (!camera.has_pose) continue;
    Calibration& calibration = camera.calibration;
    if ((calibration.rotation * scene_point + calibration.translation).z() < 0) {
      calibration.rotation *= -1;
      calibration.translation *= -1;
      ++mirrored_count;
    }
    posed.push_back(calibration);
  }
  if (posed.empty() || (mirrored_count != 0 && mirrored_count != posed.size())) {
    return InvalidArgument(file.string(), ": its cameras do not face a common point with the ",
                           "same pixel origin; calibrate them together");
  }

  const std::string name = file.filename();
  const bool is_argus = absl::EndsWithIgnoreCase(name, kArgusSuffix);
  const auto profile =
      is_argus ? FindFileIgnoringCase(
                     GetParentDirectory(file),
                     name.substr(0, name.size() - kArgusSuffix.size()) + "clicker-profile.txt")
               : std::nullopt;
  if (profile) {
    RETURN_IF_ERROR(ReadArgusProfile(*profile, parsed));
  } else {
    parsed.messages.emplace_back(
        "DLT coefficients have no lens distortion; if the points were undistorted for the "
        "calibration, the recordings must be too");
  }

  const bool is_mirrored = mirrored_count != 0;
  const bool is_bottom_left =
      source.pixel_origin.value_or(InferPixelOrigin(posed, source.up.GetDirection(), is_mirrored,
                                                    is_argus)) == PixelOrigin::kBottomLeft;
  if (!source.pixel_origin) {
    parsed.messages.push_back(absl::StrCat("the pixel origin is inferred to be ",
                                           is_bottom_left ? "bottom-left" : "top-left",
                                           "; --pixel-origin overrides that"));
  }
  const bool is_left_handed = is_mirrored != is_bottom_left;
  const int negated_axis = source.up.index == 1 ? 2 : 1;
  if (is_left_handed) {
    parsed.messages.push_back(absl::StrCat("its world is left-handed, so ",
                                           negated_axis == 1 ? "y" : "z", " is negated"));
  }
  for (ParsedCamera& camera : parsed.cameras) {
    // The MATLAB tools count pixels from 1. From the bottom, every tool has row = height - v.
    if (!is_argus) camera.calibration.intrinsics(0, 2) -= 1;
    if (!is_argus && !is_bottom_left) camera.calibration.intrinsics(1, 2) -= 1;
    if (is_bottom_left) RETURN_IF_ERROR(FlipImageRows(camera));
    if (is_left_handed) camera.calibration.rotation.col(negated_axis) *= -1;
  }
  return parsed;
}

}  // namespace epipole::calibration
