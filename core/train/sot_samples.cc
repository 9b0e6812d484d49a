#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "core/models/mitracker/mitracker_model.h"
#include "core/nn/layers/kernel_ops.h"
#include "core/tracking/sot/search_query.h"
#include "core/tracking/voxel_grid.h"
#include "core/train/losses.h"
#include "core/train/samples.h"

namespace epipole::train {
namespace {

using Eigen::Vector2d;

constexpr double kMinSidePx = 4;
constexpr int kMaxSampleAttempts = 5000;
constexpr int kMaxProbeAttempts = 200;
constexpr double kGridJitterCells = 0.04;

struct Sample {
  const Sequence* sequence;
  const LabelledTarget* target;
  std::vector<int> views;
  int64_t template_frame;
  std::array<int64_t, kSearchFrames> search_frames;
};

bool IsUsableLabel(const BoxLabel& label) {
  return label.visible && label.box.size.minCoeff() >= kMinSidePx;
}

// Returns nullopt if the randomly drawn frame or target is unusable.
std::optional<Sample> TrySample(const SotOptions& options, bool fused, const FrameRange& range,
                                Random& random) {
  const Sequence& sequence = *range.sequence;
  if (sequence.labels.targets.empty()) return std::nullopt;
  const LabelledTarget& target = random.SampleElement(sequence.labels.targets);
  if (target.boxes.empty()) return std::nullopt;
  const auto label_at = [&](int view, int64_t frame) -> const BoxLabel* {
    const auto found = target.boxes[view].find(frame);
    return found != target.boxes[view].end() && sequence.frame_store.HasImage(frame, view)
               ? &found->second
               : nullptr;
  };
  const auto& view_labels = random.SampleElement(target.boxes);
  const auto labelled =
      view_labels.lower_bound(range.first + random.SampleIndex(range.end - range.first));
  if (labelled == view_labels.end()) return std::nullopt;

  Sample sample{&sequence, &target, {}, labelled->first};
  for (int view = 0; view < std::ssize(target.boxes); ++view) {
    const BoxLabel* label = label_at(view, sample.template_frame);
    if (label != nullptr && IsUsableLabel(*label) &&
        (!fused || sequence.frame_store.rig().cameras[view].calibration)) {
      sample.views.push_back(view);
    }
  }
  const int64_t max_view_count = std::min<int64_t>(options.max_views, std::ssize(sample.views));
  if (max_view_count < (fused ? 2 : 1)) return std::nullopt;
  random.Shuffle(sample.views);
  sample.views.resize(fused ? 2 + random.SampleIndex(max_view_count - 1) : 1);

  std::vector<int64_t> visible, occluded;
  const int64_t end = std::min(range.end, sample.template_frame + options.frame_gap + 1);
  for (int64_t frame = sample.template_frame + 1; frame < end; ++frame) {
    const auto all_labels = [&](const auto& predicate) {
      return std::ranges::all_of(sample.views, [&](int view) {
        const BoxLabel* label = label_at(view, frame);
        return label != nullptr && predicate(*label);
      });
    };
    if (all_labels(IsUsableLabel)) {
      visible.push_back(frame);
    } else if (all_labels([](auto& label) { return IsUsableLabel(label) || !label.visible; })) {
      occluded.push_back(frame);
    }
  }
  if (visible.empty()) return std::nullopt;
  for (int64_t& frame : sample.search_frames) {
    const bool is_occluded = !occluded.empty() && random.SampleBernoulli(options.occluded_fraction);
    frame = random.SampleElement(is_occluded ? occluded : visible);
  }
  std::ranges::sort(sample.search_frames);
  return sample;
}

// An occluded target may have no box; its search region is then centred on its last box.
Box FindLastBox(const std::map<int64_t, BoxLabel>& labels, int64_t frame) {
  auto label = labels.find(frame);
  while (!(label->second.box.size.minCoeff() >= kMinSidePx)) --label;
  return label->second.box;
}

class BatchBuilder {
 public:
  BatchBuilder(const SotOptions& options, bool fused, bool augmented, Random& random)
      : options_(options),
        sizes_(options.network.hyperparameters),
        fused_(fused),
        augmentation_(!augmented ? Augmentation()
                      : fused    ? options.augmentation2
                                 : options.augmentation1),
        random_(random) {}

  absl::Status Add(const Sample& sample) {
    colour_ = SampleColourJitter(augmentation_, random_);
    if (fused_) AddBevLabels(sample);
    for (const int view : sample.views) {
      const Box& box = sample.target->boxes[view].at(sample.template_frame).box;
      RETURN_IF_ERROR(AddCrop(sample, view, sample.template_frame, box, /*is_template=*/true,
                              per_sample_["templates"])
                          .status());
      for (int i = 0; i < kSearchFrames; ++i)
        RETURN_IF_ERROR(AddSearch(sample, view, sample.search_frames[i], per_frame_[i]));
    }
    return absl::OkStatus();
  }

  NamedTensors Finish() {
    for (const TensorLists& frame : per_frame_) {
      for (const auto& [name, list] : frame) per_sample_[name].push_back(at::stack(list));
    }
    NamedTensors batch;
    for (const auto& [name, list] : per_sample_) batch[name] = at::stack(list);
    return batch;
  }

 private:
  using TensorLists = std::map<std::string, nn::Tensors>;
  struct CropPlacement {
    kernels::Crop crop;  // Without its pixels.
    bool flipped;
  };

  absl::StatusOr<CropPlacement> AddCrop(const Sample& sample, int view, int64_t frame,
                                        const Box& centre_box, bool is_template,
                                        nn::Tensors& crops) {
    ASSIGN_OR_RETURN(const TimedImage image, sample.sequence->frame_store.Read(frame, view));
    const Frame input{image.pixels};
    const models::ObjectModel::ModelSpec spec{
        .square_crops = {{models::mitracker::Config::kTemplateFactor, sizes_.search_factor}}};
    CropPlacement placement{
        MakeCrop(input, input.Extent(), ComputeSearchRegion(spec, centre_box, is_template)),
        !fused_ && random_.SampleBernoulli(augmentation_.flip)};
    const int side = is_template ? sizes_.TemplateSide() : sizes_.SearchSide();
    crops.push_back(CropAndAugment(placement.crop, kernels::Resampling::kBilinear, {side, side},
                                   ApplyBrightnessJitter(colour_, augmentation_, random_),
                                   placement.flipped));
    placement.crop.pixels = nullptr;
    return placement;
  }

  absl::Status AddSearch(const Sample& sample, int view, int64_t frame, TensorLists& lists) {
    const auto& labels = sample.target->boxes[view];
    const Box box = FindLastBox(labels, frame);
    const Vector2d size =
        box.size.array() *
        (options_.scale_jitter * Eigen::Array2d{random_.SampleNormal(), random_.SampleNormal()})
            .exp();
    const Vector2d shift = options_.centre_jitter * std::sqrt(size.prod()) *
                           Vector2d{random_.SampleSymmetric(1), random_.SampleSymmetric(1)};
    ASSIGN_OR_RETURN(const CropPlacement placement,
                     AddCrop(sample, view, frame, Box::FromCentre(box.Centre() + shift, size),
                             /*is_template=*/false, lists["searches"]));

    const kernels::Crop& crop = placement.crop;
    Box in_crop{(box.top_left - Vector2d(RoundStart(crop.x), RoundStart(crop.y))) / crop.x.length,
                box.size / crop.x.length};
    if (placement.flipped) in_crop.top_left.x() = 1 - in_crop.BottomRight().x();
    const bool visible = labels.at(frame).visible;
    lists["boxes"].push_back(at::tensor({in_crop.top_left.x(), in_crop.top_left.y(),
                                         in_crop.BottomRight().x(), in_crop.BottomRight().y()})
                                 .to(at::kFloat));
    lists["visible"].push_back(at::full({}, visible ? 1 : 0, at::kFloat));
    const auto grid = static_cast<double>(sizes_.search_grid);
    const at::Tensor& scores =
        lists["scores"].emplace_back(at::zeros({sizes_.search_grid, sizes_.search_grid}));
    if (visible) {
      const Vector2d centre = grid * (in_crop.top_left + in_crop.size / 2);
      const Eigen::Array2i cell = centre.array().round().max(0).min(grid - 1).cast<int>();
      const int64_t radius =
          ComputeCornerNetRadius(grid * in_crop.size.x(), grid * in_crop.size.y());
      DrawGaussian(scores, cell.x(), cell.y(), (2.0 * radius + 1) / 6, radius);
    }
    if (fused_) {
      const Calibration& calibration =
          *sample.sequence->frame_store.rig().cameras[view].calibration;
      const auto camera = models::mitracker::ApplyCropToCamera(
          MakeVoxelCamera(calibration, world_from_voxel_), crop, sizes_);
      lists["cameras"].push_back(nn::AsBytes<kernels::VoxelCamera>({&camera, 1})[0].clone());
    }
    return absl::OkStatus();
  }

  void AddBevLabels(const Sample& sample) {
    const auto volume = VoxelGrid::Create(sample.sequence->frame_store.rig(),
                                          models::ObjectModel::VoxelGridKind::kFittedToRig);
    world_from_voxel_ = volume->world_from_voxel() *
                        Eigen::Translation3d{random_.SampleSymmetric(kGridJitterCells),
                                             random_.SampleSymmetric(kGridJitterCells), 0};
    per_sample_["groups"].push_back(at::full({}, std::ssize(sample.views), at::kLong));
    for (int i = 0; i < kSearchFrames; ++i) {
      const int64_t frame = sample.search_frames[i];
      const auto position = sample.target->positions.find(frame);
      const bool has_position = position != sample.target->positions.end();
      per_frame_[i]["has_position"].push_back(at::full({1, 1}, has_position ? 1 : 0, at::kFloat));
      const at::Tensor& map =
          per_frame_[i]["bev"].emplace_back(at::zeros({sizes_.bev_side, sizes_.bev_side}));
      if (!has_position || std::ranges::none_of(sample.views, [&](int view) {
            return sample.target->boxes[view].at(frame).visible;
          }))
        continue;
      const Eigen::Array2d voxel = (world_from_voxel_.inverse() * position->second).head<2>();
      const Eigen::Array2i cell = ((voxel + 0.5) * sizes_.bev_side / kernels::kGridSide)
                                      .floor()
                                      .max(-1e6)
                                      .min(1e6)
                                      .cast<int>();
      DrawGaussian(map, cell.x(), cell.y(), options_.bev_sigma,
                   std::lround(options_.bev_sigma * 8 / 3));
    }
  }

  const SotOptions& options_;
  const models::mitracker::Hyperparameters& sizes_;
  bool fused_;
  Augmentation augmentation_;
  Random& random_;
  TensorLists per_sample_;
  std::array<TensorLists, kSearchFrames> per_frame_;
  // For the current sample.
  cv::Matx33f colour_;
  Eigen::Affine3d world_from_voxel_;
};

}  // namespace

absl::StatusOr<NamedTensors> LoadSotBatch(const SotOptions& options, bool fused,
                                          const Dataset& dataset, bool augmented, Random& random) {
  BatchBuilder builder(options, fused, augmented, random);
  for (int i = 0; i < (fused ? options.stage2 : options.stage1).batch_size; ++i) {
    std::optional<Sample> sample;
    for (int attempt = 0; !sample && attempt < kMaxSampleAttempts; ++attempt)
      sample = TrySample(options, fused, dataset.SampleRange(random), random);
    if (!sample)
      return InvalidArgument("too few of the labels show a target twice within --frame-gap");
    RETURN_IF_ERROR(AnnotateStatus(sample->sequence->name, builder.Add(*sample)));
  }
  return builder.Finish();
}

bool HasSotSamples(const SotOptions& options, bool fused, const FrameRange& range) {
  Random random(0);
  for (int attempt = 0; attempt < kMaxProbeAttempts; ++attempt) {
    if (TrySample(options, fused, range, random)) return true;
  }
  return false;
}

}  // namespace epipole::train
