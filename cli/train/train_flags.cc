#include "cli/train/train_flags.h"

#include <CLI/CLI.hpp>

#include "absl/strings/str_join.h"
#include "cli/common/device_flag.h"
#include "cli/common/flags.h"
#include "cli/presets.h"
#include "core/base/limits.h"
#include "core/nn/runtime/cpu_limit.h"
#include "core/nn/runtime/device.h"

namespace epipole::cli {
namespace {

constexpr const char* kRunGroup = "How it runs";
constexpr const char* kNetworkGroup = "The network";

// Adds numeric options to one group of the help text.
class NumberOptionGroup {
 public:
  NumberOptionGroup(CLI::App& command, std::string group, std::string prefix = "")
      : command_(command), group_(std::move(group)), prefix_(std::move(prefix)) {}

  template <typename Number>
  const NumberOptionGroup& operator()(const std::string& name, Number& value,
                                      const char* description) const {
    AddOption(name, value, description);
    return *this;
  }
  template <typename Number>
  const NumberOptionGroup& operator()(const std::string& name, Number& value, double min,
                                      double max, const char* description) const {
    AddOption(name, value, description)->check(MakeRangeValidator(min, max));
    return *this;
  }

 private:
  template <typename Number>
  CLI::Option* AddOption(const std::string& name, Number& value, const char* description) const {
    return command_.add_option(absl::StrCat("--", prefix_, name), value, description)
        ->group(group_);
  }

  CLI::App& command_;
  std::string group_, prefix_;
};

void AddOptimisationFlags(const NumberOptionGroup& add, train::Optimisation& options) {
  add("accumulate", options.batches_per_step, 1, 4096,
      "Batches in a step; a CPU's cores take one each");
  add("rate", options.learning_rate, 1e-9, 1, "The peak learning rate");
  add("backbone-rate", options.backbone_learning_rate, 0, 1,
      "Learning rate of the pretrained layers; 0 freezes them");
  add("weight-decay", options.weight_decay, 0, 1, "AdamW weight decay");
  add("clip", options.max_gradient_norm, 0, 1e6, "The largest norm of a gradient; 0 for any");
  add("drop-rate", options.drop_rate, 0, 0.9, "Stochastic depth for objects, dropout for crowds");
  add("warm-up", options.warm_up_fraction, 0, 0.9,
      "Fraction of the steps for learning-rate warm-up");
  add("slow-at", options.decay_at_fraction, 0, 1,
      "Fraction of the steps after which rates drop tenfold; 0 for a cosine");
}

void AddAugmentationFlags(const NumberOptionGroup& add, train::Augmentation& options,
                          bool allow_flip) {
  add("grey", options.grey, 0, 1, "Probability that a sample is grey");
  add("colour-swap", options.colour_swap, 0, 1,
      "Probability that its colour channels are shuffled");
  add("brightness", options.brightness, 0, 0.9, "Maximum relative brightness change of an image");
  if (allow_flip) add("flip", options.flip, 0, 1, "Probability that an image is mirrored");
}

}  // namespace

void TrainFlags::AddToCommand(CLI::App& command) {
  command.add_option("data", data, "Labelled scenes, directories of scenes, or benchmarks")
      ->type_name("PATH");
  command
      .add_option("--validation", validation,
                  "Validation data; by default 5% of the training data is held out")
      ->type_name("PATH");
  calibration.AddToCommand(command);
  command.add_option("--frames", frames, "Use only the first N frames of each scene")
      ->check(CLI::PositiveNumber);
  command
      .add_option("--init", init, "Trained weights to start from, instead of the hub's backbone")
      ->check(CLI::ExistingFile);
  command.add_option("--seed", seed, "Seed for sampling and augmentation");
  command.add_option("--precision", precision, "auto is bf16 on a GPU")
      ->check(CLI::IsMember({"auto", "fp32", "bf16"}));
  const auto add_run_option = [&](const char* name, auto& value, const char* description) {
    return command.add_option(name, value, description)->group(kRunGroup);
  };
  add_run_option("--output", output, "The weights; the same command resumes a stopped run")
      ->type_name("FILE.safetensors");
  add_run_option("--report", report, "A page of loss curves, renewed at each validation")
      ->type_name("FILE.html");
  add_run_option("--preset", preset, "paper on a GPU and small on a CPU, by default")
      ->check(CLI::IsMember({"paper", "small"}));
  add_run_option("--config", config, "TOML with flags as keys, which override the preset's")
      ->type_name("FILE");
  command.add_flag("--print-config", print_config, "Print the preset, to edit as a --config")
      ->group(kRunGroup);
  command
      .add_flag("--allow-changes", allow_changes,
                "Resume with other rates, steps, batches or losses")
      ->group(kRunGroup);
  AddDeviceFlag(command, device, "Where it trains")->group(kRunGroup);
  add_run_option("--threads", threads, "Cores to use; all by default")
      ->check(MakeThreadCountValidator());
  NumberOptionGroup(command, kRunGroup)("checkpoint-seconds", checkpoint_interval_s, 0, 1e6,
                                        "Between checkpoints; 60 by default");
}

bool TrainFlags::UsesGpu() const { return IsGpuSelected(device); }

int TrainFlags::GetThreadCount() const { return threads > 0 ? threads : nn::CountAvailableCpus(); }

void AddObjectFlags(CLI::App& command, train::SotOptions& options) {
  auto& sizes = options.network.hyperparameters;
  const NumberOptionGroup add_size(command, kNetworkGroup);
  command.add_option("--width", options.network.width, "Of DINOv2-S or DINOv2-B")
      ->check(CLI::IsMember({384, 768}))
      ->group(kNetworkGroup);
  add_size("template-grid", sizes.template_grid, "A template's side, in patches of 14 pixels");
  add_size("search-grid", sizes.search_grid, "A search crop's side, in patches");
  add_size("search-factor", sizes.search_factor, "A search window's side over its target's");
  add_size("encoder-blocks", sizes.encoder_blocks, "How many of DINOv2's 12 are kept");
  add_size("refinement-blocks", sizes.refinement_blocks,
           "Of spatial attention to the BEV token; 0 for none");
  add_size("tower-width", sizes.tower_width, "Of each head's first layer");
  add_size("pixel-width", sizes.pixel_width, "On the way from tokens to pixel features");
  add_size("ground-side", sizes.bev_side, "Cells along the BEV");
  add_size("ground-width", sizes.bev_width, "Of the layers that make the BEV token");
  add_size("temporal-tokens", sizes.temporal_tokens, "Whether tokens pass from frame to frame");
  const NumberOptionGroup add(command, "Samples and losses");
  add("frame-gap", options.frame_gap, 1, 1e5, "Maximum frames from a template to a search");
  add("max-views", options.max_views, 2, kMaxCameras, "Maximum views per sample in stage 2");
  add("scale-jitter", options.scale_jitter, 0, 1, "The deviation of a window's log size");
  add("centre-jitter", options.centre_jitter, 0, 4,
      "How far off centre a target lies, in its sides");
  add("hidden-share", options.occluded_fraction, 0, 1,
      "Fraction of searches with an occluded target, where there are any");
  add("giou-weight", options.giou_weight, 0, 1e3, "GIoU loss weight; the score map's is 1");
  add("l1-weight", options.l1_weight, 0, 1e3, "L1 loss weight");
  add("bev-weight", options.bev_weight, 0, 1e3, "BEV loss weight");
  add("visibility-weight", options.visibility_weight, 0, 1e3, "Visibility loss weight");
  add("bev-sigma", options.bev_sigma, 0.3, 30, "Of the BEV label, in cells");
  add("boxes-at-peak", options.boxes_at_peak,
      "Learn boxes at the highest score, not the true centre");
  for (const int number : {1, 2}) {
    const NumberOptionGroup stage(command, absl::StrCat("Stage ", number),
                                  absl::StrCat("stage", number, "-"));
    train::Optimisation& optimisation = number == 1 ? options.stage1 : options.stage2;
    stage("steps", optimisation.steps, 0, 1e9, "0 skips the stage");
    stage("batch", optimisation.batch_size, 1, 1024, "Batch size");
    AddOptimisationFlags(stage, optimisation);
    AddAugmentationFlags(stage, number == 1 ? options.augmentation1 : options.augmentation2,
                         number == 1);
  }
}

void AddCrowdFlags(CLI::App& command, train::MotOptions& options) {
  auto& network = options.network;
  const NumberOptionGroup add_size(command, kNetworkGroup);
  add_size("picture-width", network.image_width, "Width to which every view is resized");
  add_size("picture-height", network.image_height, "Height to which every view is resized");
  add_size("cell-m", network.cell_m, "Cell size of the ground map");
  add_size("top-m", network.top_m, "Height of the highest slice");
  add_size("usual-cells", network.max_default_cells,
           "Maximum cell count of the map without --area");
  add_size("encoder-layers", network.encoder_layers, "Of deformable attention on the ground");
  add_size("interaction-layers", network.interaction_layers, "From tracks to views");
  add_size("decoder-layers", network.decoder_layers, "That give the offsets");
  const NumberOptionGroup add(command, "Samples and losses");
  add("ground-sigma", options.bev_sigma, 0.3, 30, "Of a person's label, in cells");
  add("view-sigma", options.view_sigma, 0.3, 30, "The same in a view, in cells of 4 pixels");
  add("pair-share", options.pair_fraction, 0.01, 1, "Fraction of samples that also train offsets");
  add("picture-jitter", options.image_jitter, 0, 0.5, "Zoom and shift, as a fraction of the image");
  add("map-jitter", options.bev_jitter, 0, 100, "The map's shift, in cells");
  AddAugmentationFlags(add, options.augmentation, true);
  const NumberOptionGroup optimisation(command, "Optimisation");
  optimisation("epochs", options.epochs, 1e-6, 1e6, "Samples for each labelled frame");
  optimisation("max-steps", options.optimisation.steps, 0, 1e9, "0 for no limit");
  optimisation("frozen-stages", options.frozen_stages, 0, 3, "Of the backbone's three");
  AddOptimisationFlags(optimisation, options.optimisation);
}

std::string_view GetPresetText(const std::string& kind, const TrainFlags& flags) {
  const std::string name = !flags.preset.empty() ? flags.preset
                           : flags.UsesGpu()     ? "paper"
                                                 : "small";
  return kPresets.at(absl::StrCat(kind, "-", name));
}

absl::Status ApplyDefaultFlags(const TrainFlags& flags, const std::string& init_sizes_toml,
                               CLI::App& command) {
  RETURN_IF_ERROR(ReadConfigText(flags.init, init_sizes_toml, command));
  return ReadConfigText("the preset", GetPresetText(command.get_name(), flags), command);
}

train::RunDirectory::Settings CollectRunSettings(const CLI::App& command) {
  train::RunDirectory::Settings settings;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group() != kRunGroup)
      settings[option->get_name()] = absl::StrJoin(option->results(), " ");
  }
  return settings;
}

std::set<std::string> GetOptimisationFlagNames(const CLI::App& command) {
  std::set<std::string> names = {"--precision"};
  const std::set<std::string> excluded = {kRunGroup, kNetworkGroup,
                                          command.get_option("data")->get_group()};
  for (const CLI::Option* option : command.get_options()) {
    if (!excluded.contains(option->get_group())) names.insert(option->get_name());
  }
  return names;
}

std::string ToToml(const models::mitracker::Config& config) {
  const auto& sizes = config.hyperparameters;
  // Weights without a second stage omit refinement-blocks, so that training can add that stage.
  return absl::StrCat(
      "width=", config.width, "\ntemplate-grid=", sizes.template_grid,
      "\nsearch-grid=", sizes.search_grid, "\nsearch-factor=", sizes.search_factor,
      "\nencoder-blocks=", sizes.encoder_blocks, "\ntower-width=", sizes.tower_width,
      "\npixel-width=", sizes.pixel_width, "\nground-side=", sizes.bev_side,
      "\nground-width=", sizes.bev_width,
      "\ntemporal-tokens=", sizes.temporal_tokens ? "true" : "false",
      config.FusesViews() ? absl::StrCat("\nrefinement-blocks=", sizes.refinement_blocks) : "");
}

std::string ToToml(const models::mvtracktrans::Config& config) {
  return absl::StrCat("picture-width=", config.image_width,
                      "\npicture-height=", config.image_height, "\ncell-m=", config.cell_m,
                      "\ntop-m=", config.top_m, "\nusual-cells=", config.max_default_cells,
                      "\nencoder-layers=", config.encoder_layers,
                      "\ninteraction-layers=", config.interaction_layers,
                      "\ndecoder-layers=", config.decoder_layers);
}

}  // namespace epipole::cli
