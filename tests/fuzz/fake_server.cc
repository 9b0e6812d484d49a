#include "tests/fuzz/fake_server.h"

#include "absl/log/absl_check.h"
#include "cli/bench/synthetic_source.h"
#include "core/tracking/state.h"
#include "server/conversion/frames.h"
#include "server/conversion/result.h"
#include "server/conversion/rig.h"
#include "server/replica.h"
#include "tests/support/clip_video.h"
#include "tests/support/model.h"

namespace epipole::fuzz {
namespace {

// Detects one person at the centre of every input, and a low-score one beside it.
class FakeDetector final : public models::ObjectDetector, public models::BevModel {
 public:
  std::vector<models::TileDetections> Detect(std::span<const models::Tile> tiles) const override {
    for (const models::Tile& tile : tiles)
      ABSL_CHECK(tile.width > 0 && tile.width * tile.height < 1e6);
    return {tiles.size(),
            {{{{0.45F, 0.1F, 0.55F, 0.57F}, 0.99F, kColours}, {{0.5F, 0.2F, 0.7F, 1}, 0.4F}}}};
  }

  ModelSpec spec() const override { return {0.1, 2}; }
  models::BevResult RunInference(const models::BevRequest& request) const override {
    ABSL_CHECK(!request.views.empty() && request.rows > 0 && request.rows * request.columns < 1e6);
    const auto x = static_cast<float>(request.columns) / 2;
    const auto y = static_cast<float>(request.rows) / 2;
    models::BevResult result{.peaks = {{{{x, y}, {1, 2}}, 0.9F}, {{{x + 4, y}, {3, 4}}, 0.4F}}};
    result.peaks[0].colour_descriptors.assign(request.views.size(), kColours);
    for (const auto& [point, memory] : request.tracks) {
      result.tracks.push_back({{point[0] + memory.at(0), point[1]}, {memory.at(1), 0}});
    }
    return result;
  }

 private:
  static constexpr ColourDescriptor kColours{{9, 99, 199, 0, 50, 255}};
};

std::vector<LoadedModel> MakePeopleModels() {
  return {{.name = "detector",
           .network = models::PeopleModel{.detector = std::make_shared<FakeDetector>()},
           .digest = "detector"},
          {.name = "ground",
           .network = models::PeopleModel{.bev = std::make_shared<FakeDetector>()},
           .digest = "ground"}};
}

const synth::Renderer& GetRenderer() {
  static const synth::Renderer renderer(synth::MakeRingRig(2, 96, 64), synth::MakeOpenWorld(2));
  return renderer;
}

v1::OpenSession MakeOpenRequest(SessionKind kind) {
  v1::OpenSession open;
  *open.mutable_rig() = conversion::ToProto(GetRenderer().rig());
  if (kind == SessionKind::kObjects) return open;
  open.set_mode(v1::MODE_PEOPLE);
  open.set_model(kind == SessionKind::kBev ? "ground" : "detector");
  if (kind == SessionKind::kBev)
    *open.mutable_area() = conversion::ToProto(GroundArea{{-3, -3}, {3, 3}});
  return open;
}

v1::FrameSet MakeFrameSet(SessionKind kind, int number) {
  static std::map<int, v1::FrameSet> cache;
  if (!cache.contains(number)) {
    cache[number] =
        cli::ToFrameSet(GetRenderer(), GetRenderer().Render(number / 30.0), number, 2, 70);
  }
  v1::FrameSet frames = cache[number];
  if (kind != SessionKind::kObjects) frames.clear_add();
  if (kind == SessionKind::kDetector) {
    const Camera& camera = GetRenderer().rig().cameras[1];
    const Detection person{*ProjectCylinder(*camera.calibration, {0, 0}, kNominalHeightM)};
    *frames.mutable_frames(1) = conversion::ToProto(camera.id, {&person, 1}, number / 30.0);
  }
  return frames;
}

struct FakeClientStream final : server::ClientStream {
  void ReadNext() override {
    const absl::MutexLock lock(mutex);
    reading = true;
  }
  void Send(const v1::TrackResponse& response) override {
    const absl::MutexLock lock(mutex);
    responses.push_back(response);
  }
  size_t GetBacklogSize() const override { return 0; }
  void End(const absl::Status& status) override {
    const absl::MutexLock lock(mutex);
    final_status = status;
  }
  void CancelIfStalled() override {}

  // Returns false once the stream has ended.
  bool WaitForRead() {
    const auto is_ready = [this] { return reading || final_status; };
    const absl::MutexLock lock(mutex, absl::Condition(&is_ready));
    return std::exchange(reading, false) && !final_status;
  }

  absl::Mutex mutex;
  bool reading = false;
  std::optional<absl::Status> final_status;
  std::vector<v1::TrackResponse> responses;
};

void CheckResponse(const v1::TrackResponse& response) {
  ABSL_CHECK(response.rejected().reason() != v1::REJECTION_REASON_INTERNAL) << response.rejected();
  for (const TargetResult& target : conversion::FromProto(response.result()).targets) {
    ABSL_CHECK(!target.world || target.world->position.allFinite()) << response.result();
    for (const ViewResult& view : target.views) {
      ABSL_CHECK(std::isfinite(view.score) && (!view.box || view.box->BottomRight().allFinite()))
          << response.result();
    }
  }
  if (!response.has_snapshot()) return;
  const auto snapshot = conversion::ParseSnapshot(response.snapshot().state());
  ABSL_CHECK_OK(snapshot.status());
  ABSL_CHECK_OK(ValidateTemplateMemory(snapshot->state, GetFakeModel().object_model()->spec()));
  if (GetMode(snapshot->state) == TrackingMode::kPeople)
    ABSL_CHECK_OK(ValidateGroundPlane(snapshot->state.rig));
}

std::vector<v1::TrackResponse> TrackThreeFrames(SessionKind kind, const v1::TrackRequest& first,
                                                int first_frame) {
  std::vector requests = {first};
  for (int number = first_frame; number < first_frame + 3; ++number) {
    *requests.emplace_back().mutable_frames() = MakeFrameSet(kind, number);
  }
  return RunRequests(requests);
}

}  // namespace

Script MakeSeedScript(SessionKind kind) {
  Script script;
  *script.add_requests()->mutable_open() = MakeOpenRequest(kind);
  for (int number = 0; number < 6; ++number) {
    v1::FrameSet& frames = *script.add_requests()->mutable_frames() = MakeFrameSet(kind, number);
    if (number == 3) *frames.mutable_rig() = MakeOpenRequest(kind).rig();
    if (kind != SessionKind::kObjects) continue;
    if (number == 0) frames.mutable_add(1)->mutable_boxes()->erase("cam2");
    if (number == 2) *frames.add_correct() = MakeFrameSet(kind, 0).add(0);
    if (number == 5) frames.add_remove("ball2");
  }
  return script;
}

Script MakeVideoSeedScript(bool is_annex_b) {
  Script script = MakeSeedScript(SessionKind::kObjects);
  const int frame_count = script.requests_size() - 1;
  for (int camera = 0; camera < 2; ++camera) {
    std::vector<cv::Mat> images;
    images.reserve(frame_count);
    for (int number = 0; number < frame_count; ++number)
      images.push_back(GetRenderer().Render(number / 30.0).images[camera]);
    const auto clip = EncodedClip::Encode(images, {.is_h265 = camera == 1,
                                                   .b_frame_count = 2,
                                                   .is_open_gop = true,
                                                   .is_annex_b = is_annex_b,
                                                   .key_frame_interval = 3});
    for (int number = 0; number < frame_count; ++number) {
      v1::FrameSet& frames = *script.mutable_requests(number + 1)->mutable_frames();
      *frames.mutable_frames(camera)->mutable_video() = MakeClipVideo(clip, number);
    }
  }
  return script;
}

v1::SessionState MakeSeedState(SessionKind kind) {
  v1::SessionState state;
  ABSL_CHECK(state.ParseFromString(
      TrackThreeFrames(kind, MakeSeedScript(kind).requests(0), 0).back().snapshot().state()));
  ABSL_CHECK(kind == SessionKind::kObjects ? state.targets(0).has_motion()
                                           : state.mot().last_id() > 0);
  return state;
}

std::vector<v1::TrackResponse> ResumeAndTrack(std::string_view snapshot) {
  v1::TrackRequest resume;
  resume.mutable_resume()->mutable_snapshot()->set_state(snapshot);
  const auto parsed = conversion::ParseSnapshot(snapshot);
  SessionKind kind = SessionKind::kObjects;
  if (parsed.ok() && GetMode(parsed->state) == TrackingMode::kPeople) {
    kind = parsed->metadata.model_digest == "ground" ? SessionKind::kBev : SessionKind::kDetector;
  }
  return TrackThreeFrames(kind, resume, 3);
}

std::vector<v1::TrackResponse> RunRequests(std::vector<v1::TrackRequest> requests) {
  static server::Replica* const replica = [] {
    std::vector<LoadedModel> models = MakePeopleModels();
    models.push_back(GetFakeModel());
    return server::Replica::Create({}, models)->release();
  }();
  requests.emplace_back().mutable_snapshot();
  const auto client_stream = std::make_shared<FakeClientStream>();
  const auto session =
      replica->registry.AddStream(*replica->authenticator.Authenticate({}), client_stream).value();
  session->OnWriteDone();
  for (size_t sent = 0; client_stream->WaitForRead(); ++sent) {
    sent < requests.size() ? session->OnRequest(requests[sent]) : session->OnHalfClose();
  }
  session->OnDisconnect(/*is_cancelled=*/false);
  replica->registry.RemoveStream(session);

  ABSL_CHECK(!absl::IsInternal(*client_stream->final_status)) << *client_stream->final_status;
  ABSL_CHECK(!client_stream->final_status->ok() ||
             client_stream->responses.size() == requests.size());
  ABSL_CHECK(replica->metrics.queue_depth.Value() + replica->metrics.sessions.Value() == 0);
  for (const v1::TrackResponse& response : client_stream->responses) CheckResponse(response);
  return std::move(client_stream->responses);
}

}  // namespace epipole::fuzz
