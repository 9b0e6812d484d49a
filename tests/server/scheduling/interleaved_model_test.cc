// Light sessions beside heavy ones. The servers' clock is stopped, so a pause after a heavy batch
// lasts until the light step ends.
#include "server/scheduling/interleaved_model.h"

#include <algorithm>
#include <ranges>

#include "core/synth/world.h"
#include "core/tracking/tracker.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

constexpr int kLightImageWidth = 320;
constexpr int kHeavyImageWidth = 336;

// Records the calls to a model. Each call waits until the test has released it.
class BatchRecorder {
 public:
  struct Batch {
    bool is_heavy;
    size_t size;
  };

  void RunBatch(bool is_heavy, size_t size) {
    const absl::MutexLock lock(mutex_);
    batches_.push_back({is_heavy, size});
    const auto is_released = [&, index = CountLocked(is_heavy)] {
      return index <= released_counts_[is_heavy];
    };
    mutex_.Await(absl::Condition(&is_released));
  }
  // Lets the first `count` heavy or light batches finish.
  void ReleaseBatches(bool is_heavy, int64_t count = INT64_MAX) {
    const absl::MutexLock lock(mutex_);
    released_counts_[is_heavy] = count;
  }
  int64_t CountBatches(bool is_heavy) const {
    const absl::MutexLock lock(mutex_);
    return CountLocked(is_heavy);
  }
  std::vector<Batch> GetBatches() const {
    const absl::MutexLock lock(mutex_);
    return batches_;
  }

 private:
  int64_t CountLocked(bool is_heavy) const {
    return std::ranges::count(batches_, is_heavy, &Batch::is_heavy);
  }

  mutable absl::Mutex mutex_;
  std::vector<Batch> batches_;
  std::array<int64_t, 2> released_counts_ = {INT64_MAX, INT64_MAX};
};

// The fake model. It distinguishes the sessions by their image width.
struct RecordingObjectModel final : models::ObjectModel {
  explicit RecordingObjectModel(BatchRecorder& batch_recorder) : recorder(batch_recorder) {}
  ModelSpec spec() const override { return GetFakeModel().object_model()->spec(); }
  std::vector<models::InferenceResult> RunInference(
      std::span<const models::InferenceRequest> requests) const override {
    is_heavy = requests.front().crop.x.image_length == kHeavyImageWidth;
    EXPECT_EQ(requests.front().crop.x.image_length, requests.back().crop.x.image_length);
    recorder.RunBatch(is_heavy, requests.size());
    return GetFakeModel().object_model()->RunInference(requests);
  }
  void EncodeMemory(std::span<const models::MemoryUpdateRequest> requests) const override {
    recorder.RunBatch(is_heavy, requests.size());
    GetFakeModel().object_model()->EncodeMemory(requests);
  }

  static inline thread_local bool is_heavy = false;
  BatchRecorder& recorder;
};

struct RecordingDetector final : models::ObjectDetector {
  explicit RecordingDetector(BatchRecorder& batch_recorder) : recorder(batch_recorder) {}
  std::vector<models::TileDetections> Detect(std::span<const models::Tile> tiles) const override {
    recorder.RunBatch(tiles.front().crop.x.image_length == kHeavyImageWidth, tiles.size());
    return std::vector<models::TileDetections>(tiles.size());
  }

  BatchRecorder& recorder;
};

// Frame set 0 adds `target_count` copies of the stream's ball.
v1::FrameSet MakeFrameSetWithCopies(const SyntheticStream& source, int frame_number,
                                    int target_count) {
  v1::FrameSet frames = source.MakeFrameSet(frame_number);
  for (int i = 1; i < target_count && frame_number == 0; ++i) {
    *frames.add_add() = frames.add(0);
    frames.mutable_add(i)->set_id(absl::StrCat("copy", i));
  }
  return frames;
}

class Interleaving : public testing::Test {
 protected:
  static constexpr bool kHeavy = true;
  static constexpr bool kLight = false;

  void TearDown() override {
    recorder_.ReleaseBatches(kHeavy);
    recorder_.ReleaseBatches(kLight);
  }

  void StartServer(TrackingMode mode, const server::Options& options = {}) {
    mode_ = mode;
    LoadedModel model = GetFakeModel();
    model.device = std::make_shared<nn::Device>(false, 1);
    if (mode == TrackingMode::kPeople) {
      model.network = models::PeopleModel{std::make_shared<RecordingDetector>(recorder_)};
    } else {
      model.network = std::make_shared<RecordingObjectModel>(recorder_);
    }
    server_.emplace(options, model);
  }

  client::Session& OpenSession(const SyntheticStream& source) {
    v1::OpenSession open = source.MakeOpenRequest();
    if (mode_ == TrackingMode::kPeople) open.set_mode(v1::MODE_PEOPLE);
    return *sessions_.emplace_back(ValueOrThrow(server_->client().Open(open)));
  }

  v1::FrameSet MakeFrameSet(const SyntheticStream& source, int frame_number,
                            int target_count) const {
    v1::FrameSet frames = MakeFrameSetWithCopies(source, frame_number, target_count);
    if (mode_ == TrackingMode::kPeople) frames.clear_add();
    return frames;
  }

  void WaitUntilBatchCount(bool is_heavy, int64_t count) const {
    ASSERT_TRUE(WaitUntil([&] { return recorder_.CountBatches(is_heavy) >= count; }));
  }

  // Starts a light step while a heavy batch runs, and more heavy steps wait than a class has
  // threads. The heavy steps have several sizes. They initialise targets if `frame_number` is 0.
  void ExpectNoHeavyBatchDuringLightStep(int frame_number, int light_target_count) {
    constexpr std::array kHeavyTargetCounts = {12, 12, 12, 12, 24};
    for (const int target_count : kHeavyTargetCounts) {
      client::Session& heavy = OpenSession(heavy_source_);
      if (frame_number > 0) ValueOrThrow(heavy.Track(MakeFrameSet(heavy_source_, 0, target_count)));
    }
    client::Session& light = OpenSession(light_source_);
    const int64_t heavy_batch_count = recorder_.CountBatches(kHeavy) + 1;
    recorder_.ReleaseBatches(kHeavy, heavy_batch_count - 1);
    recorder_.ReleaseBatches(kLight, 0);
    for (const auto& [heavy, target_count] : std::views::zip(sessions_, kHeavyTargetCounts))
      ValueOrThrow(heavy->Send(MakeFrameSet(heavy_source_, frame_number, target_count)));
    WaitUntilBatchCount(kHeavy, heavy_batch_count);
    const int64_t running_step_count = mode_ == TrackingMode::kPeople ? 2 : 3;
    const int64_t step_count = frame_number * std::ssize(kHeavyTargetCounts) + running_step_count;
    const auto wait_until_steps_have_begun = [&](int64_t count) {
      ASSERT_TRUE(WaitUntil(
          [&] { return server_->GetMetric("stage_seconds_count{stage=\"queue\"}") == count; }));
    };
    wait_until_steps_have_begun(step_count);
    ValueOrThrow(light.Send(MakeFrameSet(light_source_, 0, light_target_count)));
    wait_until_steps_have_begun(step_count + 1);

    // From here on, only the arbiter delays heavy batches.
    recorder_.ReleaseBatches(kHeavy);
    WaitUntilBatchCount(kLight, 1);
    EXPECT_EQ(server_->GetMetric("tracked_frames_total"), step_count - running_step_count);
    recorder_.ReleaseBatches(kLight);
    EXPECT_TRUE(ValueOrThrow(light.Receive())->has_result());
    for (size_t i = 0; i < kHeavyTargetCounts.size(); ++i)
      EXPECT_TRUE(ValueOrThrow(sessions_[i]->Receive())->has_result());

    const std::vector<BatchRecorder::Batch> batches = recorder_.GetBatches();
    const auto after_light =
        std::ranges::find_last(batches, kLight, &BatchRecorder::Batch::is_heavy);
    EXPECT_EQ(std::ranges::count(batches.begin(), after_light.begin(), kHeavy,
                                 &BatchRecorder::Batch::is_heavy),
              heavy_batch_count);
    EXPECT_GT(after_light.size(), 2 * kHeavyTargetCounts.size());
    EXPECT_LE(std::ranges::max(batches, {}, &BatchRecorder::Batch::size).size, 16);
  }

  const SyntheticStream light_source_{2, kLightImageWidth};
  const SyntheticStream heavy_source_{8, kHeavyImageWidth};
  TrackingMode mode_ = TrackingMode::kObjects;
  BatchRecorder recorder_;
  std::optional<TestServer> server_;
  std::vector<std::unique_ptr<client::Session>> sessions_;
};

TEST_F(Interleaving, LightStepOvertakesStepsThatEncodeTemplates) {
  StartServer(TrackingMode::kObjects);
  ExpectNoHeavyBatchDuringLightStep(/*frame_number=*/0, /*light_target_count=*/1);
}

TEST_F(Interleaving, LightStepOvertakesStepsThatSearch) {
  StartServer(TrackingMode::kObjects);
  ExpectNoHeavyBatchDuringLightStep(/*frame_number=*/1, /*light_target_count=*/1);
}

TEST_F(Interleaving, StepOfSeveralBatchesOvertakesLargerSteps) {
  StartServer(TrackingMode::kObjects);
  ExpectNoHeavyBatchDuringLightStep(/*frame_number=*/0, /*light_target_count=*/12);
}

TEST_F(Interleaving, LightStepOvertakesHeavyStepsInPeopleMode) {
  StartServer(TrackingMode::kPeople);
  ExpectNoHeavyBatchDuringLightStep(/*frame_number=*/0, /*light_target_count=*/0);
}

TEST_F(Interleaving, ViewBudgetDoesNotMakeTemplateEncodingLight) {
  const auto tracker = CreateTracker(GetFakeModel());
  const SessionState state =
      ValueOrThrow(tracker->CreateState(synth::MakeRingRig(14, 64, 36), {.views_per_step = 1}));
  FrameSet frames;
  frames.frames.resize(14);
  frames.add.resize(16);
  EXPECT_EQ(tracker->EstimateCropCount(state, frames), 14 * 16);
}

TEST_F(Interleaving, CropEstimateAppliesViewBudgetOnlyToCalibratedViewsOfTrackedTargets) {
  const auto tracker = CreateTracker(GetFakeModel());
  SessionState state =
      ValueOrThrow(tracker->CreateState(synth::MakeRingRig(14, 64, 36), {.views_per_step = 1}));
  FrameSet frames;
  frames.frames.resize(14);
  Target& target = state.sot().targets.emplace_back();
  EXPECT_EQ(tracker->EstimateCropCount(state, frames), 14);
  target.motion.emplace();
  EXPECT_EQ(tracker->EstimateCropCount(state, frames), 1);
  for (const int view : {0, 1, 2}) state.rig.cameras[view].calibration.reset();
  EXPECT_EQ(tracker->EstimateCropCount(state, frames), 4);
  target.misses = {.steps = 100, .seconds = state.lifecycle.GetMaxCoastingSeconds() + 1};
  EXPECT_EQ(tracker->EstimateCropCount(state, frames), 14);
}

TEST_F(Interleaving, LongStepThatMakesProgressIsNotAHang) {
  StartServer(TrackingMode::kObjects);
  client::Session& heavy = OpenSession(heavy_source_);
  recorder_.ReleaseBatches(kHeavy, 0);
  ValueOrThrow(heavy.Send(MakeFrameSet(heavy_source_, 0, 24)));
  for (int batch = 1; batch <= 5; ++batch) {
    WaitUntilBatchCount(kHeavy, batch);
    server_->AdvanceClock(absl::Seconds(40));
    EXPECT_EQ(server_->GetHttpStatus("/readyz"), 200);
    recorder_.ReleaseBatches(kHeavy, batch);
  }
  recorder_.ReleaseBatches(kHeavy);
  EXPECT_TRUE(ValueOrThrow(heavy.Receive())->has_result());
}

TEST_F(Interleaving, StepOfDisconnectedSessionStopsAtNextBatch) {
  StartServer(TrackingMode::kObjects);
  recorder_.ReleaseBatches(kHeavy, 0);
  ValueOrThrow(OpenSession(heavy_source_).Send(MakeFrameSet(heavy_source_, 0, 24)));
  WaitUntilBatchCount(kHeavy, 1);
  sessions_.clear();
  ASSERT_TRUE(WaitUntil([&] { return server_->GetMetric("streams") == 0; }));
  recorder_.ReleaseBatches(kHeavy);
  server_.reset();
  EXPECT_EQ(recorder_.GetBatches().size(), 1);
}

TEST_F(Interleaving, OverloadShedsOnlyHeavySession) {
  StartServer(TrackingMode::kObjects, {.overload_latency = absl::Microseconds(1)});
  const TestServer other;
  const client::Client client = MakeClient({&*server_, &other});
  for (int i = 0; i < 4; ++i)
    sessions_.push_back(ValueOrThrow(client.Open(light_source_.MakeOpenRequest())));
  client::Session& heavy =
      *sessions_.emplace_back(ValueOrThrow(client.Open(heavy_source_.MakeOpenRequest())));
  recorder_.ReleaseBatches(kHeavy, 0);
  ValueOrThrow(heavy.Send(MakeFrameSet(heavy_source_, 0, 24)));
  WaitUntilBatchCount(kHeavy, 1);
  // The heavy step lasts for several handoff periods.
  for (int frame_number = 0; frame_number < 8; ++frame_number) {
    for (int i = 0; i < 4; ++i)
      ValueOrThrow(sessions_[i]->Track(light_source_.MakeFrameSet(frame_number)));
    server_->AdvanceClock(absl::Seconds(5));
  }
  EXPECT_EQ(server_->GetMetric("overloaded"), 1);
  recorder_.ReleaseBatches(kHeavy);
  EXPECT_TRUE(ValueOrThrow(heavy.Receive())->has_result());
  ValueOrThrow(heavy.Track(heavy_source_.MakeFrameSet(1)));
  EXPECT_EQ(server_->GetMetric("handoffs_total{reason=\"overloaded\"}"), 1);
  ValueOrThrow(other.client().GetSession(heavy.info().session_id()));
}

TEST(InterleavedModel, KeepsFusedViewsInOneBatchAndResultsInOrder) {
  // Returns each request's crop position, and the number of its group's requests in its batch.
  struct EchoModel final : models::ObjectModel {
    ModelSpec spec() const override { return {}; }
    std::vector<models::InferenceResult> RunInference(
        std::span<const models::InferenceRequest> requests) const override {
      std::vector<models::InferenceResult> results;
      for (const models::InferenceRequest& request : requests) {
        const auto group_size = std::ranges::count(requests, request.view_group.id,
                                                   [](auto& other) { return other.view_group.id; });
        results.push_back({.bev_heatmap = {static_cast<uint8_t>(request.crop.x.start),
                                           static_cast<uint8_t>(group_size)}});
      }
      return results;
    }
    void EncodeMemory(std::span<const models::MemoryUpdateRequest>) const override {}
  };
  server::BatchArbiter arbiter(absl::Now);
  server::DeviceQueue queue({.stream_count = 1, .batch_crops = 4});
  const LoadedModel model =
      server::MakeInterleavedModel({.network = std::make_shared<EchoModel>()}, queue, arbiter);
  const std::array<int, 3> targets{};
  std::vector<models::InferenceRequest> requests(21);
  for (int i = 0; i < std::ssize(requests); ++i) {
    requests[i].crop.x.start = i;
    requests[i].view_group.id = &targets[i % 3];
  }
  const auto results = model.object_model()->RunInference(requests);
  for (int i = 0; i < std::ssize(requests); ++i)
    EXPECT_THAT(results.at(i).bev_heatmap, testing::ElementsAre(i, 7));
}

TEST(InterleavedModel, ResultsOfRealModelDoNotDependOnBatchSize) {
  const SyntheticStream source(3, 320, 180, /*ball_count=*/3);
  const TestServer unsplit({.batch_crops = 1000}, GetDefaultModel());
  const TestServer split({.batch_crops = 2}, GetDefaultModel());
  const auto expected = ValueOrThrow(unsplit.client().Open(source.MakeOpenRequest()));
  const auto actual = ValueOrThrow(split.client().Open(source.MakeOpenRequest()));
  for (int frame_number = 0; frame_number < 4; ++frame_number) {
    v1::FrameSet frames = source.MakeFrameSet(frame_number);
    if (frame_number == 0) {  // Two targets that share their crops.
      *frames.add_add() = frames.add(0);
      frames.mutable_add()->rbegin()->set_id("copy");
    }
    EXPECT_TRUE(
        AreResultsEqual(ValueOrThrow(actual->Track(frames)), ValueOrThrow(expected->Track(frames))))
        << frame_number;
  }
}

}  // namespace
}  // namespace epipole
