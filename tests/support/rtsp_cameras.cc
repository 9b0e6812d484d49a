#include "tests/support/rtsp_cameras.h"

#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <opencv2/core.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"

namespace epipole {
namespace {

constexpr int kWidth = 320;
constexpr int kHeight = 180;
constexpr int kTickBits = 14;

cv::Rect GetBitRegion(int bit) { return {8 * bit, 0, 8, 8}; }

int CountOccurrences(const std::string& text, const std::string& substring) {
  int count = 0;
  for (size_t index = text.find(substring); index != std::string::npos;
       index = text.find(substring, index + 1))
    ++count;
  return count;
}

}  // namespace

MediaMtxProcess::MediaMtxProcess(const std::optional<CertificateAuthority::Identity>& identity) {
  constexpr char kConfig[] = R"(
rtspAddress: $0
rtspTransports: [tcp]
rtmp: no
hls: no
webrtc: no
srt: no
authInternalUsers:
  - {user: lab, pass: $1, permissions: [{action: publish}, {action: read}]}
paths: {all_others: }
)";
  constexpr char kTlsConfig[] = R"(
rtspEncryption: optional
rtspsAddress: $0
rtspServerCert: $1
rtspServerKey: $2
)";
  std::string config = absl::Substitute(kConfig, address_, kPassword);
  if (identity)
    config += absl::Substitute(kTlsConfig, tls_address_, identity->cert_file, identity->key_file);
  arguments_ = {"mediamtx", directory_.Write("mediamtx.yml", config)};
  Start();
}

std::string MediaMtxProcess::GetUrl(const std::string& path, const std::string& password) const {
  return absl::StrCat("rtsp://lab:", password, "@", address_, "/", path);
}

struct FakeRtspCameras::Publisher {
  ~Publisher() { encoder->SendSignal(SIGKILL); }  // Unblocks the writer thread.

  TempDirectory directory;
  std::optional<Process> encoder;
  std::jthread writer_thread;
};

FakeRtspCameras::FakeRtspCameras(int camera_count)
    : renderer_(synth::MakeRingRig(camera_count, kWidth, kHeight), synth::MakeOpenWorld(1)),
      publishers_(camera_count) {
  std::signal(SIGPIPE, SIG_IGN);
  for (int i = 0; i < kFrameCount; ++i) frames_.push_back(renderer_.Render(i / kFps));
}

FakeRtspCameras::~FakeRtspCameras() = default;

int FakeRtspCameras::GetTick() const {
  return static_cast<int>(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count() * kFps);
}

int FakeRtspCameras::DecodeTick(const cv::Mat& image) {
  int tick = 0;
  for (int bit = 0; bit < kTickBits; ++bit) {
    if (cv::mean(image(GetBitRegion(bit)))[1] > 128) tick |= 1 << bit;
  }
  return tick;
}

void FakeRtspCameras::StartPublishing(int camera, int stride, const std::string& encoder_options) {
  const std::string log_message =
      absl::StrCat("is publishing to path '", renderer_.rig().cameras[camera].id, "'");
  const int before = CountOccurrences(server_.process().out(), log_message);
  Publisher& publisher = *(publishers_[camera] = std::make_unique<Publisher>());
  const std::string pipe = publisher.directory / "images";
  mkfifo(pipe.c_str(), 0600);
  publisher.encoder.emplace(std::vector<std::string>{
      "bash", "-c",
      absl::Substitute("exec ffmpeg -probesize 32 -use_wallclock_as_timestamps 1 -f rawvideo "
                       "-pixel_format bgr24 -video_size $0x$1 -framerate 1000 -i $2 -threads 1 "
                       "-fps_mode passthrough -c:v libx264 -preset ultrafast -tune zerolatency "
                       "-qp 18 -g 4 -pix_fmt yuv420p $4 -f rtsp -rtsp_transport tcp $3",
                       kWidth, kHeight, pipe, GetUrl(camera), encoder_options)});
  publisher.writer_thread = std::jthread([=, this] {
    std::ofstream out(pipe, std::ios::binary);
    while (out) {
      const int tick = (GetTick() / stride + 1) * stride;
      std::this_thread::sleep_until(start_ + std::chrono::duration<double>(tick / kFps));
      const cv::Mat image = current_frame().images[camera].clone();
      for (int bit = 0; bit < kTickBits; ++bit) {
        image(GetBitRegion(bit)).setTo(cv::Scalar::all(255 * (tick >> bit & 1)));
      }
      out.write(image.ptr<char>(), kWidth * kHeight * 3L).flush();
    }
  });
  if (WaitUntil([&] { return CountOccurrences(server_.process().out(), log_message) > before; }))
    return;
  throw std::runtime_error("the camera did not start publishing: " + publisher.encoder->err() +
                           server_.process().out());
}

void FakeRtspCameras::StopPublishing(int camera) { publishers_[camera].reset(); }

}  // namespace epipole
