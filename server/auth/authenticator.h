#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "grpcpp/security/auth_context.h"
#include "server/auth/tenant.h"
#include "server/monitoring/metrics.h"
#include "server/options.h"

namespace epipole::server {

struct TenantTable {
  std::map<std::string, Quotas> quotas;  // By tenant.
  // The values are tenant names. Tokens are looked up by hash, which prevents timing attacks.
  std::map<std::string, std::string> by_token_sha256;
  std::map<std::string, std::string> by_certificate_name;
};

// Error messages never contain a token.
absl::StatusOr<TenantTable> ReadTenantsFile(const std::filesystem::path& file);

// Returns the SHA-256 of the bearer token in an authorization header value, or "" if it has none.
std::string HashBearerToken(std::string_view authorization);

// Reads a call's `metadata` and, if `connection` is not null, its TLS peer certificate.
Credentials ExtractCredentials(const std::multimap<grpc::string_ref, grpc::string_ref>& metadata,
                               const grpc::AuthContext* connection);

// Maps credentials to a tenant: by the tenants file if there is one, else by the client
// certificate's name if one is required, else to "default". Thread-safe.
class Authenticator {
 public:
  Authenticator(const Options& options, Metrics& metrics) : options_(options), metrics_(metrics) {}

  // Reads the tenants file. On failure, the previous table stays in use.
  absl::Status Load();

  absl::StatusOr<Caller> Authenticate(Credentials credentials);
  bool IsStillAuthorised(const Caller& caller) const;

 private:
  std::optional<std::string> FindTenantName(const Credentials& credentials) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const Options& options_;
  Metrics& metrics_;
  mutable absl::Mutex mutex_;
  TenantTable table_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::shared_ptr<Tenant>> tenants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace epipole::server
