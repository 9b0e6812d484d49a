#include "server/auth/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "server/rpc/write_queue.h"

namespace epipole::server {
namespace {

namespace tls = grpc::experimental;

template <auto Free>
struct OpenSslDeleter {
  void operator()(auto* object) const { Free(object); }
};
template <typename T, auto Free>
using OpenSslPtr = std::unique_ptr<T, OpenSslDeleter<Free>>;
using Certificate = OpenSslPtr<X509, X509_free>;

absl::StatusOr<std::string> ReadPemFile(std::string_view flag, const std::string& path) {
  if (path.empty()) return "";
  std::ifstream file(path, std::ios::binary);
  std::string text;
  if (!std::getline(file, text, '\0'))
    return InvalidArgument(flag, " ", path, " is empty or unreadable");
  return text;
}

OpenSslPtr<BIO, BIO_free> OpenMemoryBio(const std::string& text) {
  return OpenSslPtr<BIO, BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// Returns an empty vector if any certificate in `pem` is corrupt.
std::vector<Certificate> ParseCertificates(const std::string& pem) {
  const auto stream = OpenMemoryBio(pem);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(stream.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(next);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) certificates.clear();
  return certificates;
}

OpenSslPtr<EVP_PKEY, EVP_PKEY_free> ParsePrivateKey(const std::string& pem) {
  char no_password[] = "";
  return OpenSslPtr<EVP_PKEY, EVP_PKEY_free>(
      PEM_read_bio_PrivateKey(OpenMemoryBio(pem).get(), nullptr, nullptr, no_password));
}

absl::Time GetExpiryTime(const X509& certificate) {
  std::tm time{};
  ASN1_TIME_to_tm(X509_get0_notAfter(&certificate), &time);
  return absl::FromTM(time, absl::UTCTimeZone());
}

class AuthProcessor final : public grpc::AuthMetadataProcessor {
 public:
  explicit AuthProcessor(Authenticator& authenticator) : authenticator_(authenticator) {}

  bool IsBlocking() const override { return false; }
  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* connection,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    return ToGrpc(authenticator_.Authenticate(ExtractCredentials(metadata, connection)).status());
  }

 private:
  Authenticator& authenticator_;
};

}  // namespace

absl::Status Tls::Load() {
  if (options_.tls_cert.empty()) return absl::OkStatus();
  std::array<std::string, 3> files;
  auto& [chain, key, client_ca] = files;
  ASSIGN_OR_RETURN(chain, ReadPemFile("--tls-cert", options_.tls_cert));
  ASSIGN_OR_RETURN(key, ReadPemFile("--tls-key", options_.tls_key));
  ASSIGN_OR_RETURN(client_ca, ReadPemFile("--tls-client-ca", options_.tls_client_ca));
  const absl::MutexLock lock(mutex_);
  if (files == loaded_pems_) return absl::OkStatus();

  const absl::Cleanup clear_errors = ERR_clear_error;
  const std::vector<Certificate> certificates = ParseCertificates(chain);
  if (certificates.empty()) {
    return InvalidArgument("--tls-cert ", options_.tls_cert, " is not a PEM certificate");
  }
  const Certificate& certificate = certificates.front();
  const auto private_key = ParsePrivateKey(key);
  if (!private_key) {
    return InvalidArgument("--tls-key ", options_.tls_key, " is not a PEM key without a password");
  }
  if (X509_check_private_key(certificate.get(), private_key.get()) != 1) {
    return InvalidArgument("--tls-key ", options_.tls_key, " is not the key of ",
                           options_.tls_cert);
  }
  if (!client_ca.empty() && ParseCertificates(client_ca).empty()) {
    return InvalidArgument("--tls-client-ca ", options_.tls_client_ca, " is not a PEM certificate");
  }

  if (!provider_) provider_ = std::make_shared<tls::InMemoryCertificateProvider>();
  if (!client_ca.empty()) RETURN_IF_ERROR(provider_->UpdateRoot(client_ca));
  RETURN_IF_ERROR(provider_->UpdateIdentityKeyCertPair(
      std::vector<tls::IdentityKeyOrSignerCertPair>{{key, chain}}));
  metrics_.certificate_expiry.Set(
      static_cast<double>(absl::ToUnixSeconds(GetExpiryTime(*certificate))));
  loaded_pems_ = std::move(files);
  return absl::OkStatus();
}

std::shared_ptr<grpc::ServerCredentials> Tls::CreateServerCredentials(
    Authenticator& authenticator) const {
  if (!provider_) return grpc::InsecureServerCredentials();
  auto options = tls::TlsServerCredentialsOptions::Create(provider_);
  if (!options_.tls_client_ca.empty()) {
    options->set_root_certificate_provider(provider_);
    options->set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  auto credentials = tls::TlsServerCredentials(*options);
  credentials->SetAuthMetadataProcessor(std::make_shared<AuthProcessor>(authenticator));
  return credentials;
}

// cpp-httplib's certificate update would omit the intermediate certificates.
void Tls::ConfigureSslContext(SSL_CTX& context) const {
  // Disable session resumption, which would bypass a change of the client CA.
  SSL_CTX_set_session_cache_mode(&context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(&context, SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(&context, 0);
  if (!options_.tls_client_ca.empty()) {
    SSL_CTX_set_verify(&context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
  SSL_CTX_set_cert_cb(
      &context,
      [](SSL* connection, void* self) {
        return static_cast<Tls*>(self)->ApplyCertificate(connection) ? 1 : 0;
      },
      const_cast<Tls*>(this));
}

bool Tls::ApplyCertificate(SSL* connection) const {
  const absl::MutexLock lock(mutex_);
  const absl::Cleanup clear_errors = ERR_clear_error;
  const auto& [chain, key, client_ca] = loaded_pems_;
  const std::vector<Certificate> certificates = ParseCertificates(chain);
  bool succeeded =
      !certificates.empty() && SSL_use_cert_and_key(connection, certificates[0].get(),
                                                    ParsePrivateKey(key).get(), nullptr, 1) == 1;
  for (size_t i = 1; i < certificates.size(); ++i) {
    succeeded &= SSL_add1_chain_cert(connection, certificates[i].get()) == 1;
  }
  const OpenSslPtr<X509_STORE, X509_STORE_free> authorities(X509_STORE_new());
  for (const Certificate& authority : ParseCertificates(client_ca)) {
    succeeded &= X509_STORE_add_cert(authorities.get(), authority.get()) == 1 &&
                 SSL_add_client_CA(connection, authority.get()) == 1;
  }
  return succeeded && SSL_set1_verify_cert_store(connection, authorities.get()) == 1;
}

}  // namespace epipole::server
