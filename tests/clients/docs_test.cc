// Runs the C++ blocks of docs/api.md, which CMake has put into headers.
#include <fstream>

#include "api_block_1.h"
#include "api_block_2.h"
#include "api_block_3.h"
#include "core/media/image/codec.h"
#include "tests/support/certificates.h"
#include "tests/support/expect.h"
#include "tests/support/test_server.h"

static_assert(EPIPOLE_API_BLOCKS == 3, "run each block of docs/api.md");

namespace epipole {
namespace {

// A red parcel that starts in the examples' box, and moves 4 pixels a frame.
cv::Mat RenderDoorFrame(int number) {
  cv::Mat image(720, 1280, CV_8UC3, cv::Scalar::all(200));
  image(cv::Rect(410 + 4 * number, 220, 64, 80)) = cv::Scalar(30, 30, 200);
  return image;
}

TEST(ApiDocs, TracksAnObject) {
  const TestServer server({}, GetDefaultModel());
  std::vector<std::string> jpegs(4);
  for (int number = 0; number < 4; ++number)
    jpegs[number] = EncodeJpeg(RenderDoorFrame(number), 90);
  testing::internal::CaptureStdout();
  const absl::Status status = Follow(server.client(), jpegs);
  std::istringstream printed(testing::internal::GetCapturedStdout());
  ValueOrThrow(status);
  for (int number = 0; number < 4; ++number) {
    double x = 0;
    printed >> x;
    EXPECT_NEAR(x, 410 + 4 * number, 3);
  }
}

TEST(ApiDocs, ConnectsWithTlsAndAToken) {
  const CertificateAuthority authority;
  const auto [cert_file, key_file] = authority.IssueCertificate("tracker", "127.0.0.1");
  const TempDirectory directory;
  server::Options options;
  options.tls_cert = cert_file;
  options.tls_key = key_file;
  options.tenants = directory.Write(
      "tenants.json", R"({"tenants": [{"name": "lab", "tokens": ["0123456789abcdef"]}]})");
  const TestServer server(options);
  const client::Client client = Connect({server.address()}, authority.cert_file(),
                                        directory.Write("token", "0123456789abcdef\n"));
  EXPECT_GT(ValueOrThrow(client.ListModels()).models_size(), 0);
}

TEST(ApiDocs, SendsRegions) {
  const TestServer server({}, GetDefaultModel());
  v1::OpenSession open;
  open.mutable_rig()->add_cameras()->set_id("door");
  const auto session = ValueOrThrow(server.client().Open(open));
  // Without targets, the server requests one block.
  for (int number = 0; number < 6; ++number) {
    const cv::Mat image = RenderDoorFrame(number);
    ValueOrThrow(SendRegion(*session, number, image.data, image.cols, image.rows));
  }
  const auto responses = CloseAndDrain(*session);
  ASSERT_EQ(responses.size(), 6);
  for (const v1::TrackResponse& response : responses) {
    EXPECT_TRUE(response.result().cameras(0).has_skew_s()) << response.DebugString();
  }
}

}  // namespace
}  // namespace epipole
