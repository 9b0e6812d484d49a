// Reads and writes entire files. Read errors omit the path; the caller adds it.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace epipole {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& file, uintmax_t max_mib = 1024);
// Strips the byte order mark. Rejects a file with null bytes, such as UTF-16.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& file,
                                         uintmax_t max_mib = 1024);
// ReadTextFile for hand-edited files: converts line endings to LF and no-break spaces to spaces.
absl::StatusOr<std::string> ReadNormalisedText(const std::filesystem::path& file,
                                               uintmax_t max_mib);

absl::Status WriteFile(const std::filesystem::path& file, std::string_view bytes);
// Atomic even on power failure.
absl::Status WriteFileAtomically(const std::filesystem::path& file, std::string_view bytes);

// Checks that `path` has one of `extensions` and is writable. Call before any work is done.
absl::Status ValidateOutputPath(const std::filesystem::path& path,
                                std::initializer_list<std::string_view> extensions);

}  // namespace epipole
