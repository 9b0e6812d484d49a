#include "cli/common/model_flags.h"

#include <CLI/CLI.hpp>

#include "cli/common/console.h"
#include "cli/common/device_flag.h"
#include "cli/common/flags.h"
#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/nn/runtime/cpu_limit.h"
#include "core/nn/runtime/device.h"
#include "server/scheduling/graph_warm_up.h"

namespace epipole::cli {
namespace {

// A step thread mostly waits for the device.
constexpr int kStepThreadsPerCore = 8;

}  // namespace

void ModelFlags::AddToCommand(CLI::App& command, bool allow_many) {
  command
      .add_option(
          "--model", names,
          allow_many
              ? "Names from `epipole models`, or files; the first for each mode is its default"
              : "A name from `epipole models`, or a file of weights")
      ->type_name("NAME|FILE")
      ->expected(1, allow_many ? 16 : 1)
      ->allow_extra_args(false);
  AddDeviceFlag(command, device, "Where the model runs");
  command
      .add_option("--precision", precision,
                  "Numeric precision; auto suits the model and the device")
      ->check(CLI::IsMember({"auto", "fp32", "bf16", "int8"}));
  command.add_option("--threads", threads, "Cores for the model; all by default")
      ->check(MakeThreadCountValidator());
  if (!allow_many) return;
  command
      .add_option("--batch-size", batch_size, "Most crops in a batch; by default from the hardware")
      ->check(CLI::Range(1, 1024));
  command
      .add_option("--streams", stream_count,
                  "Batches that a GPU runs at once; by default from its size")
      ->check(CLI::Range(1, 16));
  command
      .add_option("--step-threads", step_threads,
                  "Steps of up to one batch that run at once; by default 8 for each core")
      ->check(MakeThreadCountValidator());
}

void AddViewsPerStepFlag(CLI::App& command, int& views) {
  command
      .add_option("--views-per-step", views,
                  "Maximum number of views with inference, per target and step")
      ->type_name("N")
      ->check(CLI::Range(1, kMaxCameras))
      ->excludes("--people", "--no-consensus");
}

void ModelFlags::SetDefaultPeopleModel(bool detections, bool remote) {
  if (!names.empty() || (remote && !detections)) return;
  names.emplace_back(detections ? kDetectionsModel : kDefaultPeopleModel);
}

void ModelFlags::AddInputs(OutputGuard& guard) const {
  // A catalogue name may also be the name of an unrelated directory.
  for (const std::string& name : names) {
    if (name != kDetectionsModel && !FindInCatalog(name).ok())
      guard.AddInput(name, "the --model weights");
  }
}

absl::StatusOr<std::unique_ptr<server::Server>> ModelFlags::StartServer(
    server::Options options) const {
  RETURN_IF_ERROR(server::ValidateOptions(options));
  RETURN_IF_ERROR(ValidateDevice(device));
  const bool on_gpu = IsGpuSelected(device);
  ModelLoadOptions load{.threads = threads > 0 ? threads : nn::CountAvailableCpus(),
                        .fetch = FetchWeights};
  using enum nn::Precision;
  for (const nn::Precision candidate : {kFloat32, kBfloat16, kInt8}) {
    if (precision == nn::GetPrecisionName(candidate)) load.precision = candidate;
  }
  if (on_gpu && load.precision == kInt8) {
    return InvalidArgument("--precision int8 is for --device cpu; on a GPU, choose bf16 or fp32");
  }
  if (on_gpu) load.executor = nn::CreateCudaExecutor(stream_count, batch_size);
  options.decode_on_gpu = on_gpu;
  ASSIGN_OR_RETURN(
      auto models,
      LoadModels(names.empty() ? std::vector{std::string(kDefaultObjectModel)} : names, load));
  options.decode_threads = std::max(2, on_gpu ? load.threads : load.threads / 2);
  options.step_threads = step_threads > 0 ? step_threads : kStepThreadsPerCore * load.threads;
  options.batch_crops = on_gpu ? static_cast<int>(load.executor->GetProperties().max_batch)
                        : batch_size > 0 ? batch_size
                                         : std::max(options.batch_crops, 4 * load.threads);
  // A single run of `track` is faster if it captures only the graphs that it uses.
  if (!options.listen.empty()) {
    for (const LoadedModel& model : models) server::CaptureGraphs(model, options.batch_crops);
  }
  return server::Server::Start(std::move(options), std::move(models));
}

absl::StatusOr<OutputLock> LockWeightsOutput(const std::filesystem::path& path) {
  RETURN_IF_ERROR(ValidateOutputPath(path, {".safetensors"}));
  if (std::filesystem::exists(path) && !std::filesystem::is_empty(path))
    return InvalidArgument(path.string(), " exists, and weights are never overwritten");
  return OutputGuard().LockOutput("--output", path);
}

absl::StatusOr<std::filesystem::path> FetchWeights(const HubFile& file) {
  constexpr int64_t kMegabyte = 1'000'000;
  Progress progress(file.repository, "MB", file.bytes / kMegabyte);
  return WeightCache::FromEnvironment().Fetch(
      file, [&](int64_t bytes) { progress.Update(bytes / kMegabyte); });
}

}  // namespace epipole::cli
