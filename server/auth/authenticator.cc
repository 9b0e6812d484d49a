#include "server/auth/authenticator.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/base/sha256.h"
#include "core/parsing/json_object.h"
#include "grpc/grpc_security_constants.h"

namespace epipole::server {
namespace {

constexpr size_t kMinTokenBytes = 16;
constexpr auto kRejectOtherKeys = JsonObject::UnknownKeyPolicy::kReject;

absl::StatusOr<std::vector<std::string>> ReadStringList(const JsonObject& object,
                                                        std::string_view key) {
  std::vector<std::string> strings;
  if (!object.Has(key)) return strings;
  ASSIGN_OR_RETURN(const nlohmann::json* list, object.GetList(key));
  for (const nlohmann::json& item : *list) {
    if (!item.is_string()) return InvalidArgument("\"", key, "\" must be a list of strings");
    strings.emplace_back(absl::StripAsciiWhitespace(item.get_ref<const std::string&>()));
  }
  return strings;
}

absl::StatusOr<Quotas> ReadQuotas(const JsonObject& object) {
  Quotas quotas;
  for (const auto& [key, count] : {std::pair{"max_sessions", &quotas.max_sessions},
                                   {"max_targets", &quotas.max_targets},
                                   {"max_stored_sessions", &quotas.max_stored_sessions},
                                   {"max_stored_mib", &quotas.max_stored_mib}}) {
    if (!object.Has(key)) continue;
    ASSIGN_OR_RETURN(*count, object.GetInt(key));
  }
  if (!object.Has("max_frames_per_s")) return quotas;
  ASSIGN_OR_RETURN(quotas.max_frames_per_s, object.GetNumber("max_frames_per_s"));
  if (quotas.max_frames_per_s < 1)
    return InvalidArgument("\"max_frames_per_s\" must be at least 1");
  return quotas;
}

absl::Status AddTenant(const JsonObject& object, const std::string& name, TenantTable& table) {
  ASSIGN_OR_RETURN(const Quotas quotas, ReadQuotas(object));
  if (!table.quotas.emplace(name, quotas).second) return InvalidArgument("it is listed twice");
  ASSIGN_OR_RETURN(const auto tokens, ReadStringList(object, "tokens"));
  for (const std::string& token : tokens) {
    if (token.size() < kMinTokenBytes || !std::ranges::all_of(token, absl::ascii_isgraph)) {
      return InvalidArgument("a token must have at least ", kMinTokenBytes,
                             " printable ASCII characters, and no spaces");
    }
    const std::string& owner =
        table.by_token_sha256.emplace(ComputeSha256(token), name).first->second;
    if (owner != name) return InvalidArgument("it shares a token with '", owner, "'");
  }
  ASSIGN_OR_RETURN(const auto certificates, ReadStringList(object, "certificates"));
  for (const std::string& certificate : certificates) {
    const std::string& owner = table.by_certificate_name.emplace(certificate, name).first->second;
    if (owner != name) return InvalidArgument("it shares '", certificate, "' with '", owner, "'");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TenantTable> ReadTenantsFile(const std::filesystem::path& file) {
  const auto json = ReadJsonFile(file);
  if (!json.ok()) {
    // Drop the text after the error position: the parser quotes the input, which may be a token.
    const std::string_view message = json.status().message();
    return InvalidArgument(message.substr(0, message.find(": syntax error")));
  }
  ASSIGN_OR_RETURN(const JsonObject root, JsonObject::Create(*json, {"tenants"}, kRejectOtherKeys));
  ASSIGN_OR_RETURN(const nlohmann::json* tenants, root.GetList("tenants"));
  TenantTable table;
  for (const nlohmann::json& tenant : *tenants) {
    ASSIGN_OR_RETURN(
        const JsonObject object,
        JsonObject::Create(tenant,
                           {"name", "tokens", "certificates", "max_sessions", "max_frames_per_s",
                            "max_targets", "max_stored_sessions", "max_stored_mib"},
                           kRejectOtherKeys));
    ASSIGN_OR_RETURN(std::string name, object.GetString("name"));
    absl::StripAsciiWhitespace(&name);
    RETURN_IF_ERROR(ValidateId("tenant", name));
    RETURN_IF_ERROR(
        AnnotateStatus(absl::StrCat("tenant '", name, "'"), AddTenant(object, name, table)));
  }
  return table;
}

std::string HashBearerToken(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return "";
  return ComputeSha256(absl::StripAsciiWhitespace(authorization.substr(kScheme.size())));
}

Credentials ExtractCredentials(const std::multimap<grpc::string_ref, grpc::string_ref>& metadata,
                               const grpc::AuthContext* connection) {
  Credentials credentials;
  if (const auto header = metadata.find("authorization"); header != metadata.end()) {
    credentials.token_sha256 = HashBearerToken({header->second.data(), header->second.size()});
  }
  if (connection == nullptr) return credentials;
  for (const char* property : {GRPC_X509_SAN_PROPERTY_NAME, GRPC_X509_CN_PROPERTY_NAME}) {
    for (const grpc::string_ref& name : connection->FindPropertyValues(property)) {
      if (!name.empty()) credentials.certificate_names.emplace_back(name.data(), name.size());
    }
  }
  return credentials;
}

absl::Status Authenticator::Load() {
  if (options_.tenants.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(TenantTable table,
                   AnnotateStatus(options_.tenants, ReadTenantsFile(options_.tenants)));
  const absl::MutexLock lock(mutex_);
  table_ = std::move(table);
  for (const auto& [name, quotas] : table_.quotas) {
    tenants_.emplace(name, std::make_shared<Tenant>(name)).first->second->set_quotas(quotas);
  }
  return absl::OkStatus();
}

std::optional<std::string> Authenticator::FindTenantName(const Credentials& credentials) const {
  const auto& [token_sha256, certificate_names] = credentials;
  if (options_.tenants.empty()) {
    if (options_.tls_client_ca.empty()) return "default";
    if (certificate_names.empty()) return std::nullopt;
    return certificate_names.front();
  }
  if (!token_sha256.empty()) {
    const auto it = table_.by_token_sha256.find(token_sha256);
    if (it == table_.by_token_sha256.end()) return std::nullopt;
    return it->second;
  }
  for (const std::string& name : certificate_names) {
    const auto it = table_.by_certificate_name.find(name);
    if (it != table_.by_certificate_name.end()) return it->second;
  }
  return std::nullopt;
}

absl::StatusOr<Caller> Authenticator::Authenticate(Credentials credentials) {
  const absl::MutexLock lock(mutex_);
  const auto name = FindTenantName(credentials);
  if (!name) {
    metrics_.unauthenticated_calls.Increment();
    return absl::UnauthenticatedError(credentials.token_sha256.empty()
                                          ? "this server needs a tenant's token or certificate"
                                          : "this server does not know the token");
  }
  std::shared_ptr<Tenant>& tenant = tenants_[*name];
  if (!tenant) tenant = std::make_shared<Tenant>(*name);
  return Caller{tenant, std::move(credentials)};
}

bool Authenticator::IsStillAuthorised(const Caller& caller) const {
  const absl::MutexLock lock(mutex_);
  return FindTenantName(caller.credentials) == caller.tenant->name();
}

}  // namespace epipole::server
