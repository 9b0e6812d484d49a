// Authentication, tenant isolation and quotas.
#include <filesystem>
#include <future>

#include "tests/support/certificates.h"
#include "tests/support/cluster.h"
#include "tests/support/expect.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kLabToken = "the-token-of-the-lab";
constexpr const char* kShopToken = "the-token-of-the-shop";

class Auth : public testing::Test {
 protected:
  std::string WriteTenants(const std::string& lab_fields = "", const char* lab_token = kLabToken) {
    return directory_.Write(
        "tenants.json",
        absl::StrCat(
            R"({"tenants": [{"name": "shop", "certificates": ["till.example"], "tokens": [")",
            kShopToken, R"("]}, {"name": "lab", "tokens": [")", lab_token, "\"]", lab_fields,
            "}]}"));
  }
  server::Options MakeSecureOptions(const std::string& lab_fields = "") {
    return {.tls_cert = identity_.cert_file,
            .tls_key = identity_.key_file,
            .tenants = WriteTenants(lab_fields)};
  }
  client::Options MakeClientOptions(const std::string& token,
                                    const CertificateAuthority::Identity& identity = {}) const {
    return {.tls = client::Tls{authority_.cert_file(), identity.cert_file, identity.key_file},
            .token = token};
  }

  TempDirectory directory_;
  CertificateAuthority authority_;
  CertificateAuthority::Identity identity_ = authority_.IssueCertificate("server.example");
  SyntheticStream source_;
};

TEST_F(Auth, RequiresKnownTokenWithOrWithoutTls) {
  const TestServer encrypted(MakeSecureOptions()), plain({.tenants = WriteTenants()});
  for (const std::string token : {"", "the-token-of-a-stranger"}) {
    for (const client::Client& unknown_client :
         {encrypted.client(MakeClientOptions(token)),
          plain.client({.token = token, .insecure = true})}) {
      EXPECT_TRUE(absl::IsUnauthenticated(unknown_client.Open(source_.MakeOpenRequest()).status()));
      EXPECT_TRUE(absl::IsUnauthenticated(unknown_client.ListSessions().status()));
      EXPECT_TRUE(absl::IsUnauthenticated(unknown_client.ListModels().status()));
      EXPECT_TRUE(absl::IsUnauthenticated(unknown_client.GetSession("x").status()));
      EXPECT_TRUE(absl::IsUnauthenticated(unknown_client.DeleteSession("x")));
      EXPECT_TRUE(
          absl::IsUnauthenticated(unknown_client.Watch("x", [](const auto&) { return false; })));
    }
  }
  EXPECT_EQ(encrypted.GetMetric("unauthenticated_calls_total"), 12);
  ValueOrThrow(
      ValueOrThrow(encrypted.client(MakeClientOptions(kLabToken)).Open(source_.MakeOpenRequest()))
          ->Track(source_.MakeFrameSet(0)));
}

TEST_F(Auth, ClientSendsTokenOnlyToTrustedServer) {
  const TestServer server(MakeSecureOptions());
  EXPECT_TRUE(
      IsInvalidArgumentWith(server.client({.token = kLabToken}).ListModels(), {"without TLS"}));
  client::Options options = MakeClientOptions(kLabToken);
  options.tls->server_name = "server.example";
  ValueOrThrow(server.client(options).ListModels());
  options.tls->server_name = "other.example";
  EXPECT_TRUE(absl::IsUnavailable(server.client(options).ListModels().status()));
  const CertificateAuthority other;
  options.tls = {other.cert_file()};
  EXPECT_TRUE(absl::IsUnavailable(server.client(options).ListModels().status()));
}

TEST_F(Auth, IsolatesSessionsByTenant) {
  TestServer server(MakeSecureOptions());
  const client::Client shop = server.client(MakeClientOptions(kShopToken));
  const auto session =
      ValueOrThrow(server.client(MakeClientOptions(kLabToken)).Open(source_.MakeOpenRequest()));
  const std::string id = session->info().session_id();
  ValueOrThrow(session->Track(source_.MakeFrameSet(0)));
  EXPECT_THAT(ValueOrThrow(shop.ListSessions()).sessions(), testing::IsEmpty());
  EXPECT_TRUE(absl::IsNotFound(shop.GetSession(id).status()));
  EXPECT_TRUE(absl::IsNotFound(shop.DeleteSession(id)));
  EXPECT_TRUE(absl::IsNotFound(shop.Watch(id, [](const auto&) { return false; })));
  // Even with the same id and epoch, another tenant gets a separate session.
  const auto same_id_session = ValueOrThrow(shop.Resume(session->checkpoint()));
  ValueOrThrow(shop.DeleteSession(id));
  EXPECT_EQ(ValueOrThrow(session->Track(source_.MakeFrameSet(1))).targets_size(), 1);

  const std::string metrics = FetchMetricsText(server.server().admin_address());
  for (const std::string& secret : std::vector<std::string>{id, "lab\"", "ball1", "cam1"}) {
    EXPECT_THAT(metrics, Not(HasSubstr(secret)));
  }
}

TEST_F(Auth, IdentifiesTenantByClientCertificate) {
  const auto shop_identity = authority_.IssueCertificate("till.example", "");
  const auto unlisted_identity = authority_.IssueCertificate("robot.example", "");
  const CertificateAuthority other;
  server::Options options = MakeSecureOptions();
  options.tls_client_ca = authority_.cert_file();
  const TestServer listed(options);
  const auto session = ValueOrThrow(
      listed.client(MakeClientOptions("", shop_identity)).Open(source_.MakeOpenRequest()));
  EXPECT_EQ(
      ValueOrThrow(listed.client(MakeClientOptions(kShopToken, unlisted_identity)).ListSessions())
          .sessions_size(),
      1);
  EXPECT_TRUE(absl::IsUnauthenticated(
      listed.client(MakeClientOptions("", unlisted_identity)).ListSessions().status()));
  EXPECT_FALSE(listed.client(MakeClientOptions(kShopToken)).ListSessions().ok());
  EXPECT_FALSE(listed.client(MakeClientOptions("", other.IssueCertificate("till.example")))
                   .ListSessions()
                   .ok());

  options.tenants.clear();
  const TestServer unlisted(options);
  const auto own_session = ValueOrThrow(
      unlisted.client(MakeClientOptions("", shop_identity)).Open(source_.MakeOpenRequest()));
  EXPECT_EQ(ValueOrThrow(unlisted.client(MakeClientOptions("", shop_identity)).ListSessions())
                .sessions_size(),
            1);
  EXPECT_EQ(ValueOrThrow(unlisted.client(MakeClientOptions("", unlisted_identity)).ListSessions())
                .sessions_size(),
            0);
}

TEST_F(Auth, ReloadsCertificateOnceKeyMatches) {
  const TestServer server(MakeSecureOptions());
  const auto session =
      ValueOrThrow(server.client(MakeClientOptions(kLabToken)).Open(source_.MakeOpenRequest()));
  const CertificateAuthority next_authority;
  const auto renewed = next_authority.IssueCertificate("server.example");
  std::filesystem::rename(renewed.cert_file, identity_.cert_file);
  EXPECT_TRUE(WaitUntil([&] { return server.GetMetric("reload_failing") == 1; }));
  ValueOrThrow(server.client(MakeClientOptions(kLabToken)).ListModels());

  std::filesystem::rename(renewed.key_file, identity_.key_file);
  const client::Client renewed_client =
      server.client({.tls = client::Tls{next_authority.cert_file()}, .token = kLabToken});
  EXPECT_TRUE(WaitUntil([&] { return renewed_client.ListModels().ok(); }));
  EXPECT_FALSE(server.client(MakeClientOptions(kLabToken)).ListModels().ok());
  ValueOrThrow(session->Track(source_.MakeFrameSet(0)));
  EXPECT_NEAR(server.GetMetric("certificate_expiry_timestamp_seconds"),
              absl::ToUnixSeconds(absl::Now() + absl::Hours(48)), 3600);
}

TEST_F(Auth, EndsStreamsOfRevokedTokenAndResumesWithRotatedToken) {
  const TestServer server(MakeSecureOptions());
  client::Options rotating = MakeClientOptions("");
  rotating.token_file = directory_.Write("token", absl::StrCat(kLabToken, "\r\n"));
  client::Options fixed = MakeClientOptions(kLabToken);
  fixed.reconnect_timeout = absl::ZeroDuration();
  const auto rotated_session =
      ValueOrThrow(server.client(rotating).Open(source_.MakeOpenRequest()));
  const auto revoked_session = ValueOrThrow(server.client(fixed).Open(source_.MakeOpenRequest()));
  auto watch_status = std::async(std::launch::async, [&] {
    return server.client(fixed).Watch(rotated_session->info().session_id(),
                                      [](const auto&) { return true; });
  });
  EXPECT_TRUE(WaitUntil([&] { return server.GetMetric("watchers") == 1; }));
  ValueOrThrow(rotated_session->Track(source_.MakeFrameSet(0)));

  directory_.Write("tenants.json", "{");
  EXPECT_TRUE(WaitUntil([&] { return server.GetMetric("reload_failing") == 1; }));
  ValueOrThrow(server.client(fixed).ListModels());
  directory_.Write("token", "the-new-token-of-the-lab");
  WriteTenants("", "the-new-token-of-the-lab");
  EXPECT_THAT(revoked_session->Receive().status().message(), HasSubstr("does not know the token"));
  EXPECT_TRUE(absl::IsUnauthenticated(watch_status.get()));
  EXPECT_TRUE(AreResultsEqual(ValueOrThrow(rotated_session->Track(source_.MakeFrameSet(1))),
                              RunBaseline(source_, 2)[1]));
}

TEST_F(Auth, AppliesQuotasPerTenant) {
  TestServer server(
      MakeSecureOptions(R"(, "max_sessions": 1, "max_targets": 1, "max_frames_per_s": 1)"));
  const client::Client lab = server.client(MakeClientOptions(kLabToken));
  const SyntheticStream two_targets(2, 320, 180, 2);
  const auto unlimited_session = ValueOrThrow(
      server.client(MakeClientOptions(kShopToken)).Open(two_targets.MakeOpenRequest()));
  ValueOrThrow(unlimited_session->Track(two_targets.MakeFrameSet(0)));
  v1::ResumeSession over_quota_resume;
  *over_quota_resume.mutable_snapshot() = ValueOrThrow(unlimited_session->TakeSnapshot());
  EXPECT_TRUE(
      IsInvalidArgumentWith(lab.Resume(over_quota_resume), {"2 targets", "'lab' may have 1"}));

  const auto limited_session = ValueOrThrow(lab.Open(two_targets.MakeOpenRequest()));
  EXPECT_THAT(lab.Open(two_targets.MakeOpenRequest()).status().message(),
              HasSubstr("may have 1 sessions"));
  EXPECT_TRUE(IsInvalidArgumentWith(limited_session->Track(two_targets.MakeFrameSet(0)),
                                    {"at most 1 targets"}));
  ValueOrThrow(limited_session->Send(source_.MakeFrameSet(0)));
  for (int frame_number = 1; frame_number < 6; ++frame_number)
    ValueOrThrow(unlimited_session->Track(two_targets.MakeFrameSet(frame_number)));
  EXPECT_FALSE(limited_session->HasAnswer());
  server.AdvanceClock(absl::Seconds(1));
  EXPECT_TRUE(ValueOrThrow(limited_session->Receive())->has_result());
}

TEST_F(Auth, RequiresTlsAndAuthenticationForNonLoopbackAddress) {
  const auto check = [](server::Options options) {
    options.listen = "0.0.0.0:50051";
    return server::ValidateOptions(options);
  };
  ValueOrThrow(check(MakeSecureOptions()));
  ValueOrThrow(check({.tls_cert = "a", .tls_key = "b", .tls_client_ca = "c"}));
  ValueOrThrow(check({.insecure = true}));
  EXPECT_TRUE(
      IsInvalidArgumentWith(check({.tls_cert = "a", .tls_key = "b"}), {"needs authentication"}));
  EXPECT_TRUE(IsInvalidArgumentWith(check({.tenants = "a"}), {"needs TLS"}));
  EXPECT_TRUE(IsInvalidArgumentWith(check({.tls_cert = "a"}), {"go together"}));
}

TEST_F(Auth, ReportsInvalidFilesWithoutLeakingTokens) {
  const auto start = [](server::Options options) {
    options.listen = options.admin = "";
    return server::Server::Start(options, {GetFakeModel()}).status();
  };
  const std::string unrelated_key = authority_.IssueCertificate("stranger").key_file;
  EXPECT_TRUE(IsInvalidArgumentWith(
      start({.tls_cert = identity_.cert_file, .tls_key = unrelated_key}), {"not the key"}));
  EXPECT_TRUE(IsInvalidArgumentWith(start({.tls_cert = unrelated_key, .tls_key = unrelated_key}),
                                    {"not a PEM certificate"}));
  EXPECT_TRUE(IsInvalidArgumentWith(start(MakeSecureOptions(R"(, "sessions": 1)")),
                                    {"unknown key \"sessions\""}));
  EXPECT_TRUE(IsInvalidArgumentWith(start({.tenants = WriteTenants("", "short")}),
                                    {"'lab'", "at least 16"}));
  EXPECT_TRUE(
      IsInvalidArgumentWith(start({.tenants = WriteTenants("", kShopToken)}), {"shares a token"}));
  const absl::Status unquoted = start({.tenants = WriteTenants("", "s3cret-s3cret-s3cret\n")});
  EXPECT_TRUE(IsInvalidArgumentWith(unquoted, {"tenants.json", "line"}));
  EXPECT_THAT(unquoted.message(), Not(HasSubstr("s3cret")));
}

}  // namespace
}  // namespace epipole
