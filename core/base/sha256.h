#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace epipole {

// Returns the digest in hexadecimal.
std::string ComputeSha256(std::string_view bytes);
// Hashes a file, or all files below a directory in path order. An unreadable file counts as empty.
std::string ComputeFileSha256(const std::filesystem::path& path);

}  // namespace epipole
