#include "core/datasets/readers.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/media/image/codec.h"
#include "core/media/sources/frame_source.h"
#include "core/parsing/csv_reader.h"
#include "core/parsing/json_object.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr size_t kMaxAttributes = 64;

bool IsAttributeName(const std::string& text) {
  return text.find_first_not_of("0123456789.") != text.npos;
}

// Collects strings in lists and keys whose flag is set, at any nesting depth.
void CollectAttributes(const json& value, const std::string& key, std::set<std::string>& names) {
  if (value.is_object()) {
    for (const auto& [name, field] : value.items()) {
      if (name != "frame" && name != "frame_id") {
        CollectAttributes(field, IsAttributeName(name) ? name : key, names);
      }
    }
  } else if (value.is_array()) {
    for (const json& item : value) {
      if (!item.is_string()) {
        CollectAttributes(item, key, names);
      } else if (IsAttributeName(item.get<std::string>())) {
        names.insert(item.get<std::string>());
      }
    }
  } else if (!key.empty() && (value.is_boolean() ? value.get<bool>() : value == 1)) {
    names.insert(key);
  }
}

}  // namespace

absl::StatusOr<Box> ParseBoxValues(std::span<const double> numbers) {
  if (numbers.size() != 4)
    return InvalidArgument("it has ", numbers.size(), " values; a box is x,y,w,h");
  if (std::ranges::any_of(numbers, [](double number) { return std::isnan(number); })) return Box();
  for (const double number : numbers) RETURN_IF_ERROR(ToCoordinate(number, "a value").status());
  const Box box = Box::FromXywh(numbers[0], numbers[1], numbers[2], numbers[3]);
  return box.IsEmpty() ? Box() : box;
}

absl::StatusOr<std::vector<Box>> ReadBoxFile(const fs::path& file) {
  std::vector<Box> boxes;
  RETURN_IF_ERROR(ForEachNumberRow(file, [&](std::span<const double> row) -> absl::Status {
    ASSIGN_OR_RETURN(boxes.emplace_back(), ParseBoxValues(row));
    return absl::OkStatus();
  }));
  if (boxes.empty())
    return InvalidArgument(file.string(), ": it needs a row of x,y,w,h for each frame");
  return boxes;
}

absl::StatusOr<std::vector<int>> ReadLevelFile(const fs::path& file, size_t frame_count,
                                               int max_value) {
  std::vector<int> levels;
  RETURN_IF_ERROR(ForEachNumberRow(file, [&](std::span<const double> row) -> absl::Status {
    for (const double level : row) {
      if (!(level >= 0 && level <= max_value) || level != std::floor(level)) {
        return InvalidArgument("a value is ", level, "; it must be an integer from 0 to ",
                               max_value);
      }
      levels.push_back(static_cast<int>(level));
    }
    return absl::OkStatus();
  }));
  if (levels.size() == frame_count) return levels;
  return InvalidArgument(file.string(), ": it has ", levels.size(), " values for ", frame_count,
                         " boxes; it needs one for each");
}

absl::StatusOr<std::set<std::string>> ReadAttributeFile(const fs::path& file) {
  ASSIGN_OR_RETURN(const json document, ReadJsonFile(file));
  std::set<std::string> names;
  CollectAttributes(document, "", names);
  if (names.size() > kMaxAttributes)
    return InvalidArgument("it has over ", kMaxAttributes, " names");
  for (const std::string& name : names) RETURN_IF_ERROR(ValidateId("attribute", name));
  return names;
}

std::map<int64_t, BoxLabel> MakeBoxLabels(std::span<const Box> boxes, std::span<const int> hidden) {
  std::map<int64_t, BoxLabel> labels;
  for (size_t frame = 0; frame < boxes.size(); ++frame) {
    labels.emplace_hint(labels.end(), frame,
                        BoxLabel{boxes[frame], hidden[frame] == 0 && !boxes[frame].IsEmpty()});
  }
  return labels;
}

void SetSizeFromFirstImage(const fs::path& directory, Camera& camera) {
  const std::vector<fs::path> images = ListImages(directory);
  if (images.empty()) return;
  const std::string bytes = ReadFile(images.front()).value_or("");
  const auto size = ReadImageSize(DetectImageFormat(bytes), bytes);
  if (size.ok()) std::tie(camera.width, camera.height) = std::pair(size->width, size->height);
}

}  // namespace epipole
