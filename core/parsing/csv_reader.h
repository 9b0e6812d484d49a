// Reads delimited text as users and spreadsheets save it: any line ending or common separator, a
// byte order mark, quotes, empty rows, title lines, and decimal commas where unambiguous.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base/status.h"

namespace epipole {

inline constexpr int64_t kMaxFrameNumber = 2'000'000'000;

// `line` is a row of numbers.
char DetectSeparator(std::string_view line);

struct CsvDialect {
  char separator = ',';
  // If false, quotes are removed and do not escape a separator.
  bool has_quoting = true;
  size_t max_field_count = SIZE_MAX;  // The rest of the line is not parsed.
};

// Calls `visit` with each line and its 1-based number, skipping lines of only separators and
// quotes. Errors, including those of `visit`, are prefixed with the file and line number.
absl::Status ForEachCsvLine(const std::filesystem::path& file,
                            absl::FunctionRef<absl::Status(std::string_view, int64_t)> visit);
// Strips whitespace around fields. Consecutive space separators count as one.
std::vector<std::string> SplitCsvLine(std::string_view line, const CsvDialect& dialect);
// Accepts a decimal comma unless `separator` is a comma.
std::optional<double> ParseCsvNumber(std::string_view field, char separator);

// Each fails, naming the value, if it is out of range.
absl::StatusOr<double> ToCoordinate(double value, std::string_view name);
absl::StatusOr<int64_t> ToFrameNumber(double value);

// A row of a table with a header. Errors name the column.
class CsvRow {
 public:
  bool Has(std::string_view column) const { return !GetField(column).empty(); }
  absl::StatusOr<std::string_view> GetId(std::string_view column) const;
  absl::StatusOr<double> GetCoordinate(std::string_view column) const;
  absl::StatusOr<int64_t> GetFrameNumber() const;
  absl::StatusOr<bool> GetBool(std::string_view column) const;

 private:
  friend class CsvReader;

  std::string_view GetField(std::string_view column) const;
  absl::StatusOr<double> GetNumber(std::string_view column) const;

  std::vector<std::pair<std::string_view, size_t>> column_indices_;
  std::vector<std::string> fields_;
  char separator_ = ',';
};

// The header must include the comma-separated `columns`, in any order and case.
absl::Status ForEachCsvRow(const std::filesystem::path& file, std::string_view columns,
                           absl::FunctionRef<absl::Status(const CsvRow&)> visit);

// Reads a table of numbers with positional columns. Values may be NaN.
absl::Status ForEachNumberRow(const std::filesystem::path& file,
                              absl::FunctionRef<absl::Status(std::span<const double>)> visit);

}  // namespace epipole
