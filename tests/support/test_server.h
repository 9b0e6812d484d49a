#pragma once

#include <atomic>
#include <initializer_list>

#include "clients/cpp/client.h"
#include "core/synth/renderer.h"
#include "server/server.h"
#include "tests/support/model.h"

namespace epipole {

// A real server on a loopback port, with a fake clock and a model that a test can block.
class TestServer {
 public:
  TestServer() : TestServer(server::Options()) {}
  explicit TestServer(server::Options options, LoadedModel model = GetFakeModel());
  ~TestServer();

  server::Server& server() { return *server_; }
  const std::string& address() const { return server_->address(); }
  // The client tries each address once when it opens a session.
  client::Client client(client::Options options = {}) const;

  // A blocked model hangs on its device.
  void SetModelBlocked(bool blocked);
  void WaitUntilModelIsCalled() const;
  void InjectModelFailures(int call_count);
  void AdvanceClock(absl::Duration duration);
  // The value of one series of /metrics, and the status of a probe, over HTTP.
  double GetMetric(const std::string& series) const;
  int GetHttpStatus(const std::string& path) const;

 private:
  class BlockingModel;
  std::shared_ptr<BlockingModel> blocking_model_;
  std::atomic<int64_t> now_s_ = 0;
  std::unique_ptr<server::Server> server_;
};

client::Client MakeClient(std::initializer_list<const TestServer*> servers,
                          client::Options options = {});

// Closes `session` and returns its remaining responses.
std::vector<v1::TrackResponse> CloseAndDrain(client::Session& session);

// Requests with rendered frames of moving balls.
class SyntheticStream {
 public:
  explicit SyntheticStream(int camera_count = 2, int width = 320, int height = 180,
                           int ball_count = 1);

  v1::OpenSession MakeOpenRequest(v1::Delivery delivery = v1::DELIVERY_LOSSLESS) const;
  // Frame 0 adds the balls.
  v1::FrameSet MakeFrameSet(int frame_number, std::optional<int> jpeg_quality = std::nullopt) const;
  TargetLabel GetGroundTruth(int frame_number) const;

 private:
  int ball_count_;
  synth::Renderer renderer_;
};

// Returns the results of an uninterrupted session for the first `frame_count` frame sets.
std::vector<v1::FrameResult> RunBaseline(const SyntheticStream& source, int frame_count,
                                         const LoadedModel& model = GetFakeModel());
// Compares bitwise, ignoring `durable`.
bool AreResultsEqual(v1::FrameResult a, v1::FrameResult b);

}  // namespace epipole
