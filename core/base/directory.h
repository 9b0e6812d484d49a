// Directory listing, file name order and case-insensitive path lookup.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace epipole {

// Both sort in natural order and omit hidden entries. Empty if `directory` is not a directory.
std::vector<std::filesystem::path> ListEntries(const std::filesystem::path& directory);
std::vector<std::filesystem::path> ListSubdirectories(const std::filesystem::path& directory);

// An exact match takes precedence.
std::optional<std::filesystem::path> FindFileIgnoringCase(const std::filesystem::path& directory,
                                                          std::string_view name);
// As above, but falls back to directory/name, so that a read error names the missing file.
std::filesystem::path ResolvePathIgnoringCase(const std::filesystem::path& directory,
                                              std::string_view name);

// Ignores zero padding and the extension.
std::optional<int64_t> ParseLastNumberInName(const std::filesystem::path& file);

// These resolve ".", ".." and a trailing slash.
std::filesystem::path NormalisePath(const std::filesystem::path& path);
std::string GetFileName(const std::filesystem::path& path);
std::filesystem::path GetParentDirectory(const std::filesystem::path& path);

// Natural order: 2 before 10, ignoring zero padding and case.
bool NaturalLess(std::string_view a, std::string_view b);

}  // namespace epipole
