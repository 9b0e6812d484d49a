#include "core/media/detections/detection_table.h"

#include <algorithm>
#include <array>
#include <regex>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/limits.h"
#include "core/parsing/csv_reader.h"

namespace epipole {
namespace {

constexpr double kMaxDetectionFrame = 2e7;
constexpr int kMaxPreambleLines = 10;
constexpr size_t kMaxDetectionColumns = 64;
constexpr size_t kMaxNameBytes = 64;
constexpr size_t kMaxClassCount = 2000;
constexpr double kMaxCocoClass = 90;
constexpr size_t kScoreColumn = 6;
constexpr size_t kClassColumn = 7;
constexpr std::string_view kDefaultColumns = "frame,id,left,top,width,height,score";

using TextFields = std::vector<std::string>;

enum class BoxEncoding { kTopLeftAndSize, kCorners, kCentreAndSize };

// Column indices. The default is MOTChallenge's layout.
struct DetectionColumns {
  size_t frame = 0;
  std::array<size_t, 4> box = {2, 3, 4, 5};
  BoxEncoding encoding = BoxEncoding::kTopLeftAndSize;
  std::optional<size_t> score = kScoreColumn;
  std::vector<size_t> classes;  // Names precede numbers.
  bool is_eighth_column_unnamed = true;
  bool has_named_score = false;
  bool may_have_id_labels = false;
  std::map<size_t, std::string> unrecognised;  // Normalised names, by column index.
};

// Returns nullopt if `fields` is a title rather than a header.
absl::StatusOr<std::optional<DetectionColumns>> ParseDetectionHeader(
    const TextFields& fields, char separator, std::string_view class_column) {
  using Pattern = std::regex;
  static const Pattern ignored("[^a-z0-9]|bbox|box|bb|px");
  static const Pattern frame("f|fr|fn|(frame|image)(id|idx|index|no|num|number)?");
  static const Pattern frame_fallback(".*(frame|image).*");
  static const Pattern left("left|(tl|topleft)x|(tl|topleft)?x(min|0|1)");
  static const Pattern top("top|(tl|topleft)y|(tl|topleft)?y(min|0|1)");
  static const Pattern width("b?w|width"), height("b?h|height");
  static const Pattern right("right|x(max|2)|(br|bottomright)x");
  static const Pattern bottom("bottom|y(max|2)|(br|bottomright)y");
  // These names have other meanings too, so they apply only in the absence of those above.
  static const Pattern left_fallback("l"), top_fallback("t"), bare_x("x"), bare_y("y");
  static const Pattern right_fallback("r|x1"), bottom_fallback("b|y1");
  static const Pattern centre_x("(c|cent(er|re))x|x(c|cent(er|re))");
  static const Pattern centre_y("(c|cent(er|re))y|y(c|cent(er|re))");
  static const Pattern score(".*(score|conf|prob).*");
  static const Pattern class_name("(class|cls|category|label)(name|label)");
  static const Pattern class_id("(obj|object)?(class|cls|category|label)(id|idx|index)?");
  static const Pattern name("name");
  static const Pattern id("(track(er)?|obj|object|target|person)?id");

  TextFields names;
  for (const std::string& field : fields) {
    names.push_back(
        std::regex_replace(absl::AsciiStrToLower(field.substr(0, kMaxNameBytes)), ignored, ""));
  }
  std::vector<bool> is_claimed(names.size());
  // Returns the first unclaimed column that matches the earliest possible pattern.
  const auto claim = [&](const auto&... patterns) -> std::optional<size_t> {
    for (const Pattern* pattern : {&patterns...}) {
      for (size_t column = 0; column < names.size(); ++column) {
        if (is_claimed[column] || !std::regex_match(names[column], *pattern)) continue;
        is_claimed[column] = true;
        return column;
      }
    }
    return std::nullopt;
  };

  DetectionColumns columns{.encoding = BoxEncoding::kCorners};
  const auto frame_column = claim(frame, frame_fallback);
  const std::array size = {claim(width), claim(height)};
  const std::array centre = {claim(centre_x), claim(centre_y)};
  // Corners take precedence, because a width and height beside them may be the image's.
  std::array box = {claim(left), claim(top), claim(right), claim(bottom)};
  const bool uses_centre = size[0] && centre[0] && !box[0];
  if (!uses_centre) {
    if (!box[0]) box[0] = claim(left_fallback, bare_x);
    // Beside `x`, a column `t` is more likely a time.
    const bool uses_initials = box[0] && names[*box[0]] == "l";
    if (!box[1]) box[1] = uses_initials ? claim(top_fallback, bare_y) : claim(bare_y, top_fallback);
  }
  if (uses_centre) {
    columns.encoding = BoxEncoding::kCentreAndSize;
    box = {centre[0], centre[1], size[0], size[1]};
  } else if (size[0] && !box[2]) {
    columns.encoding = BoxEncoding::kTopLeftAndSize;
    box = {box[0], box[1], size[0], size[1]};
  } else if (!box[2]) {
    box = {box[0], box[1], claim(right_fallback), claim(bottom_fallback)};
  }
  columns.score = claim(score);
  if (!frame_column || std::ranges::contains(box, std::optional<size_t>())) {
    const bool is_table = fields.size() >= 6 && separator != ' ';
    if (!is_table && std::ranges::count(is_claimed, true) < 4) return std::nullopt;
    return InvalidArgument("the header names other columns than ", kDefaultColumns,
                           "; it needs frame, and either left,top,width,height or corners ",
                           "x1,y1,x2,y2 or cx,cy,width,height");
  }
  columns.frame = *frame_column;
  for (size_t i = 0; i < box.size(); ++i) columns.box[i] = *box[i];
  columns.has_named_score = columns.score.has_value();
  if (!columns.score && names.size() == kScoreColumn) columns.score = kScoreColumn;
  for (const Pattern* pattern : {&class_name, &class_id, &class_id}) {
    if (const auto column = claim(*pattern)) columns.classes.push_back(*column);
  }
  if (const auto column = columns.classes.empty() ? std::nullopt : claim(name))
    columns.classes.push_back(*column);
  const bool has_id = claim(id).has_value();
  columns.may_have_id_labels =
      !has_id && columns.classes.size() == 1 && names[columns.classes.front()] == "label";
  for (size_t column = 0; column < names.size(); ++column) {
    if (is_claimed[column] || names[column].empty()) continue;
    if (columns.classes.empty() && names[column] == class_column) {
      columns.classes.push_back(column);
    } else {
      columns.unrecognised[column] = names[column];
    }
  }
  columns.is_eighth_column_unnamed = columns.classes.empty() && names.size() <= kClassColumn;
  return columns;
}

bool IsFraction(double value) { return value >= 0 && value <= 1; }

class DetectionTableReader {
 public:
  explicit DetectionTableReader(std::string_view class_column) : class_column_(class_column) {}

  absl::Status ReadLine(std::string_view line, int64_t line_number) {
    const bool in_preamble = table_.rows.empty();
    mentions_frame_ |= in_preamble && absl::StrContainsIgnoreCase(line, "frame");
    std::string_view text = absl::StripLeadingAsciiWhitespace(line);
    const bool is_comment = absl::ConsumePrefix(&text, "#");
    if (is_comment && (!in_preamble || line_number > kMaxPreambleLines)) return absl::OkStatus();
    if (!is_comment) text = line;
    separator_ = DetectSeparator(text);
    fields_ = SplitCsvLine(
        text,
        {.separator = separator_, .has_quoting = false, .max_field_count = kMaxDetectionColumns});
    while (!fields_.empty() && fields_.back().empty()) fields_.pop_back();
    if (fields_.empty()) return absl::OkStatus();
    const bool is_title =
        !is_comment && in_preamble && CountNumbers() < 3 && ++title_count_ <= kMaxPreambleLines;
    if (!is_title && !is_comment) return ReadRow(line_number);
    ASSIGN_OR_RETURN(auto columns, ParseDetectionHeader(fields_, separator_, class_column_));
    has_header_ |= columns.has_value();
    if (columns) columns_ = *std::move(columns);
    return absl::OkStatus();
  }

  absl::StatusOr<DetectionTable> Finish(const Camera& camera) && {
    std::vector<DetectionRow>& rows = table_.rows;
    if (rows.empty() && title_count_ > 0 && !mentions_frame_) {
      return InvalidArgument("it has no rows of ", kDefaultColumns,
                             "; leave it empty if there are no detections");
    }
    if (rows.empty()) return std::move(table_);
    table_.has_size_columns = columns_.encoding == BoxEncoding::kTopLeftAndSize;
    table_.has_class_header = !columns_.classes.empty();
    if (!table_.has_class_header && !may_have_class_column_) {
      for (DetectionRow& row : rows) row.class_index = -1;
      table_.classes.clear();
    }
    table_.has_class_names = std::ranges::any_of(
        table_.classes, [](const std::string& name) { return !ParseCsvNumber(name, ','); });
    table_.may_have_id_labels = columns_.may_have_id_labels && !table_.has_class_names;
    if (!columns_.has_named_score &&
        std::ranges::all_of(rows, [](auto& row) { return row.score == -1; })) {
      for (const auto& [column, name] : columns_.unrecognised)
        table_.possible_score_columns.push_back(name);
    }
    if (std::ranges::all_of(rows, [](auto& row) { return row.box.size.y() <= 1; }))
      RETURN_IF_ERROR(ConvertNormalisedBoxes(camera));
    if (std::ranges::all_of(rows, [](auto& row) { return row.score == 0; }))
      return InvalidArgument("every score is 0; a row is ", kDefaultColumns);
    if (!has_header_ && may_have_class_before_score_ && has_fractional_eighth_column_ &&
        std::ranges::any_of(rows, [](auto& row) { return std::abs(row.score) != 1; })) {
      return InvalidArgument("column 7 looks like a class and column 8 like a score; add a header ",
                             "such as frame,id,left,top,width,height,class,score");
    }
    return std::move(table_);
  }

 private:
  std::optional<double> FindNumber(size_t column) const {
    return column < fields_.size() ? ParseCsvNumber(fields_[column], separator_) : std::nullopt;
  }

  size_t CountNumbers() const {
    return std::ranges::count_if(
        fields_, [&](auto& field) { return ParseCsvNumber(field, separator_).has_value(); });
  }

  absl::StatusOr<double> GetNumber(size_t column, std::string_view name) const {
    if (const auto number = FindNumber(column)) return ToCoordinate(*number, name);
    return InvalidArgument(name, " is not a number",
                           has_header_ ? "" : absl::StrCat("; a row is ", kDefaultColumns));
  }

  // YOLO's rows are `class cx cy w h`, optionally followed by a score and an id.
  bool IsYoloRow() const {
    return std::ranges::all_of(std::array{1, 2, 3, 4},
                               [&](size_t column) {
                                 const double value = FindNumber(column).value_or(-1);
                                 return value > 0 && value <= 1;
                               }) &&
           FindNumber(1) < 1;
  }

  absl::StatusOr<Box> ReadBox() const {
    static constexpr std::array<std::string_view, 4> kNames[] = {{"left", "top", "width", "height"},
                                                                 {"x1", "y1", "x2", "y2"},
                                                                 {"cx", "cy", "width", "height"}};
    Eigen::Vector4d values;
    for (int i = 0; i < values.size(); ++i) {
      ASSIGN_OR_RETURN(
          values[i], GetNumber(columns_.box[i], kNames[std::to_underlying(columns_.encoding)][i]));
    }
    Box box{values.head<2>(), values.tail<2>()};
    if (columns_.encoding == BoxEncoding::kCorners) box.size -= box.top_left;
    if (columns_.encoding == BoxEncoding::kCentreAndSize) box.top_left -= box.size / 2;
    if (box.size.minCoeff() < 0) RETURN_IF_ERROR(ValidateDetection({box}));
    return box;
  }

  // Returns the row's class as a name if it has one, else as a number. Empty if it has neither.
  std::string ReadClass() const {
    std::string number_text;
    for (const size_t column : columns_.is_eighth_column_unnamed
                                   ? std::span(&kClassColumn, 1)
                                   : std::span<const size_t>(columns_.classes)) {
      if (column >= fields_.size() || fields_[column].empty()) continue;
      const auto number = FindNumber(column);
      if (!number) return absl::AsciiStrToLower(fields_[column].substr(0, kMaxNameBytes));
      if (number_text.empty() && *number >= 0) number_text = absl::StrCat(*number);
    }
    return number_text;
  }

  // Without a header, the eighth column may be a class, a score or MOTChallenge's world x.
  void ObserveEighthColumn(double score) {
    const auto value = FindNumber(kClassColumn);
    may_have_class_before_score_ &= score == std::floor(score) && value && IsFraction(*value);
    has_fractional_eighth_column_ |= value && *value != std::floor(*value);
    if (!value) return;
    const double y = FindNumber(kClassColumn + 1).value_or(0);
    const double z = FindNumber(kClassColumn + 2).value_or(0);
    const bool has_coordinates = fields_.size() >= 10 && y != -1;
    const bool has_world_point = has_coordinates && (y != std::floor(y) || z != std::floor(z));
    table_.may_have_world_points |= has_coordinates && y != 0;
    may_have_class_column_ &=
        !has_fractional_eighth_column_ && *value <= kMaxCocoClass && !has_world_point;
  }

  void InferClassColumn() {
    if (!columns_.classes.empty() || !table_.inferred_class_column.empty()) return;
    for (const auto& [column, name] : columns_.unrecognised) {
      // These characters exclude numbers, ids and file names.
      if (column >= fields_.size() ||
          fields_[column].find_first_of("0123456789./") != std::string::npos)
        continue;
      if (!IsPersonName(absl::AsciiStrToLower(fields_[column].substr(0, kMaxNameBytes)))) continue;
      table_.inferred_class_column = name;
      return;
    }
  }

  absl::StatusOr<int32_t> GetClassIndex(std::string name) {
    if (name.empty()) return -1;
    if (!class_indices_.contains(name) && class_indices_.size() == kMaxClassCount) {
      if (!columns_.classes.empty())
        return InvalidArgument("the class column has over ", kMaxClassCount, " different values");
      may_have_class_column_ = false;
      return -1;
    }
    const auto [entry, is_new] = class_indices_.try_emplace(name, class_indices_.size());
    if (is_new) table_.classes.push_back(std::move(name));
    return entry->second;
  }

  absl::Status ReadRow(int64_t line_number) {
    if (!has_header_ && IsYoloRow()) {
      return InvalidArgument(
          "it is a YOLO row, `class cx cy w h` in fractions of the image, which ",
          "has no frame number; add a frame column and the header ", "frame,class,cx,cy,w,h,score");
    }
    if (fields_.size() <= std::max(columns_.frame, std::ranges::max(columns_.box))) {
      return InvalidArgument("it has ", fields_.size(), " values; a row is ",
                             has_header_ ? "what the header names" : kDefaultColumns);
    }
    if (!FindNumber(columns_.frame)) return GetNumber(columns_.frame, "frame").status();
    const double frame = *FindNumber(columns_.frame);
    if (frame < 0 || frame > kMaxDetectionFrame || frame != std::floor(frame)) {
      return InvalidArgument("the frame is ", frame, "; frames are integers from 0 or 1 to ",
                             static_cast<int64_t>(kMaxDetectionFrame));
    }
    DetectionRow row{.score = -1,
                     .frame_number = static_cast<int32_t>(frame),
                     .line_number = static_cast<int32_t>(line_number)};
    if (++row_counts_[row.frame_number] > kMaxPeople)
      return InvalidArgument("the frame has over ", kMaxPeople, " rows");
    ASSIGN_OR_RETURN(row.box, ReadBox());
    if (const auto column = columns_.score; column && *column < fields_.size()) {
      if (!fields_[*column].empty()) {
        ASSIGN_OR_RETURN(row.score, GetNumber(*column, "score"));
      }
    }
    ObserveEighthColumn(row.score);
    InferClassColumn();
    ASSIGN_OR_RETURN(row.class_index, GetClassIndex(ReadClass()));
    table_.rows.push_back(row);
    return absl::OkStatus();
  }

  // `x,y` is a corner in MOTChallenge's rows and the centre in YOLO's, so a header must say which.
  absl::Status ConvertNormalisedBoxes(const Camera& camera) {
    const auto is_normalised = [](const DetectionRow& row) {
      return row.box.top_left.cwiseAbs().maxCoeff() <= 1 && row.box.size.maxCoeff() <= 1;
    };
    if (!std::ranges::all_of(table_.rows, is_normalised))
      return InvalidArgument("no box is over a pixel tall; a row is ", kDefaultColumns);
    if (table_.has_size_columns || camera.width == 0) {
      return InvalidArgument(
          "the boxes are normalised to fractions of the image, as in YOLO; give ",
          "pixels, or a header that names cx,cy,w,h or x1,y1,x2,y2");
    }
    for (DetectionRow& row : table_.rows) {
      row.box.top_left.array() *= camera.Bounds().size.array();
      row.box.size.array() *= camera.Bounds().size.array();
    }
    return absl::OkStatus();
  }

  std::string_view class_column_;
  DetectionTable table_;
  DetectionColumns columns_;
  TextFields fields_;  // Of the current line, as is `separator_`.
  char separator_ = ',';
  std::map<int32_t, int> row_counts_;  // By frame number.
  std::map<std::string, int32_t> class_indices_;
  int title_count_ = 0;
  bool has_header_ = false;
  bool mentions_frame_ = false;  // Distinguishes a header without rows from unrelated text.
  bool may_have_class_column_ = true;
  bool may_have_class_before_score_ = true;
  bool has_fractional_eighth_column_ = false;
};

}  // namespace

bool IsPersonName(std::string_view name) {
  static const std::set<std::string_view> words = {
      "person", "persons", "people", "pedestrian", "pedestrians", "ped",     "human",     "man",
      "woman",  "adult",   "child",  "worker",     "player",      "referee", "goalkeeper"};
  const std::vector<std::string_view> parts = absl::StrSplit(name, absl::ByAnyChar(" _-.'"));
  return std::ranges::any_of(parts, [](std::string_view part) { return words.contains(part); }) &&
         parts.front() != "non" && parts.front() != "not";
}

absl::StatusOr<DetectionTable> ReadDetectionTable(const std::filesystem::path& file,
                                                  const Camera& camera,
                                                  std::string_view class_column) {
  DetectionTableReader reader(class_column);
  RETURN_IF_ERROR(ForEachCsvLine(file, [&](std::string_view line, int64_t line_number) {
    return reader.ReadLine(line, line_number);
  }));
  return AnnotateStatus(file.string(), std::move(reader).Finish(camera));
}

}  // namespace epipole
