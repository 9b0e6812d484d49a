#include "core/model_registry/weight_cache.h"

#include <curl/curl.h>
#include <sys/file.h>

#include <cstdio>
#include <memory>

#include "absl/strings/strip.h"
#include "core/base/sha256.h"
#include "core/base/trust_store.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

struct FileCloser {
  void operator()(FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<FILE, FileCloser>;

std::optional<std::string> GetEnv(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

absl::Status Download(const WeightCache& cache, const HubFile& file, const fs::path& path,
                      std::function<void(int64_t)> on_progress) {
  const File out(std::fopen(path.c_str(), "wb"));
  if (!out) return absl::ErrnoToStatus(errno, path.string());
  const std::string url = absl::StrCat(absl::StripSuffix(cache.endpoint, "/"), "/", file.repository,
                                       "/resolve/", file.revision, "/", file.name);
  const curl_xferinfo_callback report_progress = [](void* callback, curl_off_t, curl_off_t bytes,
                                                    curl_off_t, curl_off_t) {
    (*static_cast<std::function<void(int64_t)>*>(callback))(bytes);
    return 0;
  };
  char error[CURL_ERROR_SIZE] = "";
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_CONNECTTIMEOUT, 30L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_TIME, 300L);
  curl_easy_setopt(curl.get(), CURLOPT_MAXFILESIZE_LARGE, curl_off_t{file.bytes});
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, out.get());
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, error);
  curl_easy_setopt(curl.get(), CURLOPT_NOPROGRESS, on_progress ? 0L : 1L);
  curl_easy_setopt(curl.get(), CURLOPT_XFERINFOFUNCTION, report_progress);
  curl_easy_setopt(curl.get(), CURLOPT_XFERINFODATA, &on_progress);
  if (cache.certificate_file) {
    curl_easy_setopt(curl.get(), CURLOPT_CAINFO, cache.certificate_file->c_str());
  }
  if (curl_easy_perform(curl.get()) != CURLE_OK) return absl::UnavailableError(error);
  if (std::fflush(out.get()) != 0) return absl::ErrnoToStatus(errno, path.string());
  if (ComputeFileSha256(path) != file.sha256) return absl::DataLossError("wrong SHA-256");
  return absl::OkStatus();
}

}  // namespace

WeightCache WeightCache::FromEnvironment() {
  const fs::path user_cache =
      GetEnv("XDG_CACHE_HOME").value_or(GetEnv("HOME").value_or(".") + "/.cache");
  WeightCache cache{
      .directory = fs::path(GetEnv("EPIPOLE_CACHE").value_or(user_cache / "epipole")) / "models",
      .local_directory = GetEnv("EPIPOLE_MODEL_DIR"),
      .certificate_file = FindTrustStoreFile()};
  std::error_code error;
  cache.installed_directory =
      fs::read_symlink("/proc/self/exe", error).parent_path().parent_path() /
      "share/epipole/models";
  cache.endpoint = GetEnv("HF_ENDPOINT").value_or(cache.endpoint);
  return cache;
}

fs::path WeightCache::GetPath(const HubFile& file) const {
  if (!local_directory) {
    const fs::path name = fs::path(file.repository) / file.sha256.substr(0, 12) / file.name;
    std::error_code error;
    const bool installed = installed_directory && fs::exists(*installed_directory / name, error);
    return (installed ? *installed_directory : directory) / name;
  }
  const fs::path nested = *local_directory / file.repository / file.name;
  return fs::exists(nested) ? nested : *local_directory / file.name;
}

absl::StatusOr<fs::path> WeightCache::Fetch(const HubFile& file,
                                            const std::function<void(int64_t)>& on_progress) const {
  fs::path path = GetPath(file);
  if (ComputeFileSha256(path) == file.sha256) return path;
  if (local_directory) {
    return InvalidArgument(path.string(), fs::exists(path) ? ": wrong SHA-256" : ": no such file",
                           "; copy ", file.name, " of ", file.repository, " there");
  }

  // One process downloads while the others wait. The file is renamed only after verification.
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  const File lock(std::fopen(absl::StrCat(path.string(), ".lock").c_str(), "w"));
  if (!lock || flock(fileno(lock.get()), LOCK_EX) != 0) {
    return absl::UnavailableError(absl::StrCat("cannot write to ", path.parent_path().string(),
                                               "; set EPIPOLE_CACHE to a writable directory"));
  }
  if (ComputeFileSha256(path) == file.sha256) return path;
  const fs::path partial = absl::StrCat(path.string(), ".part");
  if (const absl::Status status = Download(*this, file, partial, on_progress); !status.ok()) {
    fs::remove(partial, error);
    return absl::UnavailableError(absl::StrCat("cannot download ", file.name, " of ",
                                               file.repository, ": ", status.message(),
                                               "; try again, set HF_ENDPOINT to a mirror, or "
                                               "EPIPOLE_MODEL_DIR to a directory that has it"));
  }
  fs::rename(partial, path, error);
  if (error) return absl::UnavailableError(absl::StrCat(path.string(), ": ", error.message()));
  return path;
}

}  // namespace epipole
