#include <sys/resource.h>

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>

#include "absl/strings/str_format.h"
#include "cli/bench/bench_clip.h"
#include "cli/bench/load_generator.h"
#include "cli/commands.h"
#include "cli/common/backend.h"
#include "cli/common/flags.h"
#include "core/base/limits.h"

namespace epipole::cli {
namespace {

constexpr int kLatencyFrames = 100;
constexpr int kDefaultWarmUpFrames = 5;

rusage GetResourceUsage() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage;
}

double GetCpuSeconds() {
  const rusage usage = GetResourceUsage();
  return absl::ToDoubleSeconds(absl::DurationFromTimeval(usage.ru_utime) +
                               absl::DurationFromTimeval(usage.ru_stime));
}

// Cumulative values, whose differences cover the measured interval.
struct BenchCounters {
  absl::Time time;
  double cpu_s = 0;
  std::map<server::Stage, double> stage_s;  // Empty if the servers are remote.
};

BenchCounters ReadBenchCounters(const Backend& backend) {
  BenchCounters counters{absl::Now(), GetCpuSeconds()};
  if (backend.local_server() == nullptr) return counters;
  using enum server::Stage;
  for (const server::Stage stage : {kDecode, kModel, kMemory, kConsensus})
    counters.stage_s[stage] = backend.local_server()->metrics().GetTotalSeconds(stage);
  return counters;
}

BenchmarkStats SumStats(std::span<const BenchmarkStats> sessions) {
  BenchmarkStats total;
  for (const BenchmarkStats& session : sessions) total.Add(session);
  return total;
}

// Returns the metrics by name, as docs/benchmarks.md lists them.
absl::StatusOr<nlohmann::ordered_json> RunBenchmark(const Backend& backend, const BenchClip& clip,
                                                    BenchLoad load, bool measures_latency) {
  BenchCounters start;
  ASSIGN_OR_RETURN(auto sessions,
                   GenerateLoad(backend, clip, load, [&] { start = ReadBenchCounters(backend); }));
  const BenchCounters end = ReadBenchCounters(backend);
  BenchmarkStats stats = SumStats(sessions);
  const double steps = stats.steps;
  if (steps == 0) return absl::UnavailableError("every frame set was skipped");
  const double seconds = absl::ToDoubleSeconds(stats.last_response_time - start.time);
  nlohmann::ordered_json metrics = {{"steps_a_second", steps / seconds},
                                    {"views_a_second", stats.searched_views / seconds},
                                    {"skipped", stats.skipped},
                                    {"targets", stats.targets / steps},
                                    {"visible_views", stats.visible_views / steps},
                                    {"looked_at_views", stats.searched_views / steps},
                                    {"sent_kb", stats.sent_bytes / (steps + stats.skipped) / 1000},
                                    {"cpu_ms", 1000 * (end.cpu_s - start.cpu_s) / steps}};
  for (const auto& [stage, total_s] : end.stage_s) {
    metrics[absl::StrCat(server::kStageNames[std::to_underlying(stage)], "_ms")] =
        1000 * (total_s - start.stage_s[stage]) / steps;
  }
  if (load.fps) {
    const double send_hz = *load.fps / load.stride;
    const double min_steps = std::ranges::min_element(sessions, {}, &BenchmarkStats::steps)->steps;
    metrics["tracked_hz"] = send_hz * steps / (steps + stats.skipped);
    metrics["tracked_hz_min"] = send_hz * min_steps / load.frames;
  } else if (!load.one_at_a_time && measures_latency) {
    load.frames = std::min(load.frames, kLatencyFrames);
    load.one_at_a_time = true;
    ASSIGN_OR_RETURN(sessions, GenerateLoad(backend, clip, load, [] {}));
    stats = SumStats(sessions);
  }
  if (measures_latency) {
    std::vector<double>& latencies = stats.latencies_ms;
    std::ranges::sort(latencies);
    metrics["latency_mean_ms"] = std::reduce(latencies.begin(), latencies.end()) / stats.steps;
    metrics["latency_p50_ms"] = latencies[latencies.size() / 2];
    metrics["latency_p99_ms"] = latencies[latencies.size() * 99 / 100];
  }
  metrics["peak_memory_mb"] = static_cast<double>(GetResourceUsage().ru_maxrss) * 1024 / 1e6;
  return metrics;
}

struct BenchFlags : BenchClip::Options, BenchLoad {
  ServerFlags servers;
  bool no_failover = false;
  bool no_latency = false;
  std::optional<int> warm_up;
  ModelFlags model;
  bool json = false;
};

absl::Status RunBench(BenchFlags flags) {
  RETURN_IF_ERROR(AnnotateStatus("--size", ValidateImageSize(flags.size.first, flags.size.second)));
  if (flags.people > 0)
    flags.model.SetDefaultPeopleModel(flags.detections, flags.servers.has_addresses());
  flags.warm_up_frames =
      flags.warm_up.value_or(flags.fps || !flags.video.empty() ? kDefaultWarmUpFrames : 0);
  flags.max_copied_frames = int64_t{flags.warm_up_frames + flags.frames - 1} * flags.stride + 1;
  ASSIGN_OR_RETURN(const BenchClip clip, BenchClip::Create(flags, flags.servers.regions));
  if (const auto limit = clip.GetFrameLimit()) {
    flags.frames = std::min(
        flags.frames, static_cast<int>((*limit - 1) / flags.stride + 1) - flags.warm_up_frames);
    if (flags.frames < 1)
      return InvalidArgument("the scene has ", *limit, " frames, which all go to the --warm-up");
  }
  client::Options options = flags.servers.ToOptions();
  options.failover = !flags.no_failover;
  ASSIGN_OR_RETURN(const Backend backend, Backend::Start(flags.model, options));
  ASSIGN_OR_RETURN(const auto metrics, RunBenchmark(backend, clip, flags, !flags.no_latency));
  if (flags.json) {
    std::cout << metrics << '\n';
    return absl::OkStatus();
  }
  for (const auto& [name, value] : metrics.items()) {
    absl::PrintF("%-16s %10.2f\n", name, value.get<double>());
  }
  return absl::OkStatus();
}

}  // namespace

Action DefineBenchCommand(CLI::App& command) {
  const auto flags = std::make_shared<BenchFlags>();
  const auto add_count = [&](const char* name, int& count, int max, const char* description) {
    command.add_option(name, count, description)->check(CLI::Range(1, max))->capture_default_str();
  };
  add_count("--cameras", flags->cameras, kMaxCameras, "Number of cameras, in a ring");
  add_count("--targets", flags->targets, 64, "Targets per session");
  CLI::Option* people =
      command.add_option("--people", flags->people, "Number of people, instead of targets")
          ->check(CLI::Range(1, kMaxPeople))
          ->excludes("--targets");
  command.add_flag("--detections", flags->detections, "Send detections instead of images")
      ->needs(people);
  command.add_flag("--ceiling", flags->ceiling, "Use a grid of ceiling cameras")->needs(people);
  add_count("--sessions", flags->sessions, 64, "Concurrent sessions");
  add_count("--frames", flags->frames, 10'000'000, "Frame sets per session");
  command
      .add_option("--warm-up", flags->warm_up,
                  "Frame sets before the measurement; 5 with --video or --fps, and otherwise 0")
      ->check(CLI::Range(0, 10'000));
  add_count("--stride", flags->stride, 30, "Camera frames per frame set; video sends all packets");
  command.add_option("--size", flags->size, "Image size; 1920x1080 by default")
      ->type_name("WxH")
      ->delimiter('x');
  command.add_option("--jpeg", flags->jpeg_quality, "Send JPEG of this quality, not raw pixels")
      ->check(CLI::Range(1, 100));
  command.add_flag("--no-consensus", flags->no_consensus, "Let each camera track by itself")
      ->excludes(people);
  AddViewsPerStepFlag(command, flags->views_per_step);
  command.add_option("scene", flags->scene, "Loop its first frames instead of a rendered clip")
      ->excludes("--cameras", "--targets", "--people", "--size");
  command.add_option("--fps", flags->fps, "Open live sessions, with cameras at this rate")
      ->check(MakeRangeValidator(0.1, 1000));
  command.add_flag("--one-at-a-time", flags->one_at_a_time,
                   "Await each result before sending more");
  command.add_flag("--no-latency", flags->no_latency,
                   "Skip the second run, which measures latency");
  command.add_flag("--json", flags->json, "Print one JSON object");
  flags->servers.AddToCommand(command, "Benchmark these servers instead of an in-process one");
  flags->servers.AddRegionsFlag(command);
  command
      .add_option("--video", flags->video,
                  "Send video: the clip in this codec, or the scene's own packets")
      ->check(CLI::IsMember({"h264", "h265", "copy"}))
      ->excludes("--jpeg", "--detections", "--regions");
  command.add_flag("--no-failover", flags->no_failover, "Request no snapshots")->needs("--server");
  flags->model.AddToCommand(command);
  return [flags] { return RunBench(*flags); };
}

}  // namespace epipole::cli
