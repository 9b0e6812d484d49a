// Certificate verification and proxies, against MediaMTX and an HTTPS server on loopback.
#include <httplib.h>

#include <csignal>
#include <cstdlib>
#include <opencv2/core.hpp>

#include "core/media/image/codec.h"
#include "core/media/sources/live_reader.h"
#include "core/media/video/connection.h"
#include "core/media/video/source_url.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"
#include "tests/support/rtsp_cameras.h"

namespace epipole {
namespace {

// Sets an environment variable, or unsets it if `value` is null, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* original = std::getenv(name)) original_ = original;
    SetValue(value);
  }
  ~ScopedVariable() { SetValue(original_ ? original_->c_str() : nullptr); }

 private:
  void SetValue(const char* value) const {
    value != nullptr ? setenv(name_, value, /*replace=*/1) : unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> original_;
};

class FakeRtspsCamera {
 public:
  explicit FakeRtspsCamera(const CertificateAuthority::Identity& identity)
      : server_(identity),
        encoder_({"ffmpeg", "-re", "-f", "lavfi", "-i", "testsrc2=160x120:r=10", "-c:v", "libx264",
                  "-tune", "zerolatency", "-g", "2", "-f", "rtsp", "-rtsp_transport", "tcp",
                  server_.GetUrl("cam")}) {
    if (!WaitUntil([&] { return server_.process().out().contains("is publishing"); }))
      throw std::runtime_error(encoder_.err());
  }

  std::string GetUrl() const {
    return absl::StrCat("rtsps://lab:", MediaMtxProcess::kPassword, "@", server_.tls_address(),
                        "/cam");
  }

 private:
  MediaMtxProcess server_;
  Process encoder_;
};

// Serves Motion JPEG at /video, and a redirect to or a playlist of the URL in `?url=`.
class FakeHttpsCamera {
 public:
  explicit FakeHttpsCamera(const CertificateAuthority::Identity& identity)
      : server_(identity.cert_file.c_str(), identity.key_file.c_str()) {
    std::signal(SIGPIPE, SIG_IGN);
    server_.Get("/video.*", [this](const httplib::Request&, httplib::Response& response) {
      ++video_request_count_;
      const std::string part = "--frame\r\nContent-Type: image/jpeg\r\n\r\n" +
                               EncodeJpeg(cv::Mat::zeros(48, 64, CV_8UC3), 90) + "\r\n";
      response.set_content(part + part + part, "multipart/x-mixed-replace; boundary=frame");
    });
    server_.Get("/redirect", [](const httplib::Request& request, httplib::Response& response) {
      response.set_redirect(request.get_param_value("url"));
    });
    server_.Get("/list.m3u8", [](const httplib::Request& request, httplib::Response& response) {
      response.set_content("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n" +
                               request.get_param_value("url") + "\n#EXT-X-ENDLIST\n",
                           "application/vnd.apple.mpegurl");
    });
    port_ = server_.bind_to_any_port("127.0.0.1");
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
  }
  ~FakeHttpsCamera() { server_.stop(); }

  std::string GetUrl(const std::string& path, const std::string& host = "127.0.0.1") const {
    return absl::StrCat("https://", host, ":", port_, path);
  }
  int video_request_count() const { return video_request_count_; }

 private:
  httplib::SSLServer server_;
  std::atomic<int> video_request_count_ = 0;
  int port_;
  std::jthread thread_;
};

class CameraTls : public testing::Test {
 protected:
  static absl::Status ReadFirstPacket(const std::string& url, const std::string& cert_file = "") {
    ASSIGN_OR_RETURN(const auto connection,
                     live::Connection::Open(url, cert_file.empty() ? "" : ReadFile(cert_file),
                                            [] { return false; }));
    return connection->ReadPacket().status();
  }

  const ScopedVariable proxy_{"http_proxy", nullptr};
  const CertificateAuthority authority_;
  // Where MediaMTX listens.
  const std::string host_ = GetUrlHost("tcp://" + AllocateLoopbackAddress());
};

TEST_F(CameraTls, RtspsNeedsTrustedAuthority) {
  const FakeRtspsCamera camera(authority_.IssueCertificate("camera", host_));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadFirstPacket(camera.GetUrl()), {"not trusted"}));
  EXPECT_EQ(ReadFirstPacket(camera.GetUrl(), authority_.cert_file()), absl::OkStatus());
  const ScopedVariable trust_store("SSL_CERT_FILE", authority_.cert_file().c_str());
  EXPECT_EQ(ReadFirstPacket(camera.GetUrl()), absl::OkStatus());
}

TEST_F(CameraTls, RtspsNeedsMatchingAddressUnlessItsOwnCertificateIsTrusted) {
  const auto identity = authority_.IssueCertificate("camera", "127.255.255.254");
  const FakeRtspsCamera camera(identity);
  EXPECT_TRUE(IsInvalidArgumentWith(ReadFirstPacket(camera.GetUrl(), authority_.cert_file()),
                                    {"IP address mismatch"}));
  EXPECT_EQ(ReadFirstPacket(camera.GetUrl(), identity.cert_file), absl::OkStatus());
  EXPECT_FALSE(
      ReadFirstPacket(camera.GetUrl(), authority_.IssueCertificate("other", host_).cert_file).ok());
}

TEST_F(CameraTls, HttpsNeedsMatchingNameOrAddress) {
  const ScopedVariable trust_store("SSL_CERT_FILE", authority_.cert_file().c_str());
  const FakeHttpsCamera named(authority_.IssueCertificate("localhost", ""));
  const FakeHttpsCamera numbered(authority_.IssueCertificate("camera"));
  EXPECT_TRUE(
      IsInvalidArgumentWith(ReadFirstPacket(named.GetUrl("/video")), {"IP address mismatch"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadFirstPacket(numbered.GetUrl("/video", "localhost")),
                                    {"hostname mismatch"}));
  EXPECT_EQ(named.video_request_count() + numbered.video_request_count(), 0);
  EXPECT_EQ(ReadFirstPacket(named.GetUrl("/video", "localhost")), absl::OkStatus());
  EXPECT_EQ(ReadFirstPacket(numbered.GetUrl("/video")), absl::OkStatus());
}

TEST_F(CameraTls, RedirectsAndPlaylistEntriesAreVerified) {
  const ScopedVariable trust_store("SSL_CERT_FILE", authority_.cert_file().c_str());
  const FakeHttpsCamera trusted(authority_.IssueCertificate("camera"));
  const FakeHttpsCamera untrusted(CertificateAuthority().IssueCertificate("camera"));
  EXPECT_EQ(ReadFirstPacket(trusted.GetUrl("/redirect?url=" + trusted.GetUrl("/video"))),
            absl::OkStatus());
  for (const char* path : {"/redirect?url=", "/list.m3u8?url="}) {
    EXPECT_TRUE(IsInvalidArgumentWith(
        ReadFirstPacket(trusted.GetUrl(path + untrusted.GetUrl("/video.ts"))), {"not trusted"}))
        << path;
  }
  EXPECT_EQ(untrusted.video_request_count(), 0);
  // Nothing listens there, so an attempt to connect would be refused.
  const absl::Status status =
      ReadFirstPacket(trusted.GetUrl("/redirect?url=http://" + AllocateLoopbackAddress()));
  EXPECT_THAT(status.message(), testing::HasSubstr("Invalid argument"));
}

TEST_F(CameraTls, LoopbackCameraBypassesProxy) {
  const auto identity = authority_.IssueCertificate("camera");
  const FakeRtspsCamera camera(identity);
  const ScopedVariable proxy("http_proxy", ("http://" + AllocateLoopbackAddress()).c_str());
  const ScopedVariable exceptions("no_proxy", "example.com");
  ASSERT_THAT(ReadFirstPacket(camera.GetUrl(), identity.cert_file).message(),
              testing::HasSubstr("refused"));
  const Scene scene{.rig = {.cameras = {{"door"}}}, .sources = {camera.GetUrl()}};
  EXPECT_TRUE(ValueOrThrow(live::LiveReader::Open(scene, std::array{ReadFile(identity.cert_file)}))
                  ->IsUp(0));
  EXPECT_THAT(std::getenv("no_proxy"), testing::StartsWith("example.com,"));
}

TEST_F(CameraTls, TrackTrustsCertificateOnlyForTheNamedCamera) {
  const auto identity = authority_.IssueCertificate("camera");
  const FakeRtspsCamera camera(identity);
  const auto get_error = [&](const std::string& certificate) {
    const ProcessResult result = RunEpipole(
        {"track", "a=" + camera.GetUrl(), "b=" + camera.GetUrl(), "--camera-cert", certificate});
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, testing::Not(testing::HasSubstr(MediaMtxProcess::kPassword)));
    return result.err;
  };
  EXPECT_THAT(get_error("a=" + identity.cert_file),
              testing::ContainsRegex("camera 'b'.*not trusted"));
  EXPECT_THAT(get_error(identity.key_file), testing::HasSubstr("no PEM certificate"));
  // This is checked once every camera has sent frames.
  EXPECT_THAT(get_error(identity.cert_file), testing::HasSubstr("say what to track"));
}

}  // namespace
}  // namespace epipole
