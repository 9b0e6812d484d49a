#include <ATen/ops/full.h>

#include <ranges>

#include "core/models/mitracker/weight_files.h"
#include "core/models/random_weights.h"
#include "core/train/losses.h"
#include "core/train/samples.h"

namespace epipole::train {
namespace {

using models::mitracker::Config;

// Tokens are gated by a raw dot product, which at DINOv2's scale reaches the thousands and would
// dominate the refinement's output.
constexpr double kTokenScale = 0.125;

at::Tensor InitialiseHead(const std::string& name, const nn::Shape& shape, const Config& config) {
  const auto fill = [&](double value) { return at::full(shape, value, at::kFloat); };
  if (name.ends_with("conv5_ctr.bias")) return fill(name.starts_with("bevhead.") ? -6 : -3);
  if (name.ends_with("conv5_size.bias"))
    return fill(-std::log(config.hyperparameters.search_factor - 1));
  // Initially, a best score of 0.15 gives a visibility of 0.5.
  if (name == "visibility.bias") return fill(3.5);
  if (name == "visibility.weight") {
    const at::Tensor weight = models::MakeRandomWeights()->Read(name, shape).mul(0.05);
    weight.select(1, -1).fill_(2);
    return weight;
  }
  if (shape.size() == 1)
    return fill(name.ends_with(".weight") || name.ends_with(".running_var") ? 1 : 0);
  // Outputs and residual branches start small, so that each stage begins where the last ended.
  const bool is_small =
      name.contains("conv5_") || name.ends_with("attn.proj.weight") || name.ends_with("fc2.weight");
  return models::MakeRandomWeights()->Read(name, shape).mul(is_small ? 0.05 : 0.5);
}

at::Tensor InitialiseBackbone(const nn::TensorStore& dinov2, const std::string& name,
                              const nn::Shape& shape, const Config& config) {
  const at::Tensor tensor = dinov2.Read(name, shape);
  // DINOv2's final norm does not apply to a truncated encoder.
  if (name.starts_with("backbone.norm.")) {
    const bool has_all_blocks = config.hyperparameters.encoder_blocks ==
                                models::mitracker::Hyperparameters().encoder_blocks;
    return has_all_blocks ? tensor.mul(kTokenScale / 2)
                          : at::full(shape, name.ends_with("bias") ? kTokenScale / 2 : kTokenScale,
                                     at::kFloat);
  }
  // Random embeddings distinguish template tokens from search tokens, and the temporal tokens from
  // each other.
  const auto make_type_embedding = [&](int64_t count) {
    return models::MakeRandomWeights()->Read(name, {1, count, shape[2]}).mul(0.15);
  };
  if (name.ends_with("pos_embed_z")) return tensor.add(make_type_embedding(1));
  return name.ends_with("cls_pos_embed") ? tensor.add(make_type_embedding(shape[1])) : tensor;
}

std::shared_ptr<const nn::TensorStore> MakeInitialWeights(const InitialWeights& initial,
                                                          const Config& config) {
  const auto weights = initial.is_backbone
                           ? models::mitracker::InitialiseFromDinov2(initial.weights)
                           : initial.weights;
  return nn::MakeCallbackStore([=](const std::string& name, const nn::Shape& shape) {
    if (initial.is_backbone) {
      return name.starts_with("backbone.") ? InitialiseBackbone(*weights, name, shape, config)
                                           : InitialiseHead(name, shape, config);
    }
    const bool is_new = name.starts_with("transformer_block.") && !weights->FindShape(name);
    return is_new ? InitialiseHead(name, shape, config) : weights->Read(name, shape);
  });
}

void CopyUnrefinedHead(NamedTensors& parameters) {
  constexpr std::string_view kFrom = "unrefined_head";
  for (const auto& [name, tensor] : parameters) {
    if (name.starts_with(kFrom))
      parameters.at("box_head" + name.substr(kFrom.size())).copy_(tensor);
  }
}

bool HasOccludedTargets(const Dataset& dataset) {
  for (const FrameRange& range : dataset.sources | std::views::join) {
    for (const LabelledTarget& target : range.sequence->labels.targets) {
      for (const auto& [frame, label] : target.boxes | std::views::join) {
        if (!label.visible) return true;
      }
    }
  }
  return false;
}

absl::StatusOr<Stage> MakeSotStage(const SotOptions& options, const DatasetSplit& data,
                                   bool fused) {
  const Optimisation& optimisation = fused ? options.stage2 : options.stage1;
  const auto has_samples = [&](const FrameRange& range) {
    return HasSotSamples(options, fused, range);
  };
  Stage stage{fused ? "stage 2" : "stage 1",
              fused ? 2 : 1,
              optimisation,
              {data.training.Filter(has_samples), data.validation.Filter(has_samples)}};
  if (stage.data.training.sources.empty()) {
    return InvalidArgument(
        fused ? "no target is labelled in two calibrated views; to train on single "
                "views alone, give --stage2-steps 0"
              : "no target has a visible box in two frames within --frame-gap");
  }
  stage.load_batch = std::bind_front(LoadSotBatch, options, fused);
  stage.compute_losses = std::bind_front(ComputeSotBatchLosses, options);
  stage.get_learning_rate = [=](const std::string& name) {
    const bool pretrained = name.starts_with("backbone.") && !name.contains("pos_embed") &&
                            !name.ends_with("cls_token");
    return pretrained ? optimisation.backbone_learning_rate : optimisation.learning_rate;
  };
  return stage;
}

}  // namespace

absl::StatusOr<Task> MakeSotTask(const SotOptions& options, const DatasetSplit& data,
                                 const InitialWeights& initial) {
  if (options.stage1.steps + options.stage2.steps == 0)
    return InvalidArgument("both stages have 0 steps");
  if (options.centre_jitter >= options.network.hyperparameters.search_factor / 2) {
    return InvalidArgument(
        "--centre-jitter must be under half of --search-factor, or targets leave the crop");
  }
  Config config = options.network;
  const bool was_fused = !initial.is_backbone && Config::FromWeights(*initial.weights).FusesViews();
  // Without stage 2, the fusion layers would be untrained or out of date.
  if (options.stage2.steps == 0) config.hyperparameters.refinement_blocks = 0;
  SotOptions effective = options;
  effective.network = config;
  // Without occluded samples the head would learn a constant; its initial weights follow the score.
  if (options.occluded_fraction == 0 || !HasOccludedTargets(data.training))
    effective.visibility_weight = 0;

  Task task{.initial_weights = MakeInitialWeights(initial, config)};
  task.tensors = models::mitracker::ListTensors(*task.initial_weights, config);
  task.write_weights = [config](const auto& weights, const auto& file) {
    models::mitracker::WriteWeights(weights, config, file);
  };
  if (options.stage1.steps > 0) {
    ASSIGN_OR_RETURN(task.stages.emplace_back(), MakeSotStage(effective, data, /*fused=*/false));
  }
  if (options.stage2.steps > 0) {
    ASSIGN_OR_RETURN(task.stages.emplace_back(), MakeSotStage(effective, data, /*fused=*/true));
    if (options.stage1.steps > 0 || !was_fused) task.stages.back().on_begin = CopyUnrefinedHead;
  }
  return task;
}

}  // namespace epipole::train
