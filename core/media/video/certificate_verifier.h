#pragma once

#include <filesystem>
#include <string>

#include "core/base/status.h"

struct x509_store_ctx_st;

namespace epipole::live {

// Returns the text of a PEM file, which must hold at least one certificate.
absl::StatusOr<std::string> ReadCertificateFile(const std::filesystem::path& file);

// While it exists, verifies the peer of every TLS connection that its thread opens.
//
// FFmpeg's `tls_verify` is not enough: in 8.1.2 it accepts any trusted certificate for an IP
// address, and is not passed on to the segments of a playlist. So this attaches itself to each
// OpenSSL context as it is created.
class CertificateVerifier {
 public:
  // A peer is accepted if its certificate is one in `trusted_pem`, whatever its names and dates,
  // or if it is valid for the host and was issued by one in `trusted_pem` or the trust store.
  // A connection to an IP address needs a certificate for `host`.
  CertificateVerifier(std::string host, std::string trusted_pem);
  CertificateVerifier(const CertificateVerifier&) = delete;
  ~CertificateVerifier();

  // Why a certificate was rejected; empty if none was.
  const std::string& failure() const { return failure_; }

 private:
  // Returns X509_V_OK or the error.
  int VerifyChain(x509_store_ctx_st* handshake) const;

  std::string host_;
  std::string trusted_pem_;
  std::string failure_;
};

}  // namespace epipole::live
