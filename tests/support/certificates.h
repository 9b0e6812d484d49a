#pragma once

#include <string>

#include "tests/support/files.h"

namespace epipole {

// A certificate authority, made with the openssl program.
class CertificateAuthority {
 public:
  CertificateAuthority();

  struct Identity {
    std::string cert_file, key_file;
  };
  // The certificate is valid for the DNS name `name` and, unless it is empty, for `ip`.
  Identity IssueCertificate(const std::string& name, const std::string& ip = "127.0.0.1") const;
  std::string cert_file() const { return directory_ / "ca.crt"; }

 private:
  TempDirectory directory_;
};

}  // namespace epipole
