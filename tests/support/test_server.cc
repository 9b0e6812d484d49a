#include "tests/support/test_server.h"

#include <ATen/core/Tensor.h>

#include "cli/bench/synthetic_source.h"
#include "server/conversion/rig.h"
#include "tests/support/cluster.h"
#include "tests/support/expect.h"

namespace epipole {

class TestServer::BlockingModel final : public models::ObjectModel {
 public:
  ModelSpec spec() const override { return model->spec(); }
  std::vector<models::InferenceResult> RunInference(
      std::span<const models::InferenceRequest> requests) const override {
    device->Run("gate", {}, [this](const nn::Tensors& inputs) {
      called = true;
      called.notify_all();
      blocked.wait(true);
      return inputs;
    });
    if (remaining_failures-- > 0)
      throw std::runtime_error("injected device failure\nframe #0: a backtrace");
    return model->RunInference(requests);
  }
  void EncodeMemory(std::span<const models::MemoryUpdateRequest> requests) const override {
    model->EncodeMemory(requests);
  }

  const std::shared_ptr<nn::Device> device = std::make_shared<nn::Device>(false, 1);
  std::atomic<bool> blocked = false;
  mutable std::atomic<bool> called = false;
  mutable std::atomic<int> remaining_failures = 0;
  std::shared_ptr<const ObjectModel> model;
};

TestServer::TestServer(server::Options options, LoadedModel model)
    : blocking_model_(std::make_shared<BlockingModel>()) {
  options.listen = options.admin = "127.0.0.1:0";
  options.now = [this] { return absl::FromUnixSeconds(now_s_); };
  if (model.mode() == TrackingMode::kObjects) {
    blocking_model_->model = model.object_model();
    model.network = blocking_model_;
    model.device = blocking_model_->device;
  }
  server_ = ValueOrThrow(server::Server::Start(options, {model}));
}

TestServer::~TestServer() { SetModelBlocked(false); }

client::Client TestServer::client(client::Options options) const {
  return MakeClient({this}, std::move(options));
}

void TestServer::SetModelBlocked(bool blocked) {
  blocking_model_->called = false;
  blocking_model_->blocked = blocked;
  blocking_model_->blocked.notify_all();
}

void TestServer::WaitUntilModelIsCalled() const { blocking_model_->called.wait(false); }
void TestServer::InjectModelFailures(int call_count) {
  blocking_model_->remaining_failures = call_count;
}

void TestServer::AdvanceClock(absl::Duration duration) {
  server_->RunPeriodicTasks();
  now_s_ += absl::ToInt64Seconds(duration);
  server_->RunPeriodicTasks();
}

double TestServer::GetMetric(const std::string& series) const {
  return FetchMetric(server_->admin_address(), series);
}

int TestServer::GetHttpStatus(const std::string& path) const {
  return epipole::GetHttpStatus(server_->admin_address(), path);
}

client::Client MakeClient(std::initializer_list<const TestServer*> servers,
                          client::Options options) {
  for (const TestServer* server : servers) options.addresses.push_back(server->address());
  options.open_timeout = absl::ZeroDuration();
  options.stall_timeout = absl::Minutes(1);  // A slow machine must not trigger a failover.
  return client::Client(std::move(options));
}

std::vector<v1::TrackResponse> CloseAndDrain(client::Session& session) {
  session.Close();
  std::vector<v1::TrackResponse> responses;
  while (auto response = ValueOrThrow(session.Receive())) responses.push_back(*std::move(response));
  return responses;
}

SyntheticStream::SyntheticStream(int camera_count, int width, int height, int ball_count)
    : ball_count_(ball_count),
      renderer_(synth::MakeRingRig(camera_count, width, height), synth::MakeOpenWorld(ball_count)) {
}

v1::OpenSession SyntheticStream::MakeOpenRequest(v1::Delivery delivery) const {
  v1::OpenSession open;
  *open.mutable_rig() = conversion::ToProto(renderer_.rig());
  open.set_delivery(delivery);
  return open;
}

v1::FrameSet SyntheticStream::MakeFrameSet(int frame_number,
                                           std::optional<int> jpeg_quality) const {
  return cli::ToFrameSet(renderer_, renderer_.Render(frame_number / renderer_.rig().fps),
                         frame_number, ball_count_, jpeg_quality);
}

TargetLabel SyntheticStream::GetGroundTruth(int frame_number) const {
  return renderer_.Render(frame_number / renderer_.rig().fps).labels.front();
}

std::vector<v1::FrameResult> RunBaseline(const SyntheticStream& source, int frame_count,
                                         const LoadedModel& model) {
  const TestServer server({}, model);
  const auto session = ValueOrThrow(server.client().Open(source.MakeOpenRequest()));
  std::vector<v1::FrameResult> results(frame_count);
  for (int frame_number = 0; frame_number < frame_count; ++frame_number) {
    results[frame_number] = ValueOrThrow(session->Track(source.MakeFrameSet(frame_number)));
  }
  return results;
}

bool AreResultsEqual(v1::FrameResult a, v1::FrameResult b) {
  a.clear_durable();
  b.clear_durable();
  return a.SerializeAsString() == b.SerializeAsString();
}

}  // namespace epipole
