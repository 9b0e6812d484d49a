#include "core/calibration/formats/field_reader.h"

#include <Eigen/Geometry>
#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/directory.h"
#include "core/parsing/json_object.h"

namespace epipole::calibration {
namespace {

using nlohmann::json;

constexpr size_t kMaxFieldNumbers = 1000;

absl::Status CollectNumbers(const json& value, std::vector<double>& numbers) {
  if (value.is_number()) {
    numbers.push_back(value.get<double>());
  } else if (value.is_array()) {
    for (const json& item : value) RETURN_IF_ERROR(CollectNumbers(item, numbers));
  } else if (value.is_string()) {
    for (const std::string_view token : absl::StrSplit(
             value.get_ref<const std::string&>(), absl::ByAnyChar(" \t\n"), absl::SkipEmpty())) {
      if (numbers.size() >= kMaxFieldNumbers)
        return InvalidArgument("it has over ", kMaxFieldNumbers, " numbers");
      if (!absl::SimpleAtod(token, &numbers.emplace_back())) {
        return InvalidArgument("'", token.substr(0, 40), "' is not a plain number, such as 1234.5");
      }
    }
  } else if (const FieldReader matrix(value); matrix.Has({"data"})) {
    return CollectNumbers(matrix.Get({"data"}), numbers);
  } else {
    return InvalidArgument("it must hold numbers only");
  }
  return absl::OkStatus();
}

absl::Status SetImageSize(double width, double height, ParsedCamera& camera) {
  // Tools write 0 or -1 for an unknown size.
  if (width <= 0 && height <= 0) return absl::OkStatus();
  for (const double side : {width, height}) {
    if (side >= 1 && side <= kMaxImageSide && side == std::floor(side)) continue;
    return InvalidArgument("the size is ", width, "x", height,
                           "; sides must be integers from 1 to ", kMaxImageSide);
  }
  camera.width = static_cast<int>(width);
  camera.height = static_cast<int>(height);
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateParsedCameraCount(size_t count) {
  if (count <= kMaxParsedCameras) return absl::OkStatus();
  return InvalidArgument("it has over ", kMaxParsedCameras, " cameras or images");
}

FieldReader::FieldReader(const json& object) : object_(object) {
  if (!object.is_object()) return;
  for (auto item = object.begin(); item != object.end(); ++item) {
    keys_.emplace(NormaliseKey(item.key()), item.key());
  }
}

std::string_view FieldReader::FindKey(Names names) const {
  for (const std::string_view name : names) {
    if (object_.contains(name)) return name;
    if (const auto key = keys_.find(NormaliseKey(name)); key != keys_.end()) return key->second;
  }
  return *names.begin();
}

const json& FieldReader::Get(Names names) const {
  static const json missing;
  const auto found = object_.find(FindKey(names));
  // Caliscope writes this, since TOML has no null.
  const bool is_null =
      found == object_.end() || (found->is_string() && ScalarToString(*found) == "null");
  return is_null ? missing : *found;
}

std::string FieldReader::GetString(Names names) const { return ScalarToString(Get(names)); }

absl::StatusOr<bool> FieldReader::GetBool(Names names) const {
  bool flag = false;
  if (!Has(names) || absl::SimpleAtob(GetString(names), &flag)) return flag;
  return InvalidArgument("\"", FindKey(names), "\" must be true or false");
}

absl::StatusOr<std::vector<double>> FieldReader::GetNumbers(
    Names names, std::initializer_list<size_t> counts) const {
  const std::string key = absl::StrCat("\"", FindKey(names), "\"");
  if (!Has(names)) return InvalidArgument(key, " is missing");
  std::vector<double> numbers;
  RETURN_IF_ERROR(AnnotateStatus(key, CollectNumbers(Get(names), numbers)));
  if (!std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); })) {
    return InvalidArgument(key, " must hold finite numbers");
  }
  if (std::ranges::contains(counts, numbers.size())) return numbers;
  return InvalidArgument(key, " has ", numbers.size(), " numbers; it must have ",
                         absl::StrJoin(counts, " or "));
}

absl::StatusOr<Eigen::MatrixXd> FieldReader::GetMatrix(Names names, int rows, int columns) const {
  ASSIGN_OR_RETURN(const auto numbers, GetNumbers(names, {static_cast<size_t>(rows * columns)}));
  return Eigen::MatrixXd(Eigen::MatrixXd::Map(numbers.data(), columns, rows).transpose());
}

absl::StatusOr<Lens> FieldReader::GetDistortion(Names names, LensModel model) const {
  ASSIGN_OR_RETURN(const auto numbers, GetNumbers(names, {4, 5, 8, 12, 14}));
  return Lens::Create(model, numbers);
}

absl::Status FieldReader::ReadPose(Names rotation, Names translation, ParsedCamera& camera) const {
  camera.has_pose = Has(rotation) || Has(translation);
  if (!camera.has_pose) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto numbers, GetNumbers(rotation, {3, 9}));
  if (numbers.size() == 9) {
    camera.calibration.rotation = Eigen::Matrix3d(numbers.data()).transpose();
  } else {
    const Eigen::Vector3d rodrigues(numbers.data());
    camera.calibration.rotation =
        Eigen::AngleAxisd(rodrigues.norm(), rodrigues.normalized()).matrix();
  }
  ASSIGN_OR_RETURN(camera.calibration.translation, GetMatrix(translation, 3, 1));
  return absl::OkStatus();
}

absl::Status FieldReader::ReadSize(Names size_names, ParsedCamera& camera) const {
  if (!Has(size_names)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto size, GetNumbers(size_names, {2}));
  return SetImageSize(size[0], size[1], camera);
}

absl::Status FieldReader::ReadSize(Names width, Names height, ParsedCamera& camera) const {
  if (!Has(width) && !Has(height)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto width_value, GetNumbers(width, {1}));
  ASSIGN_OR_RETURN(const auto height_value, GetNumbers(height, {1}));
  return SetImageSize(width_value[0], height_value[0], camera);
}

std::string ScalarToString(const json& scalar) {
  if (scalar.is_string()) return scalar.get<std::string>();
  return scalar.is_number() || scalar.is_boolean() ? scalar.dump() : "";
}

std::vector<std::string> GetSortedKeys(const json& object) {
  std::vector<std::string> keys;
  if (!object.is_object()) return keys;
  for (const auto& item : object.items()) keys.push_back(item.key());
  std::ranges::sort(keys, NaturalLess);
  return keys;
}

}  // namespace epipole::calibration
