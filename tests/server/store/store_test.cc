// Servers that share a real Valkey.
#include <csignal>
#include <future>

#include "server/store/valkey.h"
#include "tests/support/certificates.h"
#include "tests/support/cluster.h"
#include "tests/support/expect.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

v1::ResumeSession MakeResumeRequest(const std::string& id) {
  v1::ResumeSession resume;
  resume.set_session_id(id);
  return resume;
}

class Store : public testing::Test {
 protected:
  // Opens a session on the first server, and waits until the second sees all of its frames.
  std::unique_ptr<client::Session> StartStoredSession(int frames, const client::Client& client) {
    auto session = ValueOrThrow(client.Open(source_.MakeOpenRequest()));
    id_ = session->info().session_id();
    for (int frame_number = 0; frame_number < frames; ++frame_number)
      ValueOrThrow(session->Track(source_.MakeFrameSet(frame_number)));
    EXPECT_TRUE(WaitUntil([&] { return GetStoredFrameCount() == frames; }));
    return session;
  }
  std::unique_ptr<client::Session> StartStoredSession(int frames) {
    return StartStoredSession(frames, first_.client());
  }

  int64_t GetStoredFrameCount() const {
    const auto described = second_.client().GetSession(id_);
    return described.ok() ? described->session().tracked_frames() : -1;
  }

  ValkeyProcess valkey_;
  server::Options options_{.snapshot_interval = absl::Milliseconds(50), .store = valkey_.url()};
  TestServer first_{options_};
  TestServer second_{options_};
  SyntheticStream source_;
  std::string id_;
};

TEST_F(Store, KeepsDetachedSessionAndDeletesFinishedSession) {
  const auto baseline = RunBaseline(source_, 8);
  StartStoredSession(4).reset();
  EXPECT_TRUE(WaitUntil(
      [&] { return ValueOrThrow(second_.client().ListSessions()).sessions(0).detached(); }));
  EXPECT_EQ(ValueOrThrow(second_.client().GetSession(id_)).latest_result().frame(), 3);

  const auto resumed = ValueOrThrow(second_.client().Resume(MakeResumeRequest(id_)));
  EXPECT_EQ(resumed->info().last_frame(), 3);
  for (int frame_number = 4; frame_number < 8; ++frame_number) {
    EXPECT_TRUE(AreResultsEqual(ValueOrThrow(resumed->Track(source_.MakeFrameSet(frame_number))),
                                baseline[frame_number]));
  }
  CloseAndDrain(*resumed);
  EXPECT_TRUE(
      WaitUntil([&] { return ValueOrThrow(first_.client().ListSessions()).sessions().empty(); }));
  EXPECT_TRUE(absl::IsNotFound(first_.client().Resume(MakeResumeRequest(id_)).status()));
}

TEST_F(Store, MarksCancelledStreamsAsDetached) {
  constexpr int kSessions = 200;
  for (int i = 0; i < kSessions; ++i) ValueOrThrow(first_.client().Open(source_.MakeOpenRequest()));
  ASSERT_TRUE(WaitUntil([&] { return first_.GetMetric("streams") == 0; }));
  EXPECT_TRUE(WaitUntil([&] {
    return std::ranges::count_if(ValueOrThrow(second_.client().ListSessions()).sessions(),
                                 &v1::SessionInfo::detached) == kSessions;
  }));
}

TEST_F(Store, TakeoverPermanentlyFencesPreviousOwner) {
  const auto previous_owner = StartStoredSession(3);
  EXPECT_FALSE(ValueOrThrow(second_.client().GetSession(id_)).session().detached());
  const auto resumed = ValueOrThrow(second_.client().Resume(MakeResumeRequest(id_)));
  EXPECT_EQ(resumed->info().epoch().generation(), 2);
  EXPECT_TRUE(absl::IsAborted(previous_owner->Receive().status()));

  ASSERT_TRUE(WaitUntil([&] { return second_.GetMetric("store_writes_total") > 0; }));
  const auto stale_session = first_.client().Resume(previous_owner->checkpoint());
  EXPECT_TRUE(absl::IsAborted(stale_session.ok() ? (*stale_session)->Receive().status()
                                                 : stale_session.status()));
  EXPECT_TRUE(ValueOrThrow(resumed->Track(source_.MakeFrameSet(3))).durable());
}

TEST_F(Store, DeletionEndsOwnerStreamAndPersists) {
  const auto session = StartStoredSession(2);
  ValueOrThrow(second_.client().DeleteSession(id_));
  EXPECT_THAT(session->Receive().status().message(), HasSubstr("deleted"));
  const auto resumed = second_.client().Resume(session->checkpoint());
  EXPECT_TRUE(absl::IsAborted(resumed.ok() ? (*resumed)->Receive().status() : resumed.status()));
  EXPECT_TRUE(absl::IsNotFound(second_.client().DeleteSession(id_)));
  EXPECT_EQ(valkey_.RunCommand({"HEXISTS", "epipole:1:{default}:" + id_, "snapshot"}), "0\n");
}

TEST_F(Store, RemoteWatcherReceivesResultsAcrossFailover) {
  const TestServer third(options_);
  const auto session = StartStoredSession(1, MakeClient({&first_, &second_}));
  std::vector<int64_t> frame_numbers;
  auto watch_status = std::async(std::launch::async, [&] {
    return third.client().Watch(id_, [&](const v1::WatchResponse& response) {
      frame_numbers.push_back(response.result().frame() + 100 * response.missed());
      return true;
    });
  });
  EXPECT_TRUE(
      WaitUntil([&] { return !valkey_.RunCommand({"PUBSUB", "CHANNELS"}).starts_with('\n'); }));
  for (int frame_number = 1; frame_number < 6; ++frame_number) {
    if (frame_number == 3) first_.server().Stop(absl::Minutes(1));
    ValueOrThrow(session->Track(source_.MakeFrameSet(frame_number)));
  }
  CloseAndDrain(*session);
  ValueOrThrow(watch_status.get());
  EXPECT_THAT(frame_numbers, ElementsAre(1, 2, 3, 4, 5));
}

TEST_F(Store, TracksDuringOutageAndRewritesAfterRecovery) {
  const auto session = StartStoredSession(2);
  int frame_number = 2;
  const auto track_and_check_durable = [&] {
    return ValueOrThrow(session->Track(source_.MakeFrameSet(frame_number++))).durable();
  };
  valkey_.process().SendSignal(SIGSTOP);
  EXPECT_TRUE(WaitUntil([&] { return !track_and_check_durable(); }));
  valkey_.process().SendSignal(SIGCONT);
  EXPECT_TRUE(WaitUntil(track_and_check_durable));

  valkey_.Stop(SIGKILL);
  EXPECT_TRUE(WaitUntil([&] { return !track_and_check_durable(); }));
  EXPECT_EQ(first_.GetMetric("undurable_sessions"), 1);
  EXPECT_EQ(first_.GetHttpStatus("/readyz"), 200);
  const auto listed = ValueOrThrow(first_.client().ListSessions());
  EXPECT_TRUE(listed.partial());
  EXPECT_EQ(listed.sessions_size(), 1);
  EXPECT_TRUE(absl::IsUnavailable(second_.client().Resume(MakeResumeRequest(id_)).status()));
  EXPECT_FALSE(ValueOrThrow(ValueOrThrow(second_.client().Open(source_.MakeOpenRequest()))
                                ->Track(source_.MakeFrameSet(0)))
                   .durable());

  valkey_.Start();
  EXPECT_TRUE(WaitUntil([&] { return GetStoredFrameCount() == frame_number; }));
  EXPECT_TRUE(WaitUntil(track_and_check_durable));
}

TEST_F(Store, RewritesLostRecordOfIdleSession) {
  const auto session = StartStoredSession(2);
  const std::string key = "epipole:1:{default}:" + id_;
  valkey_.RunCommand({"COPY", key, "older"});
  ValueOrThrow(session->Track(source_.MakeFrameSet(2)));
  ASSERT_TRUE(WaitUntil([&] { return GetStoredFrameCount() == 3; }));
  valkey_.RunCommand({"RENAME", "older", key});
  EXPECT_TRUE(WaitUntil([&] { return GetStoredFrameCount() == 3; }));
  valkey_.RunCommand({"FLUSHALL"});
  EXPECT_TRUE(WaitUntil([&] { return GetStoredFrameCount() == 3; }));
}

TEST_F(Store, CheckpointResumesSequentiallyButNotConcurrently) {
  const v1::ResumeSession saved = StartStoredSession(1)->checkpoint();
  const auto is_detached = [&] {
    return ValueOrThrow(first_.client().GetSession(id_)).session().detached();
  };
  for (int restart = 0; restart < 2; ++restart) {
    ASSERT_TRUE(WaitUntil(is_detached));
    const auto session = ValueOrThrow(second_.client().Resume(saved));
    ASSERT_TRUE(WaitUntil(std::not_fn(is_detached)));
    const auto duplicate = first_.client().Resume(saved);
    EXPECT_TRUE(
        absl::IsAborted(duplicate.ok() ? (*duplicate)->Receive().status() : duplicate.status()));
    EXPECT_TRUE(ValueOrThrow(session->Track(source_.MakeFrameSet(0))).durable());
  }
}

TEST_F(Store, FullStoreAllowsReadsAndDeletions) {
  const auto session = StartStoredSession(1);
  valkey_.RunCommand({"CONFIG", "SET", "maxmemory", "1"});
  int frame_number = 1;
  EXPECT_TRUE(WaitUntil([&] {
    return !ValueOrThrow(session->Track(source_.MakeFrameSet(frame_number++))).durable();
  }));
  EXPECT_EQ(ValueOrThrow(second_.client().ListSessions()).sessions_size(), 1);
  ValueOrThrow(second_.client().DeleteSession(id_));
  EXPECT_TRUE(absl::IsAborted(session->Receive().status()));
}

TEST_F(Store, RejectsCorruptRecordAndExpiresDetachedRecord) {
  options_.store_ttl = absl::Seconds(1);
  const TestServer short_ttl_server(options_);
  StartStoredSession(1, short_ttl_server.client()).reset();
  EXPECT_TRUE(WaitUntil([&] { return valkey_.RunCommand({"KEYS", "epipole:1:{*"}) == "\n"; }));
  valkey_.RunCommand({"HSET", "epipole:1:{default}:" + id_, "snapshot", "rubbish"});
  EXPECT_TRUE(IsInvalidArgumentWith(second_.client().Resume(MakeResumeRequest(id_)),
                                    {"stored snapshot", "corrupt"}));
}

TEST_F(Store, IsolatesTenantsAndAppliesQuotas) {
  const TempDirectory directory;
  options_.tenants = directory.Write("tenants.json", R"({"tenants": [
      {"name": "lab", "tokens": ["the-token-of-the-lab"], "max_stored_sessions": 1},
      {"name": "shop", "tokens": ["the-token-of-the-shop"], "max_stored_mib": 0}]})");
  const TestServer one(options_), two(options_);
  const client::Options lab{.token = "the-token-of-the-lab", .insecure = true};
  const client::Client shop = two.client({.token = "the-token-of-the-shop", .insecure = true});
  const auto session = ValueOrThrow(one.client(lab).Open(source_.MakeOpenRequest()));
  id_ = session->info().session_id();
  ASSERT_TRUE(WaitUntil([&] { return two.client(lab).GetSession(id_).ok(); }));
  EXPECT_THAT(ValueOrThrow(shop.ListSessions()).sessions(), testing::IsEmpty());
  EXPECT_TRUE(absl::IsNotFound(shop.Resume(MakeResumeRequest(id_)).status()));
  EXPECT_TRUE(absl::IsNotFound(shop.DeleteSession(id_)));

  const auto extra = ValueOrThrow(one.client(lab).Open(source_.MakeOpenRequest()));
  ASSERT_TRUE(WaitUntil([&] { return one.GetMetric("undurable_sessions") == 1; }));
  EXPECT_FALSE(ValueOrThrow(extra->Track(source_.MakeFrameSet(0))).durable());
  EXPECT_TRUE(ValueOrThrow(session->Track(source_.MakeFrameSet(0))).durable());
  const auto too_large = ValueOrThrow(shop.Open(source_.MakeOpenRequest()));
  EXPECT_TRUE(WaitUntil([&] { return two.GetMetric("undurable_sessions") == 1; }));
}

TEST_F(Store, OversizedSnapshotIsNotSentAndItsSessionIsStillFenced) {
  const TempDirectory directory;
  options_.tenants = directory.Write("tenants.json", R"({"tenants": [
      {"name": "lab", "tokens": ["the-token-of-the-lab"], "max_stored_mib": 1}]})");
  const TestServer server(options_, GetDefaultModel());
  const client::Client client = server.client({.token = "the-token-of-the-lab", .insecure = true});
  const auto session = ValueOrThrow(client.Open(source_.MakeOpenRequest()));
  v1::FrameSet frames = source_.MakeFrameSet(0);
  v1::FrameSet removals = source_.MakeFrameSet(1);
  for (int i = 0; i < 16; ++i) {
    *frames.add_add() = frames.add(0);
    frames.mutable_add(i + 1)->set_id(absl::StrCat("copy", i));
    removals.add_remove(absl::StrCat("copy", i));
  }
  ValueOrThrow(session->Track(frames));
  ASSERT_GT(ValueOrThrow(session->TakeSnapshot()).state().size(), 1 << 20);
  ASSERT_TRUE(WaitUntil([&] { return server.GetMetric("undurable_sessions") == 1; }));
  EXPECT_EQ(server.GetMetric("store_down"), 0);
  const std::string statistics = valkey_.RunCommand({"INFO", "stats"});
  constexpr std::string_view kField = "total_net_input_bytes:";
  EXPECT_LT(std::stoi(statistics.substr(statistics.find(kField) + kField.size())), 1 << 20);

  ValueOrThrow(session->Track(removals));
  EXPECT_TRUE(WaitUntil([&] { return server.GetMetric("undurable_sessions") == 0; }));

  frames.set_number(2);
  frames.mutable_add()->DeleteSubrange(0, 1);
  for (v1::Frame& frame : *frames.mutable_frames()) frame.set_capture_time_us(100'000);
  ValueOrThrow(session->Track(frames));
  ASSERT_TRUE(WaitUntil([&] { return server.GetMetric("undurable_sessions") == 1; }));
  valkey_.RunCommand(
      {"HSET", "epipole:1:{lab}:" + session->info().session_id(), "standing", "deleted"});
  EXPECT_THAT(session->Receive().status().message(), HasSubstr("deleted"));
}

TEST(StoreAccess, TrustsAuthoritiesOfSslCertFile) {
  const CertificateAuthority authority, other_authority;
  const std::string address = AllocateLoopbackAddress();
  const auto [cert, key] =
      authority.IssueCertificate("valkey", address.substr(0, address.find(':')));
  const ValkeyProcess valkey(
      {"--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"}, /*tls=*/true);
  const auto ping = [&](const std::string& ssl_cert_file, const std::string& ca_file) {
    const char* variable = std::getenv("SSL_CERT_FILE");
    const std::string previous_value = variable == nullptr ? "" : variable;
    setenv("SSL_CERT_FILE", ssl_cert_file.c_str(), 1);
    const auto parsed = server::ValkeyAddress::Parse("rediss://" + valkey.address(), ca_file);
    variable == nullptr ? unsetenv("SSL_CERT_FILE")
                        : setenv("SSL_CERT_FILE", previous_value.c_str(), 1);
    return server::Valkey(ValueOrThrow(parsed)).RunAllowingErrorReply({"PING"}).status();
  };
  ValueOrThrow(ping(authority.cert_file(), ""));
  ValueOrThrow(ping(other_authority.cert_file(), authority.cert_file()));
  EXPECT_THAT(ping(other_authority.cert_file(), "").message(),
              HasSubstr(other_authority.cert_file()));
  EXPECT_TRUE(absl::IsPermissionDenied(ping("", "")));
}

TEST(StoreAccess, SupportsTlsAndRedactsPassword) {
  const CertificateAuthority authority;
  const std::string address = AllocateLoopbackAddress();
  const auto [cert, key] =
      authority.IssueCertificate("valkey", address.substr(0, address.find(':')));
  const ValkeyProcess valkey({"--requirepass", "s3cret@x", "--tls-cert-file", cert,
                              "--tls-key-file", key, "--tls-auth-clients", "no"},
                             /*tls=*/true);
  const auto start = [&](const std::string& url, const std::string& ca_file) {
    return server::Server::Start({.listen = "", .admin = "", .store = url, .store_ca = ca_file},
                                 {GetFakeModel()})
        .status();
  };
  const std::string url = "rediss://:s3cret%40x@" + valkey.address() + "/3";
  const TestServer server({.store = url, .store_ca = authority.cert_file()});
  const auto session = ValueOrThrow(server.client().Open(SyntheticStream().MakeOpenRequest()));
  EXPECT_TRUE(WaitUntil([&] { return server.GetMetric("store_writes_total") > 0; }));

  EXPECT_TRUE(IsInvalidArgumentWith(start(url, CertificateAuthority().cert_file()),
                                    {"--store", "certificate"}));
  for (const std::string& wrong : {"rediss://:s3cret@" + valkey.address(),
                                   "valkey://:s3cret@" + valkey.address(), std::string("s3cret")}) {
    const absl::Status status = start(wrong, authority.cert_file());
    EXPECT_TRUE(IsInvalidArgumentWith(status, {"--store"}));
    EXPECT_THAT(status.message(), Not(HasSubstr("s3cret")));
  }
}

}  // namespace
}  // namespace epipole
