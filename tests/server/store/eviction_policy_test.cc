#include "server/store/eviction_policy.h"

#include "absl/synchronization/mutex.h"
#include "tests/support/cluster.h"
#include "tests/support/expect.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

TEST(EvictionPolicy, KeepsRecordsOnlyWithNoevictionOrWithoutMemoryLimit) {
  const auto keeps_records = [](std::string_view info) {
    return server::EvictionPolicy::Parse(info).KeepsRecords();
  };
  EXPECT_TRUE(keeps_records("# Memory\r\nmaxmemory:1024\r\nmaxmemory_policy:noeviction\r\n"));
  EXPECT_TRUE(keeps_records("maxmemory:0\r\nmaxmemory_human:0B\r\nmaxmemory_policy:allkeys-lru"));
  EXPECT_TRUE(keeps_records("maxmemory_policy:noeviction\n"));
  EXPECT_FALSE(keeps_records("maxmemory:1024\r\nmaxmemory_policy:volatile-ttl\r\n"));
  EXPECT_FALSE(keeps_records("maxmemory_policy:volatile-lru\r\n"));
  EXPECT_FALSE(keeps_records("NOPERM User epipole has no permissions to run the 'info' command"));
}

// The server's user may not run CONFIG, as on a managed store.
class StoreEviction : public testing::Test {
 protected:
  void StartSession() {
    server_.emplace(server::Options{.snapshot_interval = absl::Milliseconds(50),
                                    .store = "redis://epipole:secret@" + valkey_.address(),
                                    .log = [this](const std::string& line) {
                                      const absl::MutexLock lock(log_mutex_);
                                      log_ += line;
                                    }});
    session_ = ValueOrThrow(server_->client().Open(source_.MakeOpenRequest()));
    ASSERT_TRUE(WaitUntil([&] { return server_->GetMetric("store_writes_total") > 0; }));
  }
  bool IsNextResultDurable() {
    return ValueOrThrow(session_->Track(source_.MakeFrameSet(frame_number_++))).durable();
  }
  // Clears the log.
  bool WaitUntilLogged(const std::string& event, const std::string& policy) {
    return WaitUntil([&] {
      const absl::MutexLock lock(log_mutex_);
      const bool found = log_.contains(event) && log_.contains("\"" + policy + "\"");
      if (found) log_.clear();
      return found;
    });
  }

  ValkeyProcess valkey_{{"--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru", "--user",
                         "epipole", "on", ">secret", "~*", "&*", "+@all", "-config"}};
  absl::Mutex log_mutex_;
  std::string log_;
  std::optional<TestServer> server_;
  SyntheticStream source_;
  std::unique_ptr<client::Session> session_;
  int frame_number_ = 0;
};

TEST_F(StoreEviction, DurabilityFollowsPolicyChangesWhileConnected) {
  StartSession();
  ASSERT_TRUE(WaitUntilLogged("store may evict sessions", "volatile-lru"));
  EXPECT_FALSE(IsNextResultDurable());
  EXPECT_TRUE(WaitUntil([&] { return server_->GetMetric("undurable_sessions") == 1; }));
  EXPECT_EQ(server_->GetMetric("store_down"), 0);

  valkey_.RunCommand({"CONFIG", "SET", "maxmemory-policy", "noeviction"});
  ASSERT_TRUE(WaitUntilLogged("store keeps sessions", "noeviction"));
  EXPECT_TRUE(WaitUntil([&] { return IsNextResultDurable(); }));

  valkey_.RunCommand({"CONFIG", "SET", "maxmemory-policy", "allkeys-lfu"});
  ASSERT_TRUE(WaitUntilLogged("store may evict sessions", "allkeys-lfu"));
  EXPECT_FALSE(IsNextResultDurable());

  valkey_.RunCommand({"CONFIG", "SET", "maxmemory", "0"});
  EXPECT_TRUE(WaitUntil([&] { return IsNextResultDurable(); }));
}

TEST_F(StoreEviction, StoreThatForbidsInfoIsWrittenButNotDurable) {
  valkey_.RunCommand({"CONFIG", "SET", "maxmemory-policy", "noeviction"});
  valkey_.RunCommand({"ACL", "SETUSER", "epipole", "-info"});
  StartSession();
  ASSERT_TRUE(WaitUntilLogged("store may evict sessions", "unknown"));
  EXPECT_FALSE(IsNextResultDurable());
  EXPECT_EQ(server_->GetMetric("store_down"), 0);
}

}  // namespace
}  // namespace epipole
