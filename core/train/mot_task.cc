#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <ranges>

#include "core/models/mvtracktrans/weight_files.h"
#include "core/tracking/mot/bev_grid.h"
#include "core/train/losses.h"
#include "core/train/samples.h"

namespace epipole::train {
namespace {

// About the fraction of occupied cells. From the authors' -2.19, a short run spends most of its
// steps on lowering the background.
constexpr double kInitialLogit = -5;

double GetLearningRate(const MotOptions& options, const std::string& name) {
  const Optimisation& optimisation = options.optimisation;
  constexpr std::string_view kStage = "backbone.layer";
  if (!name.starts_with("backbone."))
    return name.contains(".offsets.") ? optimisation.learning_rate / 2 : optimisation.learning_rate;
  const bool is_norm = name.contains(".bn") || name.contains(".downsample.1.");
  const int stage = name.starts_with(kStage) ? name[kStage.size()] - '0' : 1;
  return is_norm || stage <= options.frozen_stages ? 0 : optimisation.backbone_learning_rate;
}

absl::Status AddAreas(const models::mvtracktrans::Config& network,
                      const std::optional<GroundArea>& explicit_area, const Dataset& dataset,
                      MapAreas& areas) {
  for (const FrameRange& range : dataset.sources | std::views::join) {
    const Sequence& sequence = *range.sequence;
    const Rig& rig = sequence.frame_store.rig();
    RETURN_IF_ERROR(AnnotateStatus(sequence.name, ValidateGroundPlane(rig)));
    const GroundArea default_area = BevGrid::ComputeDefaultArea(
        rig, {.cell_m = network.cell_m, .max_default_cells = network.max_default_cells});
    const GroundArea& area = areas[&sequence] =
        explicit_area.value_or(sequence.tracked_area.value_or(default_area));
    RETURN_IF_ERROR(AnnotateStatus(sequence.name, BevGrid::Validate(area, network.cell_m)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Task> MakeMotTask(const MotOptions& options, const DatasetSplit& data,
                                 const InitialWeights& initial,
                                 const std::optional<GroundArea>& area) {
  namespace mv = models::mvtracktrans;
  const auto has_samples = [](const FrameRange& range) { return !ListMotFrames(range).empty(); };
  Stage stage{"crowd",
              1,
              options.optimisation,
              {data.training.Filter(has_samples), data.validation.Filter(has_samples)}};
  if (stage.data.training.sources.empty()) {
    return InvalidArgument(
        "no scene has everyone labelled, with people.json and labels3d.csv; to train without "
        "labels, add --self-label");
  }
  MapAreas areas;
  RETURN_IF_ERROR(AddAreas(options.network, area, stage.data.training, areas));
  RETURN_IF_ERROR(AddAreas(options.network, area, stage.data.validation, areas));
  size_t frame_count = 0;
  bool has_pair = false;
  for (const FrameRange& range : stage.data.training.sources | std::views::join) {
    const std::vector<int64_t> frames = ListMotFrames(range);
    frame_count += frames.size();
    for (const auto [previous, next] : std::views::pairwise(frames))
      has_pair |= next == previous + 1;
  }
  if (!has_pair)
    return InvalidArgument(
        "training the offsets needs two consecutive labelled frames; found none");
  int64_t& steps = stage.optimisation.steps;
  const auto steps_for_epochs = static_cast<int64_t>(
      std::ceil(options.epochs * frame_count / options.optimisation.batches_per_step));
  steps = steps > 0 ? std::min(steps, steps_for_epochs) : steps_for_epochs;
  stage.load_batch = std::bind_front(LoadMotBatch, options, areas);
  stage.compute_losses = std::bind_front(ComputeMotBatchLosses, options);
  stage.get_learning_rate = std::bind_front(GetLearningRate, options);

  const auto network =
      initial.is_backbone ? mv::InitialiseFromResNet(initial.weights) : initial.weights;
  Task task{mv::ListTensors(*network, options.network),
            nn::MakeCallbackStore([network, is_new = initial.is_backbone](const std::string& name,
                                                                          const nn::Shape& shape) {
              if (is_new && name.ends_with(".logit.bias"))
                return at::full(shape, kInitialLogit, at::kFloat);
              return name.starts_with("loss.") ? at::zeros(shape) : network->Read(name, shape);
            }),
            {stage},
            [config = options.network](const auto& weights, const auto& file) {
              mv::WriteWeights(weights, config, file);
            }};
  task.tensors[kBevLogVariance] = task.tensors[kOffsetLogVariance] = {};
  return task;
}

}  // namespace epipole::train
