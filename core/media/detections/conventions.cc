#include "core/media/detections/conventions.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <set>

#include "absl/strings/str_join.h"
#include "core/geometry/person_box.h"

namespace epipole {
namespace {

constexpr size_t kMaxListedClasses = 8;
constexpr size_t kMaxSampledRows = 500;
constexpr double kProbabilityTolerance = 0.01;
constexpr double kMaxLogit = 20;    // A larger score is on another scale.
constexpr double kMedianLogit = 2;  // Scores of a larger magnitude are scaled down to this.

// A file, and its detections as far as they have been converted.
struct DetectionsInput {
  const std::filesystem::path& path;
  const Camera& camera;
  DetectionTable table;
  CameraDetections result;
  int32_t first_frame_number = 1;
  std::vector<bool> is_person_class;  // Indexed as `table.classes`.

  bool IsPerson(const DetectionRow& row) const {
    return row.class_index < 0 || is_person_class[row.class_index];
  }
  auto GetPersonRows() {
    return table.rows | std::views::filter([this](auto& row) { return IsPerson(row); });
  }
};

// Classes that detectors often report, which distinguish a column of classes from one of notes.
bool IsCommonObjectName(std::string_view name) {
  static const std::set<std::string_view> names = {
      "car",      "truck",   "bus",        "van",          "train",       "boat",     "vehicle",
      "bicycle",  "bike",    "motorcycle", "motorbike",    "cart",        "forklift", "dog",
      "cat",      "bird",    "horse",      "ball",         "sports ball", "chair",    "bench",
      "backpack", "handbag", "suitcase",   "traffic light"};
  return names.contains(name);
}

std::string JoinClasses(const std::set<std::string>& classes) {
  const std::vector listed(std::from_range, classes | std::views::take(kMaxListedClasses));
  return absl::StrJoin(listed, ", ") + (listed.size() < classes.size() ? " and others" : "");
}

// Whether a frame has two rows of one class, which rules out a column of ids or row indices.
bool RepeatsClassInAFrame(const DetectionsInput& input) {
  std::set<std::pair<int32_t, int32_t>> seen;
  return std::ranges::any_of(input.table.rows, [&](const DetectionRow& row) {
    return row.class_index >= 0 && !seen.emplace(row.frame_number, row.class_index).second;
  });
}

// A column that has a person's class name in one file is the class column of all files.
absl::Status ReadInferredClassColumn(std::span<DetectionsInput> inputs) {
  const auto found = std::ranges::find_if(
      inputs, [](auto& input) { return !input.table.inferred_class_column.empty(); });
  if (found == inputs.end()) return absl::OkStatus();
  const std::string column = found->table.inferred_class_column;
  for (DetectionsInput& input : inputs) {
    ASSIGN_OR_RETURN(input.table, ReadDetectionTable(input.path, input.camera, column));
  }
  return absl::OkStatus();
}

// A person is class 0 among COCO's 80 classes. Among its 91, and in MOTChallenge's labels, it is
// class 1 and no object has class 0.
absl::Status SelectPersonClasses(std::span<DetectionsInput> inputs) {
  std::set<std::string> all_classes;
  for (const DetectionsInput& input : inputs) all_classes.insert_range(input.table.classes);
  const std::string person_number = all_classes.contains("0") ? "0" : "1";
  const auto is_person = [&](const std::string& name) {
    return name == person_number || IsPersonName(name);
  };
  const bool has_person_class = std::ranges::any_of(all_classes, is_person);
  // An unnamed column with one value in each file may be a camera's number.
  const bool has_mixed_file =
      std::ranges::any_of(inputs, [](auto& input) { return input.table.classes.size() > 1; });
  const bool repeats_class = std::ranges::any_of(inputs, RepeatsClassInAFrame);
  const bool may_have_world_points =
      std::ranges::any_of(inputs, [](auto& input) { return input.table.may_have_world_points; });
  const bool unnamed_column_is_class =
      std::ranges::any_of(all_classes, IsPersonName) ||
      std::ranges::any_of(all_classes, IsCommonObjectName) ||
      (has_person_class && has_mixed_file && repeats_class && !may_have_world_points);
  bool has_people = false;
  for (DetectionsInput& input : inputs) {
    const DetectionTable& table = input.table;
    const bool is_class_column = table.has_class_header ? !table.may_have_id_labels || repeats_class
                                                        : unnamed_column_is_class;
    if (!is_class_column &&
        (table.has_class_names || (has_person_class && table.classes.size() > 1))) {
      input.result.warnings.emplace_back(
          table.has_class_header
              ? "the column 'label' is read as an id; if it is a class, name it 'class'"
              : "column 8 is ignored; if it is a class, add a header that names it 'class'");
    }
    if (is_class_column && table.has_class_header && all_classes == std::set<std::string>{"1"}) {
      input.result.warnings.emplace_back(
          "the only class is 1, which is read as a person; among COCO's 80 classes it is a "
          "bicycle");
    }
    std::set<std::string> other_classes;
    for (const std::string& name : input.table.classes) {
      input.is_person_class.push_back(!is_class_column || is_person(name));
      if (!input.is_person_class.back()) other_classes.insert(name);
    }
    const auto person_count = std::ranges::distance(input.GetPersonRows());
    has_people |= person_count > 0;
    if (other_classes.empty()) continue;
    input.result.warnings.push_back(absl::StrCat(
        std::ssize(input.table.rows) - person_count, " rows whose class",
        input.table.has_class_header ? "" : " (column 8)", " is ", JoinClasses(other_classes),
        " are ignored",
        all_classes.contains(person_number) ? "; a person is class " + person_number : ""));
  }
  if (has_people || all_classes.empty()) return absl::OkStatus();
  return InvalidArgument(inputs.front().path.string(), ": no camera's file has a person; the ",
                         "classes are ", JoinClasses(all_classes),
                         ", and a person is 'person', 0 or 1; if every row is a person, remove ",
                         "the class column");
}

// Files count from 0 if any has a frame 0, except one that has exactly their range plus 1.
void InferFirstFrameNumbers(std::span<DetectionsInput> inputs) {
  const auto get_range = [](const DetectionsInput& input) {
    if (input.table.rows.empty()) return std::pair(-1, -1);
    const auto [first, last] =
        std::ranges::minmax(input.table.rows | std::views::transform(&DetectionRow::frame_number));
    return std::pair(first, last);
  };
  std::set<int32_t> zero_based_ends;
  for (const DetectionsInput& input : inputs) {
    if (const auto [first, last] = get_range(input); first == 0) zero_based_ends.insert(last);
  }
  if (zero_based_ends.empty()) return;
  for (DetectionsInput& input : inputs) {
    if (zero_based_ends.size() == 1 &&
        get_range(input) == std::pair(1, *zero_based_ends.begin() + 1)) {
      input.result.warnings.emplace_back(
          "its frames are read as counting from 1, and other cameras' from 0");
    } else {
      input.first_frame_number = 0;
      if (get_range(input).first != 1) continue;
      input.result.warnings.emplace_back(
          "it starts at frame 1 and another camera's file at frame 0; assuming that all count "
          "from 0, so if this file counts from 1, subtract 1 from its frame numbers");
    }
  }
}

absl::Status ConvertScores(DetectionsInput& input) {
  if (const auto& columns = input.table.possible_score_columns; !columns.empty()) {
    input.result.warnings.push_back(absl::StrCat(
        "the header has no score, and these columns are ignored: ", absl::StrJoin(columns, ", "),
        "; if one is the score, name it 'score'"));
  }
  std::vector<double> scores;
  for (const DetectionRow& row : input.table.rows) {
    if (row.score != -1) scores.push_back(row.score);
  }
  std::ranges::sort(scores);
  const double min = scores.empty() ? 0 : scores.front(), max = scores.empty() ? 0 : scores.back();
  const auto count_between = [&](double low, double high) {
    return std::ranges::count_if(scores, [&](double s) { return s > low && s < high; });
  };
  std::function<double(double)> to_probability = std::identity();
  std::string_view scale_name;
  if (min >= 0 && max > kMaxLogit && count_between(1, kMaxLogit) == 0 &&
      2 * count_between(0, 1) >= std::ssize(scores)) {
    const DetectionRow& row = *std::ranges::find(input.table.rows, max, &DetectionRow::score);
    return InvalidArgument("line ", row.line_number, ": it has the score ", max,
                           ", and most rows have one from 0 to 1; use one scale in a file");
  }
  const bool has_probabilities =
      max > 0 && min >= -kProbabilityTolerance && max <= 1 + kProbabilityTolerance;
  if (has_probabilities) {
    to_probability = [](double score) { return std::clamp(score, 0.0, 1.0); };
  } else if (min >= 0 && max > kMaxLogit && max <= 100) {
    scale_name = "percentages";
    to_probability = [](double score) { return score / 100; };
  } else if (min < 0 && max <= 0) {
    scale_name = "log-probabilities";
    to_probability = [](double score) { return std::exp(score); };
  } else if (min < 0 || max > 1) {
    scale_name = "logits";
    const double gain = kMedianLogit / std::max(kMedianLogit, scores[scores.size() / 2]);
    to_probability = [gain](double score) { return 1 / (1 + std::exp(-gain * score)); };
  }
  for (DetectionRow& row : input.table.rows) {
    // Among negative scores, -1 is a value like any other.
    const bool is_missing = row.score == -1 && (min >= 0 || has_probabilities);
    row.score = is_missing ? Detection::kDefaultScore : to_probability(row.score);
  }
  if (scale_name.empty()) return absl::OkStatus();
  input.result.warnings.push_back(
      absl::StrCat("its scores are from ", min, " to ", max, ", and are read as ", scale_name));
  return absl::OkStatus();
}

Box ReadSizeAsCorner(const Box& box) { return {box.top_left, box.size - box.top_left}; }

// Returns how many of three properties of a person's box hold, as a fraction.
double RatePersonBox(const Box& box, const Camera& camera) {
  const auto person = EstimatePerson(*camera.calibration, box);
  return std::ranges::count(
             std::array{ComputeOverlapRatio(box, camera.Bounds()) > 0.9,
                        box.size.x() < 0.75 * box.size.y(),
                        person && std::abs(person->height_m - kNominalHeightM) < 0.5},
             true) /
         3.0;
}

// Returns the mean gain in RatePersonBox from reading `width,height` as `x2,y2`, or nullopt if a
// row rules that out.
std::optional<double> RateCornerReading(DetectionsInput& input) {
  const std::vector<DetectionRow>& rows = input.table.rows;
  const auto is_ordered = [](auto& row) { return ReadSizeAsCorner(row.box).size.minCoeff() >= 0; };
  if (!input.table.has_size_columns || !input.camera.calibration ||
      !std::ranges::all_of(rows, is_ordered)) {
    return std::nullopt;
  }
  double gain = 0, count = 0;
  for (const DetectionRow& row :
       input.GetPersonRows() | std::views::stride(rows.size() / kMaxSampledRows + 1)) {
    gain += RatePersonBox(ReadSizeAsCorner(row.box), input.camera) -
            RatePersonBox(row.box, input.camera);
    ++count;
  }
  return gain / std::max(count, 1.0);
}

// Boxes near the top-left corner fit both readings, so the files decide together if they all could
// have corners. Otherwise a file needs strong evidence of its own.
void ConvertCornerBoxes(std::span<DetectionsInput> inputs) {
  constexpr double kMinCommonGain = 0.2;
  constexpr double kMinIndividualGain = 0.45;
  std::vector<std::optional<double>> gains;
  for (DetectionsInput& input : inputs) gains.push_back(RateCornerReading(input));
  const bool all_have_corners =
      std::ranges::min(gains).has_value() && std::ranges::max(gains) > kMinCommonGain;
  for (auto [input, gain] : std::views::zip(inputs, gains)) {
    if (input.table.rows.empty() || !(all_have_corners || gain > kMinIndividualGain)) continue;
    for (DetectionRow& row : input.table.rows) row.box = ReadSizeAsCorner(row.box);
    input.result.warnings.emplace_back(
        "its boxes are read as corners, x1,y1,x2,y2, since they are implausible as "
        "left,top,width,height");
  }
}

absl::Status GroupRowsByFrame(DetectionsInput& input) {
  for (const DetectionRow& row : input.table.rows) {
    auto& detections = input.result.frames[row.frame_number - input.first_frame_number];
    if (!input.IsPerson(row)) continue;
    const absl::Status status = ValidateDetection(detections.emplace_back(row.box, row.score));
    if (!status.ok()) return AnnotateStatus(absl::StrCat("line ", row.line_number), status);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<CameraDetections>> ReadDetections(
    std::span<const std::filesystem::path> files, std::span<const Camera> cameras) {
  std::vector<CameraDetections> results;
  if (files.empty()) return results;
  std::vector<DetectionsInput> inputs;
  for (const auto& [file, camera] : std::views::zip(files, cameras)) {
    ASSIGN_OR_RETURN(DetectionTable table, ReadDetectionTable(file, camera));
    inputs.push_back({file, camera, std::move(table)});
  }
  RETURN_IF_ERROR(ReadInferredClassColumn(inputs));
  RETURN_IF_ERROR(SelectPersonClasses(inputs));
  InferFirstFrameNumbers(inputs);
  ConvertCornerBoxes(inputs);
  for (DetectionsInput& input : inputs) {
    RETURN_IF_ERROR(AnnotateStatus(input.path.string(), ConvertScores(input)));
    RETURN_IF_ERROR(AnnotateStatus(input.path.string(), GroupRowsByFrame(input)));
    input.table = {};
    results.push_back(std::move(input.result));
  }
  return results;
}

}  // namespace epipole
