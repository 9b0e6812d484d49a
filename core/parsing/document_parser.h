// Parses JSON, YAML, XML and TOML into one tree type, so that readers are syntax-independent.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "core/base/status.h"

namespace epipole {

// Returns the first 2 MiB without a byte order mark, from which the format can be detected.
absl::StatusOr<std::string> ReadDocumentHead(const std::filesystem::path& file);

// Detects the syntax from the content. YAML and XML numbers remain strings.
absl::StatusOr<nlohmann::json> ReadDocument(const std::filesystem::path& file);

}  // namespace epipole
