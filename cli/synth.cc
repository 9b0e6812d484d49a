#include <CLI/CLI.hpp>
#include <mutex>

#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/flags.h"
#include "cli/common/output_guard.h"
#include "core/base/directory.h"
#include "core/base/limits.h"
#include "core/base/thread_pool.h"
#include "core/nn/runtime/cpu_limit.h"
#include "core/synth/random_scene.h"

namespace epipole::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kDefaultPeopleCount = 16;
constexpr int64_t kMaxLabels = 20'000'000;
constexpr int64_t kMaxPixels = 8 * 3840 * 2160;  // Each takes about 40 bytes to render.

struct SynthFlags {
  fs::path directory;
  synth::SceneOptions scene;
  int scenes = 1;
  int seed = 1;
};

absl::Status ValidateSceneOptions(const synth::SceneOptions& scene) {
  if (!scene.images && (scene.width % 2 != 0 || scene.height % 2 != 0)) {
    return InvalidArgument("a video's --width and --height must be even; or add --images");
  }
  if (int64_t{scene.width} * scene.height * scene.cameras > kMaxPixels) {
    return InvalidArgument("the cameras have more than ", kMaxPixels,
                           " pixels together; give fewer, or a smaller size");
  }
  if (scene.targets > scene.count + scene.distractors) {
    return InvalidArgument("--targets is more than --count and --look-alikes together");
  }
  if (int64_t{scene.count + scene.distractors} * scene.cameras * scene.frames > kMaxLabels) {
    return InvalidArgument("a scene would have more than ", kMaxLabels,
                           " boxes; give fewer --frames");
  }
  return absl::OkStatus();
}

absl::Status RunSynth(const SynthFlags& flags) {
  RETURN_IF_ERROR(ValidateSceneOptions(flags.scene));
  const fs::path directory = NormalisePath(flags.directory);
  ASSIGN_OR_RETURN(const OutputLock lock, OutputGuard::LockDirectory(directory));
  if (!fs::is_empty(directory)) {
    return InvalidArgument(flags.directory.string(),
                           " exists, and is never overwritten; name a new directory");
  }
  InstallInterruptHandler();
  Progress progress("rendering", "frames", int64_t{flags.scenes} * flags.scene.frames);
  std::mutex mutex;
  int64_t completed_count = 0;
  const auto on_frame = [&] {
    const std::lock_guard progress_lock(mutex);
    progress.Update(++completed_count);
    return IsInterrupted() ? absl::CancelledError("interrupted; only complete scenes are kept")
                           : absl::OkStatus();
  };
  return ParallelFor(flags.scenes, nn::CountAvailableCpus(), [&](int64_t i) {
    const int64_t seed = flags.seed + i;
    return synth::WriteRandomScene(
        flags.scene, seed,
        flags.scenes == 1 ? directory : directory / absl::StrFormat("seed-%06d", seed), on_frame);
  });
}

}  // namespace

Action DefineSynthCommand(CLI::App& command) {
  const auto flags = std::make_shared<SynthFlags>();
  synth::SceneOptions& scene = flags->scene;
  const auto add_number = [&](const char* name, auto& value, int min, int max,
                              const char* description) {
    return command.add_option(name, value, description)
        ->capture_default_str()
        ->check(MakeRangeValidator(min, max));
  };
  command
      .add_option("folder", flags->directory,
                  "A new directory for the scene, or for one scene per seed")
      ->required();
  CLI::Option* people = command.add_flag("--people", scene.people, "A crowd, instead of objects");
  add_number("--scenes", flags->scenes, 1, 1'000'000, "Number of scenes, with consecutive seeds");
  add_number("--seed", flags->seed, 0, 2'000'000'000, "Seed of the first scene");
  add_number("--cameras", scene.cameras, 1, kMaxCameras, "Cameras per rig");
  add_number("--width", scene.width, 64, 4096, "In pixels");
  add_number("--height", scene.height, 64, 4096, "In pixels");
  add_number("--frames", scene.frames, 1, 100'000, "Frames per scene");
  add_number("--fps", scene.fps, 1, 240, "Frames per second");
  const CLI::Option* count =
      add_number("--count", scene.count, 1, 1000, "Different objects; or people, 16 by default");
  add_number("--look-alikes", scene.distractors, 0, 500,
             "Distractors: copies of the first objects");
  add_number("--occluders", scene.occluders, 0, 100, "Pillars and screens before the cameras");
  add_number("--targets", scene.targets, 1, kMaxTargets, "The objects that init.json starts")
      ->excludes(people);
  command.add_flag("--images", scene.images, "Write directories of JPEG images instead of videos");
  return [=] {
    if (flags->scene.people && count->empty()) flags->scene.count = kDefaultPeopleCount;
    return RunSynth(*flags);
  };
}

}  // namespace epipole::cli
