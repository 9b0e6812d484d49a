#include "core/base/sha256.h"

#include <openssl/evp.h>

#include <fstream>
#include <memory>
#include <set>
#include <vector>

#include "absl/strings/escaping.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

class Sha256Hasher {
 public:
  Sha256Hasher() { EVP_DigestInit(context_.get(), EVP_sha256()); }
  void Update(std::string_view bytes) {
    EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  }
  std::string Finish() {
    std::string digest(32, '\0');
    EVP_DigestFinal(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
    return absl::BytesToHexString(digest);
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

}  // namespace

std::string ComputeSha256(std::string_view bytes) {
  Sha256Hasher hash;
  hash.Update(bytes);
  return hash.Finish();
}

std::string ComputeFileSha256(const fs::path& path) {
  std::error_code error;
  std::set<fs::path> files(fs::recursive_directory_iterator(path, error), {});
  if (error) files = {path};
  Sha256Hasher hash;
  std::vector<char> block(1 << 18);
  for (const fs::path& file : files) {
    std::ifstream stream(file, std::ios::binary);
    while (stream.read(block.data(), std::ssize(block)).gcount() > 0) {
      hash.Update({block.data(), static_cast<size_t>(stream.gcount())});
    }
  }
  return hash.Finish();
}

}  // namespace epipole
