#pragma once

#include <memory>
#include <string>

#include "grpcpp/security/server_credentials.h"
#include "grpcpp/security/tls_certificate_provider.h"
#include "server/auth/authenticator.h"

struct ssl_ctx_st;
struct ssl_st;

namespace epipole::server {

// TLS for the gRPC port and the dashboard. Disabled unless the options name a certificate.
class Tls {
 public:
  Tls(const Options& options, Metrics& metrics) : options_(options), metrics_(metrics) {}

  // Loads the PEM files for new connections. If they are corrupt or only partly replaced, the
  // previous ones stay in use.
  absl::Status Load();

  // With TLS, an unauthenticated call is rejected before any of its messages is read.
  std::shared_ptr<grpc::ServerCredentials> CreateServerCredentials(
      Authenticator& authenticator) const;
  // For the dashboard. Each connection gets the files that were last loaded.
  void ConfigureSslContext(ssl_ctx_st& context) const;

 private:
  bool ApplyCertificate(ssl_st* connection) const;

  const Options& options_;
  Metrics& metrics_;
  std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> provider_;
  mutable absl::Mutex mutex_;
  std::array<std::string, 3> loaded_pems_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace epipole::server
