#include "core/media/video/certificate_verifier.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <memory>
#include <mutex>
#include <vector>

#include "core/base/files.h"
#include "core/base/trust_store.h"

namespace epipole::live {
namespace {

template <auto Free>
struct OpenSslDeleter {
  void operator()(auto* object) const { Free(object); }
};
template <typename Object, auto Free>
using OpenSslPtr = std::unique_ptr<Object, OpenSslDeleter<Free>>;

thread_local CertificateVerifier* thread_verifier = nullptr;

std::vector<OpenSslPtr<X509, X509_free>> ParseCertificates(const std::string& pem) {
  const OpenSslPtr<BIO, BIO_free> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  std::vector<OpenSslPtr<X509, X509_free>> certificates;
  while (X509* certificate = PEM_read_bio_X509(input.get(), nullptr, nullptr, nullptr))
    certificates.emplace_back(certificate);
  ERR_clear_error();  // The end of the input is reported as an error.
  return certificates;
}

}  // namespace

absl::StatusOr<std::string> ReadCertificateFile(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const std::string pem,
                   AnnotateStatus(file.string(), ReadFile(file, /*max_mib=*/4)));
  if (!ParseCertificates(pem).empty()) return pem + '\n';
  return InvalidArgument(file.string(), ": it holds no PEM certificate; convert a binary one with ",
                         "`openssl x509 -in FILE -out FILE.pem`");
}

CertificateVerifier::CertificateVerifier(std::string host, std::string trusted_pem)
    : host_(std::move(host)), trusted_pem_(std::move(trusted_pem)) {
  static constexpr auto kVerify = [](X509_STORE_CTX* handshake, void* /*argument*/) -> int {
    if (thread_verifier == nullptr) return 0;
    const int result = thread_verifier->VerifyChain(handshake);
    ERR_clear_error();
    X509_STORE_CTX_set_error(handshake, result);
    if (result != X509_V_OK) thread_verifier->failure_ = X509_verify_cert_error_string(result);
    return result == X509_V_OK ? 1 : 0;
  };
  static constexpr auto kAttach = [](void* context, void* /*value*/, CRYPTO_EX_DATA* /*data*/,
                                     int /*index*/, long /*argl*/, void* /*argp*/) {
    if (thread_verifier == nullptr) return;
    SSL_CTX_set_verify(static_cast<SSL_CTX*>(context), SSL_VERIFY_PEER, nullptr);
    SSL_CTX_set_cert_verify_callback(static_cast<SSL_CTX*>(context), kVerify, nullptr);
  };
  static std::once_flag once;
  std::call_once(once, [] { SSL_CTX_get_ex_new_index(0, nullptr, kAttach, nullptr, nullptr); });
  thread_verifier = this;
}

CertificateVerifier::~CertificateVerifier() { thread_verifier = nullptr; }

int CertificateVerifier::VerifyChain(X509_STORE_CTX* handshake) const {
  X509* peer = X509_STORE_CTX_get0_cert(handshake);
  const OpenSslPtr<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  for (const auto& certificate : ParseCertificates(trusted_pem_)) {
    if (X509_cmp(certificate.get(), peer) == 0) return X509_V_OK;
    X509_STORE_add_cert(store.get(), certificate.get());
  }
  X509_STORE_load_file(store.get(), FindTrustStoreFile().c_str());

  const OpenSslPtr<X509_STORE_CTX, X509_STORE_CTX_free> context(X509_STORE_CTX_new());
  if (X509_STORE_CTX_init(context.get(), store.get(), peer,
                          X509_STORE_CTX_get0_untrusted(handshake)) != 1) {
    return X509_V_ERR_UNSPECIFIED;
  }
  // The handshake's parameters have the purpose and, unless it is an IP address, the host.
  X509_VERIFY_PARAM* parameters = X509_STORE_CTX_get0_param(context.get());
  if (X509_VERIFY_PARAM_set1(parameters, X509_STORE_CTX_get0_param(handshake)) != 1)
    return X509_V_ERR_UNSPECIFIED;
  X509_VERIFY_PARAM_set_flags(parameters, X509_V_FLAG_PARTIAL_CHAIN);
  if (X509_VERIFY_PARAM_get0_host(parameters, 0) == nullptr &&
      X509_VERIFY_PARAM_set1_ip_asc(parameters, host_.c_str()) != 1) {
    return X509_V_ERR_IP_ADDRESS_MISMATCH;
  }
  if (X509_verify_cert(context.get()) == 1) return X509_V_OK;
  const int error = X509_STORE_CTX_get_error(context.get());
  return error == X509_V_OK ? X509_V_ERR_UNSPECIFIED : error;
}

}  // namespace epipole::live
