#include <CLI/CLI.hpp>

#include "absl/strings/str_format.h"
#include "cli/common/backend.h"
#include "cli/common/model_flags.h"
#include "clients/cpp/client.h"
#include "core/model_registry/checkpoint/weight_file.h"
#include "core/models/mitracker/weight_files.h"
#include "core/models/mvtracktrans/weight_files.h"
#include "core/models/random_weights.h"

namespace epipole::cli {
namespace {

using models::mitracker::Config;

const std::map<std::string, Config> kConfigs = {{"paper-small", {Config::Kind::kPaper, 384}},
                                                {"paper-base", {Config::Kind::kPaper, 768}},
                                                {"release", {Config::Kind::kRelease}}};

constexpr const char* kMvTrackTrans = "mvtracktrans";

struct ModelsFlags {
  ServerFlags servers;
  std::vector<std::string> names;
  std::string input;
  std::filesystem::path output;
};

absl::Status ListCatalog() {
  const WeightCache cache = WeightCache::FromEnvironment();
  for (const CatalogEntry& entry : GetCatalog()) {
    absl::PrintF(
        "%-10s %s\n%-10s %s, %s, %d MB, %s\n", entry.name, entry.description, "",
        entry.weights.repository, entry.licence, entry.weights.bytes / 1'000'000,
        std::filesystem::exists(cache.GetPath(entry.weights)) ? "downloaded" : "not downloaded");
  }
  return absl::OkStatus();
}

absl::Status ListServedModels(const ServerFlags& servers) {
  ASSIGN_OR_RETURN(const auto served, client::Client(servers.ToOptions()).ListModels());
  for (const v1::ModelInfo& model : served.models()) {
    absl::PrintF("%-10s %s%s%s\n", model.name(), model.description(),
                 model.precision().empty() ? "" : ", in ", model.precision());
  }
  return absl::OkStatus();
}

absl::Status DownloadModels(std::vector<std::string> names) {
  if (names.empty()) names = {std::string(kDefaultObjectModel), std::string(kDefaultPeopleModel)};
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(const CatalogEntry* entry, FindInCatalog(name));
    ASSIGN_OR_RETURN(const auto path, FetchWeights(entry->weights));
    absl::PrintF("%s\n", path.string());
  }
  return absl::OkStatus();
}

absl::Status WriteMitrackerWeights(const std::shared_ptr<const nn::TensorStore>& weights,
                                   const Config& config, const std::filesystem::path& output) {
  models::mitracker::WriteWeights(weights, config, output);
  absl::PrintF("%s: %s\n", output.string(), config.GetName());
  return absl::OkStatus();
}

absl::Status ConvertWeights(const ModelsFlags& flags, bool from_file) try {
  ASSIGN_OR_RETURN(const OutputLock lock, LockWeightsOutput(flags.output));
  if (from_file) {
    const auto weights = OpenWeightFile(flags.input);
    return WriteMitrackerWeights(weights, Config::FromWeights(*weights), flags.output);
  }
  if (flags.input == kMvTrackTrans) {
    ASSIGN_OR_RETURN(const auto resnet, FetchWeights(GetResNet18Weights()));
    models::mvtracktrans::WriteWeights(
        models::mvtracktrans::InitialiseFromResNet(OpenWeightFile(resnet)), {}, flags.output);
    absl::PrintF("%s: MVTrackTrans\n", flags.output.string());
    return absl::OkStatus();
  }
  const Config& config = kConfigs.at(flags.input);
  if (!config.IsPaper())
    return WriteMitrackerWeights(models::MakeRandomWeights(), config, flags.output);
  ASSIGN_OR_RETURN(const auto dinov2, FetchWeights(GetDinov2Weights(config.width)));
  return WriteMitrackerWeights(models::mitracker::InitialiseFromDinov2(OpenWeightFile(dinov2)),
                               config, flags.output);
} catch (const std::invalid_argument& error) {
  return InvalidArgument(error.what());
}

}  // namespace

Action DefineModelsCommand(CLI::App& command) {
  const auto flags = std::make_shared<ModelsFlags>();
  flags->servers.AddToCommand(command, "List this server's models");
  CLI::App* download = command.add_subcommand("download", "Fetch weights, and print their path");
  download->add_option("names", flags->names, "The default models if none is given");
  CLI::App* import = command.add_subcommand("import", "Convert MITracker's weights to safetensors");
  import->add_option("checkpoint", flags->input, "A .pth.tar file, or its unzipped directory")
      ->required();
  CLI::App* init = command.add_subcommand("init", "Write untrained weights");
  init->add_option("configuration", flags->input, "One of MITracker's, or MVTrackTrans")
      ->required()
      ->check(CLI::IsMember(kConfigs) | CLI::IsMember({kMvTrackTrans}));
  for (CLI::App* writer : {import, init}) {
    writer->add_option("--output", flags->output)->type_name("FILE.safetensors")->required();
  }
  return [=] {
    if (import->parsed() || init->parsed()) return ConvertWeights(*flags, import->parsed());
    if (download->parsed()) return DownloadModels(flags->names);
    return flags->servers.has_addresses() ? ListServedModels(flags->servers) : ListCatalog();
  };
}

}  // namespace epipole::cli
