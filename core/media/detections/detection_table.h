// Parses one detections file. Frame numbers, scores and classes keep the file's own conventions.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/geometry/camera.h"
#include "core/types/frame_set.h"

namespace epipole {

// Keyed by 0-based frame index. A frame without rows has no entry.
using DetectionsByFrame = std::map<int64_t, std::vector<Detection>>;

struct DetectionRow {
  Box box;
  double score;  // -1 if the row has none.
  int32_t frame_number;
  int32_t line_number;
  int32_t class_index;  // In DetectionTable::classes, or -1 if the row has no class.
};

struct DetectionTable {
  std::vector<DetectionRow> rows;
  std::vector<std::string> classes;    // Lower-case names, or decimal integers.
  bool has_class_header = false;       // If false, `classes` are the values of the eighth column.
  bool has_size_columns = true;        // False if the header names corners or a centre.
  bool has_class_names = false;        // Some of `classes` are not numbers.
  bool may_have_id_labels = false;     // `classes` are the numbers of `label`, and there is no id.
  bool may_have_world_points = false;  // `classes` may be the x of integer world points.
  // If the header has no class, the name of an unrecognised column that has a person's class name.
  std::string inferred_class_column;
  // If no score was found, the names of the unrecognised columns.
  std::vector<std::string> possible_score_columns;
};

// `name` is in lower case.
bool IsPersonName(std::string_view name);

// `camera` gives the image size for normalised coordinates. Errors name the file and the line.
// `class_column` names the class column of a header that has no recognised one.
absl::StatusOr<DetectionTable> ReadDetectionTable(const std::filesystem::path& file,
                                                  const Camera& camera,
                                                  std::string_view class_column = {});

}  // namespace epipole
