#pragma once

#include <Eigen/Core>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "core/base/limits.h"
#include "core/geometry/camera.h"

namespace epipole::calibration {

// A calibration may have far more cameras than the rig that is selected from it.
inline constexpr int kMaxParsedCameras = 10'000;
absl::Status ValidateParsedCameraCount(size_t count);

// The region of a camera's calibrated image that its recordings show.
struct ImageCrop {
  Eigen::Vector2d offset;
  int width = 0;  // 0 if the file gives none.
  int height = 0;
};

// A camera as parsed: in the file's unit of length, and possibly without an image size or a pose.
struct ParsedCamera {
  std::string name;  // Empty if the file gives none.
  int width = 0;     // 0 if the file gives none.
  int height = 0;
  Calibration calibration;
  bool has_pose = true;
  bool has_centred_origin = false;   // Pixel (0, 0) of K is the image centre.
  std::vector<std::string> aliases;  // The source tool's names for its recordings.
  double time_offset_s = 0;
  bool has_bottom_origin = false;  // Row 0 of K is at the image height.
  std::optional<ImageCrop> crop;
};

struct ParsedCalibration {
  std::string format;
  std::vector<ParsedCamera> cameras;
  std::optional<double> metres_per_unit;
  std::optional<bool> has_ground_plane;
  std::optional<double> fps;
  std::vector<std::string> messages;         // Conversions applied, reported to the user.
  bool calibrated_as_stored = false;         // See Scene.
  std::vector<std::filesystem::path> files;  // All files that were read.
};

// Reads the fields of an object in a third-party file. Keys match ignoring case and "_". Numbers
// may be strings, flat or nested lists, or OpenCV matrices. A non-object has no fields.
class FieldReader {
 public:
  // Alternative keys of one field. Errors report the first.
  using Names = std::initializer_list<std::string_view>;

  explicit FieldReader(const nlohmann::json& object);

  bool Has(Names names) const { return !Get(names).is_null(); }
  const nlohmann::json& Get(Names names) const;     // Null if it is missing.
  std::string GetString(Names names) const;         // Empty if it is missing.
  absl::StatusOr<bool> GetBool(Names names) const;  // False if it is missing.
  // Fails unless the element count is one of `counts`.
  absl::StatusOr<std::vector<double>> GetNumbers(Names names,
                                                 std::initializer_list<size_t> counts) const;
  absl::StatusOr<Eigen::MatrixXd> GetMatrix(Names names, int rows, int columns) const;

  absl::StatusOr<Lens> GetDistortion(Names names, LensModel model) const;
  // The rotation is a matrix or a Rodrigues vector. If both are missing, the camera has no pose.
  absl::Status ReadPose(Names rotation, Names translation, ParsedCamera& camera) const;
  // Both leave the size unchanged if the fields are missing.
  absl::Status ReadSize(Names size_names, ParsedCamera& camera) const;
  absl::Status ReadSize(Names width, Names height, ParsedCamera& camera) const;

 private:
  // Returns the key as spelt in the file.
  std::string_view FindKey(Names names) const;

  const nlohmann::json& object_;
  std::map<std::string, std::string_view> keys_;
};

std::string ScalarToString(const nlohmann::json& scalar);
// Sorts in natural order.
std::vector<std::string> GetSortedKeys(const nlohmann::json& object);

}  // namespace epipole::calibration
