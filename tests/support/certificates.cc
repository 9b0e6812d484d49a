#include "tests/support/certificates.h"

#include <stdexcept>

#include "tests/support/process.h"

namespace epipole {
namespace {

void MakeCertificate(const std::string& stem, const std::string& name,
                     const std::vector<std::string>& flags) {
  std::vector<std::string> arguments = {"openssl",
                                        "req",
                                        "-x509",
                                        "-newkey",
                                        "ec",
                                        "-pkeyopt",
                                        "ec_paramgen_curve:P-256",
                                        "-nodes",
                                        "-days",
                                        "2",
                                        "-subj",
                                        "/CN=" + name,
                                        "-keyout",
                                        stem + ".key",
                                        "-out",
                                        stem + ".crt"};
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  Process openssl(arguments);
  if (openssl.Wait() != 0) throw std::runtime_error(openssl.err());
}

}  // namespace

CertificateAuthority::CertificateAuthority() {
  MakeCertificate(directory_ / "ca", "Test authority", {});
}

CertificateAuthority::Identity CertificateAuthority::IssueCertificate(const std::string& name,
                                                                      const std::string& ip) const {
  const std::string stem = directory_ / name;
  MakeCertificate(
      stem, name,
      {"-CA", cert_file(), "-CAkey", directory_ / "ca.key", "-addext", "basicConstraints=CA:FALSE",
       "-addext", "subjectAltName=DNS:" + name + (ip.empty() ? "" : ",IP:" + ip)});
  return {stem + ".crt", stem + ".key"};
}

}  // namespace epipole
