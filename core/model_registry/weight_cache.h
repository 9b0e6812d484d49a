#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "core/base/status.h"

namespace epipole {

// One file of the Hugging Face hub, pinned by its SHA-256.
struct HubFile {
  std::string repository;
  std::string revision;
  std::string name;
  std::string sha256;
  int64_t bytes;
};

struct WeightCache {
  // From EPIPOLE_CACHE, XDG_CACHE_HOME, HF_ENDPOINT, EPIPOLE_MODEL_DIR and SSL_CERT_FILE.
  static WeightCache FromEnvironment();

  // Returns the local path of `file`, whether or not it exists.
  std::filesystem::path GetPath(const HubFile& file) const;
  // Returns the path of a copy with the expected SHA-256, and downloads one if the cache has none.
  absl::StatusOr<std::filesystem::path> Fetch(
      const HubFile& file, const std::function<void(int64_t bytes)>& on_progress = {}) const;

  std::filesystem::path directory;
  std::string endpoint = "https://huggingface.co";
  // If set, files are read only from this directory, as NAME or REPOSITORY/NAME.
  std::optional<std::filesystem::path> local_directory;
  std::optional<std::string> certificate_file;
  // Weights installed with the program, in the same layout as `directory`. They take precedence.
  std::optional<std::filesystem::path> installed_directory;
};

}  // namespace epipole
