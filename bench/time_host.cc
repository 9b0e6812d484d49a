// Measures the host's side of objects mode on a simulated device: CPU time, bytes and waits.
//
// It tracks a scene twice. The first pass runs the network on the CPU and records its outputs; the
// second replays them, so that the process's CPU time contains no network. The frames are decoded
// in advance and count as device memory, as NVDEC's are. A measured step passes through the
// scheduler and the device queue, and serialises its result, and a checkpoint each second.
#include <ctime>
#include <iostream>

#include "absl/strings/str_format.h"
#include "bench/simulated_executor.h"
#include "core/datasets/scene.h"
#include "core/datasets/targets_file.h"
#include "core/media/sources/scene_reader.h"
#include "core/model_registry/weight_cache.h"
#include "core/nn/runtime/allocator.h"
#include "core/tracking/health/frame_signature.h"
#include "server/conversion/result.h"
#include "server/conversion/snapshot.h"
#include "server/scheduling/scheduler.h"

namespace epipole::bench {
namespace {

constexpr int kWarmUpStepCount = 5;
constexpr int kMeasuredStepCount = 60;
constexpr int kStepsPerCheckpoint = 30;
constexpr std::chrono::milliseconds kDeviceLatency{3};

struct Clip {
  Rig rig;
  std::vector<std::shared_ptr<const FrameSet>> frame_sets;
};

absl::StatusOr<Clip> ReadClip(const std::string& directory) {
  ASSIGN_OR_RETURN(const Scene scene, FindScene({&directory, 1}, std::nullopt));
  if (!scene.targets_file) return InvalidArgument(directory, " has no init.json");
  ASSIGN_OR_RETURN(const std::vector<TargetSpec> targets, ReadTargetsFile(*scene.targets_file));
  ASSIGN_OR_RETURN(SceneReader reader, SceneReader::Open(scene));
  Clip clip{reader.rig()};
  for (int number = 0; number < kWarmUpStepCount + kMeasuredStepCount; ++number) {
    ASSIGN_OR_RETURN(const auto images, reader.ReadNext());
    if (!images) return InvalidArgument(directory, " has only ", number, " frames");
    FrameSet frames{.number = number};
    for (const auto& [camera, image] : std::views::zip(clip.rig.cameras, *images)) {
      if (!image) continue;
      Frame frame{image->pixels};
      frame.image.data = DeviceBuffer{frame.image.planes(), ComputeSignature(frame).cells};
      frames.frames.push_back({camera.id, frame, image->time_s});
    }
    for (const TargetSpec& target : targets) {
      if (target.first_frame == number) frames.add.push_back(target.init);
    }
    clip.frame_sets.push_back(std::make_shared<FrameSet>(std::move(frames)));
  }
  return clip;
}

absl::Status MeasureHostCost(const std::string& directory) {
  ASSIGN_OR_RETURN(const Clip clip, ReadClip(directory));
  const auto executor = std::make_shared<SimulatedExecutor>(
      SimulatedExecutor::Options{.latency = kDeviceLatency, .records_outputs = true});
  const auto fetch = [](const HubFile& file) { return WeightCache::FromEnvironment().Fetch(file); };
  ASSIGN_OR_RETURN(const auto models,
                   LoadModels(std::array{GetCatalog().front().name},
                              {.threads = 1, .fetch = fetch, .executor = executor}));
  const server::Options options{.batch_crops = static_cast<int>(models[0].device->max_batch())};
  server::Metrics metrics;
  server::DeviceHealth health(options, {});
  server::LatencyWindow latency_window(absl::Now());
  server::Scheduler scheduler(options, metrics, health, latency_window);
  const auto tracker = CreateTracker(scheduler.InterleaveModel(models[0]));

  double cpu_s = 0;
  double view_count = 0;
  double initial_crop_count = 0;
  const auto count_crops = [&] { return metrics.batch_crops.Collect().histogram.sample_sum; };
  for (const bool is_replay : {false, true}) {
    if (is_replay) executor->StartReplay();
    ASSIGN_OR_RETURN(SessionState initial_state, tracker->CreateState(clip.rig, {}));
    auto state = std::make_shared<const SessionState>(std::move(initial_state));
    std::clock_t start = 0;
    for (const auto& frames : clip.frame_sets) {
      if (frames->number == kWarmUpStepCount) {
        executor->TakeCounters();
        view_count = 0;
        initial_crop_count = count_crops();
        start = std::clock();
      }
      ASSIGN_OR_RETURN(StepOutput output,
                       scheduler.RunStandaloneStep({tracker.get(), state, frames}));
      state = std::make_shared<SessionState>(std::move(output.state));
      std::ignore = conversion::ToProto(output.result).SerializeAsString();
      if ((frames->number + 1 - kWarmUpStepCount) % kStepsPerCheckpoint == 0)
        std::ignore = conversion::SerialiseSnapshot({}, *state);
      for (const Target& target : state->GetTargets())
        view_count +=
            static_cast<double>(std::ranges::count_if(target.views, &ViewTrack::HasTemplate));
    }
    cpu_s = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  }

  const SimulatedExecutor::Counters counters = executor->TakeCounters();
  const double crop_count = count_crops() - initial_crop_count;
  const auto divide = [](int64_t total, double count) {
    return static_cast<double>(total) / count;
  };
  std::cout << absl::StrFormat(
      "simulated device: %.1f target views and %.1f crops per step\n"
      "host CPU per target view: %.3f ms\n"
      "bytes per crop: %.0f up, %.0f down, and %.0f for checkpoints\n"
      "waits per step: %.2f\n",
      view_count / kMeasuredStepCount, crop_count / kMeasuredStepCount, 1e3 * cpu_s / view_count,
      divide(counters.input_bytes + counters.uploaded_bytes, crop_count),
      divide(counters.output_bytes, crop_count), divide(counters.downloaded_bytes, crop_count),
      divide(counters.wait_count, kMeasuredStepCount));
  return absl::OkStatus();
}

}  // namespace
}  // namespace epipole::bench

int main(int argc, char** argv) try {
  epipole::nn::ConfigureMallocRetention();
  const absl::Status status = argc == 2
                                  ? epipole::bench::MeasureHostCost(argv[1])
                                  : epipole::InvalidArgument("usage: epipole_time_host SCENE");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
