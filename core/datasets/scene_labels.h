// labels.csv, labels3d.csv and people.json, as docs/files.md describes them.
#pragma once

#include "core/datasets/labels.h"
#include "core/parsing/csv_reader.h"

namespace epipole {

bool HasSceneLabels(const std::filesystem::path& directory);
absl::StatusOr<LabelledScene> ReadLabelledScene(
    const std::filesystem::path& directory, const std::optional<CalibrationSource>& calibration);

// Reads the columns x, y, w and h. Returns nullopt if all four are empty.
absl::StatusOr<std::optional<Box>> ReadBox(const CsvRow& row);
// Reads the columns `prefix` + "x", "y" and "z".
absl::StatusOr<Eigen::Vector3d> ReadPoint(const CsvRow& row, std::string_view prefix);

}  // namespace epipole
