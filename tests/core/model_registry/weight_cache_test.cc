#include "core/model_registry/weight_cache.h"

#include <httplib.h>

#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole {
namespace {

// The digest is SHA-256("abc"), the test vector of FIPS 180.
const HubFile kFile{"maker/model", "v1", "weights.bin",
                    "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", 3};

class WeightCacheTest : public testing::Test {
 protected:
  WeightCacheTest() {
    hub_.Get("/maker/model/resolve/v1/weights.bin",
             [this](const auto&, httplib::Response& response) {
               ++download_count_;
               response.set_content_provider(
                   3, "application/octet-stream", [this](size_t, size_t, auto& sink) {
                     return sink.write(body_.data(), body_.size()) && body_.size() == 3;
                   });
             });
    cache_.endpoint = absl::StrCat("http://127.0.0.1:", hub_.bind_to_any_port("127.0.0.1"));
    thread_ = std::jthread([this] { hub_.listen_after_bind(); });
    hub_.wait_until_ready();
  }
  ~WeightCacheTest() override { hub_.stop(); }

  TempDirectory directory_;
  WeightCache cache_{directory_ / "cache"};
  std::string body_ = "abc";
  std::atomic<int> download_count_ = 0;
  httplib::Server hub_;
  std::jthread thread_;
};

TEST_F(WeightCacheTest, DownloadsOnceAndAgainIfCorrupt) {
  int64_t reported = 0;
  const auto path = ValueOrThrow(cache_.Fetch(kFile, [&](int64_t bytes) { reported = bytes; }));
  EXPECT_EQ(reported, 3);
  ValueOrThrow(cache_.Fetch(kFile));
  EXPECT_EQ(download_count_, 1);
  std::filesystem::resize_file(path, 1);
  EXPECT_EQ(ReadFile(ValueOrThrow(cache_.Fetch(kFile))), "abc");
}

TEST_F(WeightCacheTest, TruncatedOrCorruptDownloadLeavesNoFile) {
  for (const char* body : {"a", "abd"}) {
    body_ = body;
    EXPECT_THAT(cache_.Fetch(kFile).status().message(), testing::HasSubstr("HF_ENDPOINT"));
    EXPECT_FALSE(std::filesystem::exists(cache_.GetPath(kFile)));
  }
  body_ = "abc";
  EXPECT_EQ(ReadFile(ValueOrThrow(cache_.Fetch(kFile))), "abc");
}

TEST_F(WeightCacheTest, VerifiesLocalDirectoryWithoutDownloading) {
  cache_.local_directory = directory_.path();
  EXPECT_TRUE(IsInvalidArgumentWith(cache_.Fetch(kFile), {"no such file"}));
  directory_.Write("weights.bin", "abd");
  EXPECT_TRUE(IsInvalidArgumentWith(cache_.Fetch(kFile), {"SHA-256"}));
  const std::string path = directory_.Write("weights.bin", "abc");
  EXPECT_EQ(ValueOrThrow(cache_.Fetch(kFile)), path);
  EXPECT_EQ(download_count_, 0);
}

}  // namespace
}  // namespace epipole
