#include "core/base/directory.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> ListDirectory(const fs::path& directory, bool only_directories) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(directory, error)) {
    if (only_directories && !entry.is_directory(error)) continue;
    if (!entry.path().filename().string().starts_with('.')) entries.push_back(entry.path());
  }
  std::ranges::sort(entries, NaturalLess,
                    [](const fs::path& entry) -> std::string_view { return entry.native(); });
  return entries;
}

// Zero-pads every number to one width, so that lexicographic order equals natural order.
std::string MakeSortKey(std::string_view name) {
  constexpr size_t kDigits = 24;
  std::string key;
  for (size_t i = 0; i < name.size(); ++i) {
    if (absl::ascii_isdigit(name[i]) && (i == 0 || !absl::ascii_isdigit(name[i - 1]))) {
      const size_t digits = std::min(name.find_first_not_of("0123456789", i), name.size()) - i;
      key.append(kDigits - std::min(digits, kDigits), '0');
    }
    key.push_back(absl::ascii_tolower(name[i]));
  }
  return key;
}

}  // namespace

std::vector<fs::path> ListEntries(const fs::path& directory) {
  return ListDirectory(directory, false);
}

std::vector<fs::path> ListSubdirectories(const fs::path& directory) {
  return ListDirectory(directory, true);
}

std::optional<fs::path> FindFileIgnoringCase(const fs::path& directory, std::string_view name) {
  std::error_code error;
  if (fs::exists(directory / name, error)) return directory / name;
  for (const auto& entry : fs::directory_iterator(directory, error)) {
    if (absl::EqualsIgnoreCase(entry.path().filename().string(), name)) return entry.path();
  }
  return std::nullopt;
}

fs::path ResolvePathIgnoringCase(const fs::path& directory, std::string_view name) {
  return FindFileIgnoringCase(directory, name).value_or(directory / name);
}

std::optional<int64_t> ParseLastNumberInName(const fs::path& file) {
  constexpr std::string_view kDigits = "0123456789";
  std::string stem = file.stem().string();
  stem.erase(stem.find_last_of(kDigits) + 1);
  int64_t number = 0;
  const bool parsed = absl::SimpleAtoi(stem.substr(stem.find_last_not_of(kDigits) + 1), &number);
  return parsed ? std::optional(number) : std::nullopt;
}

fs::path NormalisePath(const fs::path& path) {
  return (fs::absolute(path.empty() ? "." : path) / "").lexically_normal().parent_path();
}

std::string GetFileName(const fs::path& path) { return NormalisePath(path).filename().string(); }

fs::path GetParentDirectory(const fs::path& path) { return NormalisePath(path).parent_path(); }

bool NaturalLess(std::string_view a, std::string_view b) {
  return std::tuple(MakeSortKey(a), a) < std::tuple(MakeSortKey(b), b);
}

}  // namespace epipole
