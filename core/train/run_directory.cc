#include "core/train/run_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/base/files.h"
#include "core/parsing/json_object.h"

namespace epipole::train {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSettingsFile = "settings.json";
constexpr int kFormatVersion = 1;

absl::StatusOr<RunDirectory::Settings> ReadSettings(const fs::path& file) try {
  ASSIGN_OR_RETURN(const nlohmann::json json, AnnotateStatus(file.string(), ReadJsonFile(file)));
  if (json.at("format_version") != kFormatVersion)
    return InvalidArgument(file.string(),
                           ": has a later format_version; upgrade Epipole to resume");
  return json.at("settings").get<RunDirectory::Settings>();
} catch (const nlohmann::json::exception&) {
  return InvalidArgument(file.string(), " is corrupt; delete its directory to start again");
}

// Names may be any bytes, and JSON's must be UTF-8.
std::string DumpJson(const nlohmann::json& value) {
  return value.dump(1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunDirectory>> RunDirectory::Open(
    const fs::path& output, const Settings& settings,
    const std::set<std::string>& mutable_settings) {
  const fs::path path = output.string() + ".run";
  std::error_code ignored;
  fs::create_directory(path, ignored);
  const int lock = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock < 0) return InvalidArgument("cannot create the directory ", path.string());
  if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(lock);
    return InvalidArgument("another process is training ", output.string());
  }
  std::unique_ptr<RunDirectory> directory(new RunDirectory(path, lock));
  if (directory->HasProgress()) {
    ASSIGN_OR_RETURN(directory->settings_, ReadSettings(path / kSettingsFile));
    for (const std::string& name : mutable_settings) directory->settings_.erase(name);
  }
  RETURN_IF_ERROR(directory->RecordSettings(settings));
  return directory;
}

RunDirectory::~RunDirectory() {
  std::error_code ignored;
  if (!HasProgress()) {
    fs::remove(path_ / kSettingsFile, ignored);
    fs::remove(path_, ignored);
  }
  close(lock_);
}

absl::Status RunDirectory::RecordSettings(const Settings& settings) {
  for (const auto& [name, value] : settings) {
    const std::string& recorded = settings_.emplace(name, value).first->second;
    if (DumpJson(recorded) == DumpJson(value)) continue;
    return InvalidArgument(
        path_.string(), " holds a run whose ", name, " is '", recorded, "', not '", value,
        "'; use the same value, another --output or, for optimiser settings, --allow-changes");
  }
  return WriteFileAtomically(path_ / kSettingsFile, DumpJson({{"format_version", kFormatVersion},
                                                              {"settings", settings_}}));
}

fs::path RunDirectory::GetTrackPointsPath(size_t scene) const {
  return path_ / absl::StrCat("sightings-", scene, ".json");
}

bool RunDirectory::HasProgress() const {
  std::error_code ignored;
  return fs::exists(GetCheckpointPath(), ignored) || fs::exists(GetTrackPointsPath(0), ignored);
}

void RunDirectory::DeleteProgress() {
  fs::remove(GetCheckpointPath());
  for (size_t scene = 0; fs::remove(GetTrackPointsPath(scene));) ++scene;
}

}  // namespace epipole::train
