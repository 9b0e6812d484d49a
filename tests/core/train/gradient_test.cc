#include <ATen/TensorOperators.h>
#include <torch/csrc/autograd/autograd.h>

#include "core/model_registry/catalog.h"
#include "core/model_registry/checkpoint/weight_file.h"
#include "core/models/random_weights.h"
#include "core/nn/layers/lift.h"
#include "core/nn/layers/linear.h"
#include "core/synth/random_scene.h"
#include "core/train/optimiser.h"
#include "core/train/trainer.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole::train {
namespace {

constexpr Optimisation kShortSchedule{.steps = 60,
                                      .batch_size = 2,
                                      .learning_rate = 2e-3,
                                      .backbone_learning_rate = 1e-4,
                                      .max_gradient_norm = 5};

class Gradients : public testing::Test {
 protected:
  DatasetSplit RenderDataset(const synth::SceneOptions& options) {
    ValueOrThrow(synth::WriteRandomScene(options, 5, directory_ / "scene"));
    const Dataset all{{ValueOrThrow(
        OpenSequences(ValueOrThrow(FindLabelledScenes(directory_ / "scene", Split::kTrain)),
                      {ValueOrThrow(TempBlobFile::Create(directory_.path())), INT64_MAX, 1,
                       [](int64_t) { return absl::OkStatus(); }}))}};
    return {all, all};
  }

  static InitialWeights FetchBackbone(const HubFile& file) {
    return {OpenWeightFile(ValueOrThrow(WeightCache::FromEnvironment().Fetch(file))), true};
  }

  void SetUpSotTask(size_t stage) {
    SotOptions options{.stage1 = kShortSchedule,
                       .stage2 = kShortSchedule,
                       .augmentation1 = {.flip = 0.5},
                       .frame_gap = 9,
                       .max_views = 2,
                       .scale_jitter = 0.1,
                       .centre_jitter = 0.8,
                       .occluded_fraction = 0.5,
                       .giou_weight = 2,
                       .l1_weight = 5,
                       .bev_weight = 0.1,
                       .bev_sigma = 1,
                       .visibility_weight = 1,
                       .boxes_at_peak = false};
    options.network = {
        models::mitracker::Config::Kind::kPaper, 384, {2, 5, 3, 1, 1, 32, 16, 24, 16}};
    const DatasetSplit data = RenderDataset(
        {.width = 320, .height = 180, .frames = 10, .fps = 2, .occluders = 6, .images = true});
    SetUpStage(ValueOrThrow(MakeSotTask(options, data, FetchBackbone(GetDinov2Weights(384)))),
               stage);
  }

  void SetUpMotTask() {
    MotOptions options{
        {96, 64, 0.4, 2, 400, 1, 1, 1}, kShortSchedule, 100, {.flip = 0.5}, 0.3, 2, 0, 1, 1, 1};
    const DatasetSplit data = RenderDataset(
        {.people = true, .cameras = 2, .width = 192, .height = 128, .frames = 20, .fps = 4});
    SetUpStage(ValueOrThrow(MakeMotTask(options, data, FetchBackbone(GetResNet18Weights()),
                                        GroundArea{{-3, -3}, {3, 3}})),
               0);
  }

  void SetUpStage(const Task& task, size_t stage) {
    stage_ = task.stages[stage];
    parameters_ = ReadTensors(*task.initial_weights, task.tensors, /*on_gpu=*/false);
    SetRequiresGrad(stage_, parameters_);
    batch_ = SampleBatch();
  }

  NamedTensors SampleBatch() {
    return ValueOrThrow(stage_.load_batch(stage_.data.training, /*augmented=*/true, random_));
  }

  GradientBatch ComputeBatchGradients(nn::Precision precision = nn::Precision::kFloat32,
                                      uint64_t seed = 1) {
    return ComputeGradients(stage_, parameters_, batch_, precision, seed, device_);
  }

  void RunSteps(int count) {
    for (int step = 0; step < count; ++step)
      ASSERT_TRUE(ApplyAdamWStep(stage_, step, ComputeBatchGradients(), parameters_, moments_));
  }

  // Some layers start at zero, so a few steps come first.
  void ExpectAllGradients(const std::function<bool(const std::string&)>& is_frozen) {
    RunSteps(2);
    const GradientBatch gradient_batch = ComputeBatchGradients();
    for (const auto& [name, tensor] : parameters_) {
      if (name.contains(".running_")) continue;
      ASSERT_EQ(gradient_batch.gradients.contains(name), !is_frozen(name)) << name;
      if (!is_frozen(name)) {
        EXPECT_GT(gradient_batch.gradients.at(name).abs().max().item<double>(), 0) << name;
      }
    }
    const double loss = gradient_batch.metrics.ComputeMeans()[kLoss];
    const GradientBatch low_precision = ComputeBatchGradients(nn::Precision::kBfloat16);
    EXPECT_NEAR(low_precision.metrics.ComputeMeans()[kLoss], loss, 0.1 * loss);
    EXPECT_EQ(low_precision.gradients.size(), gradient_batch.gradients.size());
    EXPECT_TRUE(ApplyAdamWStep(stage_, 2, low_precision, parameters_, moments_));

    stage_.optimisation.drop_rate = 0.5;
    EXPECT_EQ(ComputeBatchGradients().metrics.ComputeMeans(),
              ComputeBatchGradients().metrics.ComputeMeans());
  }

  std::map<std::string, double> EvaluateMetrics() {
    return EvaluateBatch(stage_, parameters_, batch_, nn::Precision::kFloat32, device_)
        .ComputeMeans();
  }

  TempDirectory directory_;
  Random random_{3};
  nn::Device device_{/*on_gpu=*/false, /*threads=*/0};
  Stage stage_{};
  NamedTensors parameters_, moments_, batch_;
};

TEST_F(Gradients, ReachEveryMitrackerParameter) {
  SetUpSotTask(1);
  ExpectAllGradients([](const std::string&) { return false; });
}

TEST_F(Gradients, ReachEveryMvTrackTransParameterExceptBackboneNorms) {
  SetUpMotTask();
  while (!batch_.contains("offsets")) batch_ = SampleBatch();
  ExpectAllGradients([](const std::string& name) {
    return name.contains(".bn") || name.contains("downsample.1");
  });
  EXPECT_NE(ComputeBatchGradients({}, 1).metrics.ComputeMeans(),
            ComputeBatchGradients({}, 2).metrics.ComputeMeans())
      << "dropout follows the seed";
}

TEST_F(Gradients, SmallMitrackerOverfitsOneBatch) {
  SetUpSotTask(1);
  auto before = EvaluateMetrics();
  RunSteps(kShortSchedule.steps);
  auto after = EvaluateMetrics();
  EXPECT_LT(before["iou"], 0.4);
  EXPECT_GT(after["iou"], 0.8);
  for (const char* loss : {"score", "unrefined score", "bev", "visibility"})
    EXPECT_LT(after[loss], 0.6 * before[loss]) << loss;
}

TEST_F(Gradients, SmallMvTrackTransOverfitsOneBatch) {
  SetUpMotTask();
  while (!batch_.contains("offsets")) batch_ = SampleBatch();
  auto before = EvaluateMetrics();
  RunSteps(kShortSchedule.steps);
  auto after = EvaluateMetrics();
  EXPECT_LE(before["moda"], 0);
  EXPECT_GE(after["moda"], 0.8);
  for (const char* loss : {"ground", "views", "offsets"})
    EXPECT_LT(after[loss], 0.6 * before[loss]) << loss;
}

TEST_F(Gradients, OccludedTargetsAreSampledWithoutPeak) {
  SetUpSotTask(0);
  int64_t occluded_count = 0;
  for (int i = 0; i < 25; ++i, batch_ = SampleBatch()) {
    EXPECT_TRUE(batch_["scores"].amax({2, 3}).equal(batch_["visible"]));
    occluded_count += batch_["visible"].eq(0).sum().item<int64_t>();
  }
  EXPECT_GT(occluded_count, 5);
  EXPECT_LT(occluded_count, 60);
}

// The column of voxels over the labelled cell must pass through the labelled box.
TEST_F(Gradients, BoxesCamerasAndBevLabelAreConsistent) {
  SetUpSotTask(1);
  int checked = 0;
  for (int i = 0; i < 10; ++i, batch_ = SampleBatch()) {
    const at::Tensor ground_truth = batch_["bev"][0][0];
    if (ground_truth.max().item<float>() < 1) continue;
    const int64_t cell = ground_truth.argmax().item<int64_t>(), row = cell / ground_truth.size(1);
    const auto& camera =
        *static_cast<const kernels::VoxelCamera*>(batch_["cameras"][0][0].const_data_ptr());
    const at::Tensor box = batch_["boxes"][0][0];
    double nearest = INFINITY;
    for (int step = -5; step < 25; ++step) {
      double pixel[2] = {};
      ASSERT_TRUE(ProjectVoxel(camera, cell % ground_truth.size(1), row, step / 10.0, pixel));
      const auto compute_offset = [&](int axis) {
        return camera.crop_scale * (pixel[axis] - camera.crop_start[axis]) / 70 -
               box[axis].add(box[axis + 2]).item<double>() / 2;
      };
      nearest = std::min(nearest, std::hypot(compute_offset(0), compute_offset(1)));
    }
    EXPECT_LT(nearest, 0.35);
    ++checked;
  }
  EXPECT_GT(checked, 5);
}

TEST_F(Gradients, SamplingGridMatchesViewLabelsUnderAugmentation) {
  SetUpMotTask();
  double on_label = 0, projected_count = 0;
  for (int i = 0; i < 12; ++i, batch_ = SampleBatch()) {
    for (const at::Tensor& cell : batch_["bev"].flatten().eq(1).nonzero().flatten().unbind()) {
      for (int view = 0; view < 2; ++view) {
        const at::Tensor position =
            batch_["sampling_grids"][4 * cell.item<int64_t>() + 1][view].mul(0.999);
        const auto x = position[0].item<double>(), y = position[1].item<double>();
        if (x < 0) continue;
        ++projected_count;
        on_label += batch_["views"][view][static_cast<int>(16 * y)][static_cast<int>(24 * x)]
                                .item<float>() > 0.3
                        ? 1
                        : 0;
      }
    }
  }
  EXPECT_GT(projected_count, 80);
  EXPECT_GT(on_label / projected_count, 0.95);
}

// Both maps are linear, so the gradient times a perturbation equals the change in the output.
TEST_F(Gradients, LiftAndLinearMatchFiniteDifferences) {
  SetUpSotTask(1);
  const auto values = [](const std::string& name, const nn::Shape& shape) {
    return models::MakeRandomWeights()->Read(name, shape);
  };
  const auto check = [&](const at::Tensor& input,
                         const std::function<at::Tensor(const at::Tensor&)>& map) {
    const at::Tensor out = map(input.requires_grad_());
    const at::Tensor grad_output = values("onward", out.sizes().vec()),
                     perturbation = values("change", input.sizes().vec());
    const double output_change =
        map(input + perturbation).sub(out).mul(grad_output).sum(at::kDouble).item<double>();
    EXPECT_NE(output_change, 0);
    EXPECT_NEAR(torch::autograd::grad({out}, {input}, {grad_output})[0]
                    .mul(perturbation)
                    .sum(at::kDouble)
                    .item<double>(),
                output_change, 0.01 * std::abs(output_change));
  };
  check(values("features", {2, 70 * 70, 32}).add(0.02), [&](const at::Tensor& features) {
    return nn::LiftFeatures(batch_["cameras"][0].slice(0, 0, 2), features, device_, 24);
  });

  const nn::TrainingModeGuard training(0, 0, /*on_gpu=*/false);
  const nn::Tensors inputs = {values("x", {2, 7, 5}), values("weight", {3, 5}),
                              values("bias", {3})};
  for (size_t i = 0; i < inputs.size(); ++i) {
    check(inputs[i].clone(), [&](const at::Tensor& changed) {
      nn::Tensors all = inputs;
      all[i] = changed;
      at::Tensor out = nn::Linear(all[1], all[2], {.use_reference_ops = true})(all[0]);
      EXPECT_TRUE(out.allclose(all[0].matmul(all[1].t()) + all[2], 1e-4, 1e-6));
      return out;
    });
  }
}

}  // namespace
}  // namespace epipole::train
