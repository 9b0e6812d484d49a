#include <CLI/CLI.hpp>

#include "absl/strings/str_format.h"
#include "cli/bench/synthetic_source.h"
#include "cli/common/backend.h"
#include "cli/common/console.h"
#include "cli/common/model_flags.h"
#include "cli/track/result_file.h"
#include "cli/track/stream_loop.h"
#include "core/eval/sot_accumulator.h"
#include "core/visualisation/result_video.h"
#include "server/conversion/result.h"
#include "server/conversion/rig.h"

namespace epipole::cli {
namespace {

struct DemoFlags {
  std::filesystem::path directory = "epipole-demo";
  int frames = 240;
  ModelFlags model;
};

absl::StatusOr<SotAccumulator> TrackDemoScene(const DemoFlags& flags, const Backend& backend) {
  const synth::Renderer renderer(synth::MakeRingRig(4, 640, 360), synth::MakeDemoWorld());
  ASSIGN_OR_RETURN(auto video, ResultVideo::Create(flags.directory / "demo.mp4", renderer.rig()));
  ASSIGN_OR_RETURN(auto file, ResultFile::Create(flags.directory / "demo.csv"));
  v1::OpenSession open;
  *open.mutable_rig() = conversion::ToProto(renderer.rig());
  ASSIGN_OR_RETURN(const auto session, backend.OpenSession(open));

  Progress progress("tracking", "frames", flags.frames);
  std::vector<TargetLabel> ground_truth;
  SotAccumulator accuracy;
  const auto next_request = [&]() -> std::optional<OutgoingRequest> {
    const int64_t number = std::ssize(ground_truth);
    if (number == flags.frames) return std::nullopt;
    const auto rendering = renderer.Render(static_cast<double>(number) / renderer.rig().fps);
    ground_truth.push_back(rendering.labels.front());
    return OutgoingRequest{
        ToFrameSet(renderer, rendering, number, /*target_count=*/1, /*jpeg_quality=*/90),
        rendering.images};
  };
  const auto record_response = [&](const CompletedRequest& completed) -> absl::Status {
    if (completed.response.has_rejected()) return client::ToStatus(completed.response.rejected());
    const StepResult result = conversion::FromProto(completed.response.result());
    accuracy.Add(ground_truth[result.frame], result.targets.front());
    progress.Update(result.frame + 1);
    RETURN_IF_ERROR(file.Write(completed.response.result()));
    return video.Write(completed.images, result);
  };
  RETURN_IF_ERROR(StreamFrameSets(*session, next_request, record_response));
  RETURN_IF_ERROR(video.Close());
  RETURN_IF_ERROR(file.Close());
  return accuracy;
}

absl::Status RunDemo(const DemoFlags& flags) {
  std::filesystem::create_directories(flags.directory);
  OutputGuard guard;
  flags.model.AddInputs(guard);
  ASSIGN_OR_RETURN(const auto video_lock,
                   guard.LockOutput("--folder", flags.directory / "demo.mp4"));
  ASSIGN_OR_RETURN(const auto csv_lock, guard.LockOutput("--folder", flags.directory / "demo.csv"));
  ASSIGN_OR_RETURN(const Backend backend, Backend::Start(flags.model, /*options=*/{}));
  InstallInterruptHandler();
  absl::FPrintF(stderr, "Following one of three identical balls with four cameras\n");
  ASSIGN_OR_RETURN(const SotAccumulator accuracy, TrackDemoScene(flags, backend));
  absl::PrintF(
      "Against the ground truth:\n"
      "  box AUC              %5.1f\n"
      "  visibility accuracy  %5.1f\n"
      "  median ground error  %5.1f cm\n"
      "The video is %s\n",
      100 * accuracy.ComputeAuc(), 100 * accuracy.ComputeVisibilityAccuracy(),
      100 * accuracy.ComputeMedianGroundError(),
      std::filesystem::absolute(flags.directory / "demo.mp4").string());
  return absl::OkStatus();
}

}  // namespace

Action DefineDemoCommand(CLI::App& command) {
  const auto flags = std::make_shared<DemoFlags>();
  command.add_option("--folder", flags->directory, "For demo.mp4 and demo.csv")
      ->capture_default_str();
  command.add_option("--frames", flags->frames, "Number of frames, at 30 fps")
      ->check(CLI::Range(1, 100000))
      ->capture_default_str();
  flags->model.AddToCommand(command);
  return [flags] { return RunDemo(*flags); };
}

}  // namespace epipole::cli
