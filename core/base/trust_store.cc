#include "core/base/trust_store.h"

#include <cstdlib>
#include <filesystem>

namespace epipole {

std::string FindTrustStoreFile() {
  namespace fs = std::filesystem;
  const char* configured_file = std::getenv("SSL_CERT_FILE");
  if (configured_file != nullptr && *configured_file != '\0') return configured_file;
  std::error_code error;
  const fs::path prefix = fs::read_symlink("/proc/self/exe", error).parent_path().parent_path();
  const fs::path candidates[] = {"/etc/ssl/certs/ca-certificates.crt",  // Debian, Arch, Alpine.
                                 "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Red Hat.
                                 "/etc/ssl/ca-bundle.pem",                             // SUSE.
                                 "/" / prefix / "share/epipole/cacert.pem"};
  for (const fs::path& file : candidates) {
    if (fs::is_regular_file(file, error)) return file;
  }
  return "";
}

}  // namespace epipole
