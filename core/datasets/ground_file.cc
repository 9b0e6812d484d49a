#include "core/datasets/ground_file.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/base/limits.h"
#include "core/parsing/csv_reader.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPointColumnCount = 3;
constexpr size_t kTrackColumnCount = 10;

struct GroundRow {
  int64_t number;
  int64_t id;  // In a file without ids, the row's 1-based index in its frame.
  Eigen::Vector2d cell;
};

struct GroundFile {
  std::vector<GroundRow> rows;
  bool has_ids = true;
};

absl::StatusOr<GroundFile> ReadGroundFile(const fs::path& path) {
  GroundFile file;
  std::map<int64_t, int64_t> counts;
  RETURN_IF_ERROR(ForEachNumberRow(path, [&](std::span<const double> row) -> absl::Status {
    if (file.rows.empty()) file.has_ids = row.size() != kPointColumnCount;
    if (row.size() != (file.has_ids ? kTrackColumnCount : kPointColumnCount)) {
      return InvalidArgument("it has ", row.size(),
                             " values; every row must be `frame i j`, or every row ",
                             "`frame,id,-1,-1,-1,-1,score,i,j,-1`");
    }
    ASSIGN_OR_RETURN(const int64_t number, ToFrameNumber(row[0]));
    ASSIGN_OR_RETURN(const double i, ToCoordinate(row[file.has_ids ? 7 : 1], "i"));
    ASSIGN_OR_RETURN(const double j, ToCoordinate(row[file.has_ids ? 8 : 2], "j"));
    const int64_t count = ++counts[number];
    if (count > kMaxPeople) return InvalidArgument("the frame has over ", kMaxPeople, " rows");
    ASSIGN_OR_RETURN(const double id, ToCoordinate(file.has_ids ? row[1] : count, "id"));
    if (id != std::floor(id)) return InvalidArgument("id is ", id, "; it must be an integer");
    file.rows.push_back({number, static_cast<int64_t>(id), {i, j}});
    return absl::OkStatus();
  }));
  return file;
}

}  // namespace

absl::StatusOr<Results> ReadGroundResults(const fs::path& path, const MotBenchmarkSpec& spec) {
  ASSIGN_OR_RETURN(const GroundFile file, ReadGroundFile(path));
  Results results{file.has_ids ? Results::Format::kGroundTracks : Results::Format::kGroundPoints};
  for (const auto& [number, id, cell] : file.rows) {
    const auto frame = spec.FindFrameIndex(number);
    if (!frame) continue;
    const Eigen::Vector2d point = spec.CellToPoint(cell);
    auto& positions = results.targets[absl::StrCat(id)].positions;
    if (positions.try_emplace(*frame, point.x(), point.y(), 0).second) continue;
    return InvalidArgument(path.string(), ": frame ", number, " has id ", id, " twice; keep one");
  }
  return results;
}

absl::StatusOr<std::vector<LabelledScene>> ReadGroundLabels(const fs::path& path,
                                                            MotBenchmarkSpec spec, Split split) {
  ASSIGN_OR_RETURN(const GroundFile file, ReadGroundFile(path));
  if (!std::ranges::all_of(file.rows,
                           [&](auto& row) { return !!spec.FindFrameIndex(row.number); })) {
    spec.number_step = 1;
  }
  MotLabelsBuilder people(0);
  for (const auto& [number, id, cell] : file.rows) {
    const Split row_split = number >= spec.first_test_number ? Split::kTest : Split::kTrain;
    if (split == Split::kAll || split == row_split)
      people.Add(*spec.FindFrameIndex(number), id, spec.CellToPoint(cell));
  }
  std::vector<LabelledScene> scenes;
  if (people.empty()) return scenes;
  LabelledScene& scene = scenes.emplace_back(std::string(spec.name));
  people.MoveInto(scene, std::move(spec));
  scene.labels.has_identities = file.has_ids;
  return scenes;
}

std::string FormatGroundRows(const Results& results, const MotBenchmarkSpec& spec,
                             Results::Format format) {
  std::map<int64_t, std::string> frames;
  const GroundArea area = spec.GetArea();
  int id = 0;
  for (const auto& [name, target] : results.targets) {
    ++id;
    for (const auto& [frame, position] : target.positions) {
      if (!area.Contains(position.head<2>())) continue;
      const Eigen::Vector2d cell = spec.PointToCell(position.head<2>());
      if (format == Results::Format::kGroundTracks) {
        absl::StrAppendFormat(&frames[frame], "%d,%d,-1,-1,-1,-1,1,%.3f,%.3f,-1\n",
                              spec.GetFrameNumber(frame), id, cell.x(), cell.y());
        continue;
      }
      const Eigen::Array2i rounded_cell =
          cell.array().round().cast<int>().min(spec.grid_size.array() - 1);
      absl::StrAppend(&frames[frame], spec.GetFrameNumber(frame), " ", rounded_cell.x(), " ",
                      rounded_cell.y(), "\n");
    }
  }
  std::string rows;
  for (const auto& [frame, text] : frames) rows += text;
  return rows;
}

}  // namespace epipole
