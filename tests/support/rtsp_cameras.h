// Rendered cameras that publish through a real RTSP server on loopback.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

#include "core/synth/renderer.h"
#include "tests/support/certificates.h"
#include "tests/support/cluster.h"

namespace epipole {

class MediaMtxProcess : public Daemon {
 public:
  static constexpr char kPassword[] = "0pen-Sesame";

  // With an `identity`, it also serves rtsps, at `tls_address`.
  explicit MediaMtxProcess(const std::optional<CertificateAuthority::Identity>& identity = {});
  const std::string& tls_address() const { return tls_address_; }
  std::string GetUrl(const std::string& path, const std::string& password = kPassword) const;

 private:
  const std::string tls_address_ = AllocateLoopbackAddress();
};

// Repeats one frame of a clip of a moving ball, until the test selects another.
class FakeRtspCameras {
 public:
  static constexpr double kFps = 15;
  static constexpr int kFrameCount = 30;

  explicit FakeRtspCameras(int camera_count);
  ~FakeRtspCameras();

  const synth::Renderer& renderer() const { return renderer_; }
  const synth::Rendering& current_frame() const { return frames_[frame_index_]; }
  MediaMtxProcess& server() { return server_; }
  std::string GetUrl(int camera) const {
    return server_.GetUrl(renderer_.rig().cameras[camera].id);
  }

  // Returns once the stream can be read. Sends one frame in every `stride`.
  // `encoder_options` are further options for ffmpeg.
  void StartPublishing(int camera, int stride = 1, const std::string& encoder_options = "");
  void StopPublishing(int camera);
  void SelectFrame(int index) { frame_index_ = index; }

  // The number of frame periods since construction. Each image encodes the tick of its capture.
  int GetTick() const;
  static int DecodeTick(const cv::Mat& image);

 private:
  struct Publisher;

  synth::Renderer renderer_;
  std::vector<synth::Rendering> frames_;
  MediaMtxProcess server_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::atomic<int> frame_index_ = 0;
  std::vector<std::unique_ptr<Publisher>> publishers_;
};

}  // namespace epipole
