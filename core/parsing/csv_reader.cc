#include "core/parsing/csv_reader.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/files.h"
#include "core/base/limits.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxLineBytes = 1 << 24;
constexpr int kMaxTitleLines = 10;
constexpr double kMaxCoordinate = 1e9;
constexpr size_t kMaxQuotedBytes = 40;

// The space distinguishes a comment from a spreadsheet's "#DIV/0!".
bool IsComment(std::string_view line) { return line == "#" || line.starts_with("# "); }

std::string NormaliseColumnName(std::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name),
                             {{"_", ""}, {"-", ""}, {" ", ""}, {"#", ""}});
}

}  // namespace

absl::Status ForEachCsvLine(const fs::path& file,
                            absl::FunctionRef<absl::Status(std::string_view, int64_t)> visit) {
  ASSIGN_OR_RETURN(const std::string text, AnnotateStatus(file.string(), ReadTextFile(file)));
  std::string_view rest = text;
  for (int64_t number = 1; !rest.empty(); ++number) {
    const auto end = std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; });
    const std::string_view line(rest.begin(), end);
    rest.remove_prefix(line.size());
    // Python's csv module writes "\r\r\n" to a text-mode file on Windows.
    for (const std::string_view line_ending : {"\r\r\n", "\r\n", "\r", "\n"}) {
      if (absl::ConsumePrefix(&rest, line_ending)) break;
    }
    if (line.find_first_not_of(",;|\t \"") == std::string_view::npos) continue;
    const absl::Status status = line.size() > kMaxLineBytes
                                    ? InvalidArgument("it is over ", kMaxLineBytes >> 20, " MiB")
                                    : visit(line, number);
    if (!status.ok()) return AnnotateStatus(absl::StrCat(file.string(), ": line ", number), status);
  }
  return absl::OkStatus();
}

std::vector<std::string> SplitCsvLine(std::string_view line, const CsvDialect& dialect) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == dialect.separator && !quoted) {
      if (!dialect.has_quoting) absl::StripAsciiWhitespace(&fields.back());
      if (dialect.separator == ' ' && fields.back().empty()) continue;
      if (fields.size() == dialect.max_field_count) break;
      fields.emplace_back();
    } else if (line[i] != '"' || !dialect.has_quoting) {
      fields.back() += line[i];
    } else if (quoted && line.substr(i + 1).starts_with('"')) {
      fields.back() += line[++i];
    } else {
      quoted = !quoted;
    }
  }
  for (std::string& field : fields) {
    absl::StripAsciiWhitespace(&field);
    if (!dialect.has_quoting) std::erase(field, '"');
  }
  return fields;
}

std::optional<double> ParseCsvNumber(std::string_view field, char separator) {
  double number = 0;
  const bool is_number =
      absl::SimpleAtod(field, &number) ||
      (separator != ',' && absl::SimpleAtod(absl::StrReplaceAll(field, {{",", "."}}), &number));
  return is_number ? std::optional(number) : std::nullopt;
}

class CsvReader {
 public:
  explicit CsvReader(std::string_view columns) : columns_(columns) {}

  absl::Status ReadLine(std::string_view line,
                        absl::FunctionRef<absl::Status(const CsvRow&)> visit) {
    if (column_count_ == 0) return TryParseHeader(line);
    if (IsComment(line)) return absl::OkStatus();
    std::vector<std::string>& fields = row_.fields_;
    fields = SplitCsvLine(line, {row_.separator_});
    while (fields.size() > column_count_ && fields.back().empty()) fields.pop_back();
    if (fields.size() > column_count_ || fields.size() < min_field_count_) {
      return InvalidArgument("it has ", fields.size(), " cells, and the header has ",
                             column_count_);
    }
    return visit(row_);
  }

  absl::Status CheckHeaderFound() const {
    if (column_count_ > 0) return absl::OkStatus();
    return InvalidArgument(missing_column_.empty()
                               ? "there is no header"
                               : absl::StrCat("the header has no column '", missing_column_, "'"),
                           "; it must name ", columns_);
  }

 private:
  absl::Status TryParseHeader(std::string_view line) {
    for (const char separator : {',', ';', '\t', '|', ' '}) {
      std::vector<std::string> names = SplitCsvLine(line, {separator});
      for (std::string& name : names) name = NormaliseColumnName(name);
      std::vector<std::pair<std::string_view, size_t>> column_indices;
      std::string_view missing;
      for (const std::string_view column : absl::StrSplit(columns_, ',')) {
        const auto count = std::ranges::count(names, NormaliseColumnName(column));
        if (count > 1 && separator != ' ')
          return InvalidArgument("two columns are named '", column, "'");
        if (count == 0 && missing.empty()) missing = column;
        if (count == 0) continue;
        column_indices.emplace_back(
            column, std::ranges::find(names, NormaliseColumnName(column)) - names.begin());
      }
      if (column_indices.size() > row_.column_indices_.size()) {
        row_.column_indices_ = std::move(column_indices);
        row_.separator_ = separator;
        missing_column_ = missing;
      }
      if (!missing.empty()) continue;
      column_count_ = names.size();
      for (const auto& [column, index] : row_.column_indices_)
        min_field_count_ = std::max(min_field_count_, index + 1);
      return absl::OkStatus();
    }
    return ++title_count_ > kMaxTitleLines ? CheckHeaderFound() : absl::OkStatus();
  }

  std::string_view columns_;
  CsvRow row_;
  std::string_view missing_column_;  // From the line that is most like a header.
  int title_count_ = 0;
  size_t column_count_ = 0;
  size_t min_field_count_ = 0;
};

char DetectSeparator(std::string_view line) {
  const auto has = [&](std::string_view substring) { return line.contains(substring); };
  return has(";") ? ';' : has("\t") && !has(",\t") ? '\t' : has(",") ? ',' : ' ';
}

absl::StatusOr<double> ToCoordinate(double value, std::string_view name) {
  if (std::abs(value) <= kMaxCoordinate) return value;
  return InvalidArgument(name, " is ", value, "; it must be a number within ", kMaxCoordinate,
                         " of 0");
}

absl::StatusOr<int64_t> ToFrameNumber(double value) {
  if (value >= 0 && value <= kMaxFrameNumber && value == std::floor(value)) {
    return static_cast<int64_t>(value);
  }
  return InvalidArgument("frame is ", value, "; it must be an integer from 0 to ", kMaxFrameNumber);
}

std::string_view CsvRow::GetField(std::string_view column) const {
  for (const auto& [name, index] : column_indices_) {
    if (name == column) return fields_[index];
  }
  return {};
}

absl::StatusOr<std::string_view> CsvRow::GetId(std::string_view column) const {
  std::string_view id = GetField(column);
  // Removes the apostrophe that stops a spreadsheet from evaluating the id as a formula.
  if (id.starts_with('\'') && id.find_first_of("=+-@") == 1) id.remove_prefix(1);
  RETURN_IF_ERROR(ValidateId(column, id));
  return id;
}

absl::StatusOr<double> CsvRow::GetNumber(std::string_view column) const {
  if (const auto number = ParseCsvNumber(GetField(column), separator_)) return *number;
  return InvalidArgument(column, " is '", GetField(column).substr(0, kMaxQuotedBytes),
                         "'; it must be a plain number, such as 1234.5");
}

absl::StatusOr<double> CsvRow::GetCoordinate(std::string_view column) const {
  ASSIGN_OR_RETURN(const double number, GetNumber(column));
  return ToCoordinate(number, column);
}

absl::StatusOr<int64_t> CsvRow::GetFrameNumber() const {
  ASSIGN_OR_RETURN(const double number, GetNumber("frame"));
  return ToFrameNumber(number);
}

absl::StatusOr<bool> CsvRow::GetBool(std::string_view column) const {
  if (bool flag = false; absl::SimpleAtob(GetField(column), &flag)) return flag;
  const auto number = ParseCsvNumber(GetField(column), separator_);
  if (number == 0 || number == 1) return number == 1;
  return InvalidArgument(column, " is '", GetField(column).substr(0, kMaxQuotedBytes),
                         "'; it must be 0 or 1");
}

absl::Status ForEachCsvRow(const fs::path& file, std::string_view columns,
                           absl::FunctionRef<absl::Status(const CsvRow&)> visit) {
  CsvReader reader(columns);
  RETURN_IF_ERROR(ForEachCsvLine(
      file, [&](std::string_view line, int64_t) { return reader.ReadLine(line, visit); }));
  return AnnotateStatus(file.string(), reader.CheckHeaderFound());
}

absl::Status ForEachNumberRow(const fs::path& file,
                              absl::FunctionRef<absl::Status(std::span<const double>)> visit) {
  std::vector<double> numbers;
  int titles_left = kMaxTitleLines;
  bool has_rows = false;
  RETURN_IF_ERROR(ForEachCsvLine(file, [&](std::string_view line, int64_t) -> absl::Status {
    if (IsComment(line)) return absl::OkStatus();
    const char separator = DetectSeparator(line);
    std::vector<std::string> fields = SplitCsvLine(line, {separator});
    while (!fields.empty() && fields.back().empty()) fields.pop_back();
    numbers.clear();
    const std::string* first_invalid = nullptr;
    for (const std::string& field : fields) {
      if (const auto number = ParseCsvNumber(field, separator)) {
        numbers.push_back(*number);
      } else if (first_invalid == nullptr) {
        first_invalid = &field;
      }
    }
    if (first_invalid == nullptr) {
      has_rows = true;
      return visit(numbers);
    }
    // A data row with one invalid field must not be skipped as a title.
    if (!has_rows && 2 * numbers.size() <= fields.size() && titles_left-- > 0) {
      return absl::OkStatus();
    }
    return InvalidArgument("'", first_invalid->substr(0, kMaxQuotedBytes), "' is not a number");
  }));
  if (has_rows || titles_left == kMaxTitleLines) return absl::OkStatus();
  return InvalidArgument(file.string(), ": it has text, but no rows of numbers");
}

}  // namespace epipole
