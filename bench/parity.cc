// Checks MITracker's network against the official computation's outputs on generated weights and,
// on a GPU, the kernels and every model against the CPU. Prints each error.
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <iostream>

#include "bench/arguments.h"
#include "bench/goldens.h"
#include "core/model_registry/self_test.h"
#include "core/models/candidates.h"
#include "core/models/mitracker/mitracker_model.h"
#include "core/models/mitracker/network.h"
#include "core/models/random_weights.h"
#include "core/models/sam2/sam2_model.h"
#include "core/nn/layers/kernel_ops.h"
#include "core/nn/layers/lift.h"
#include "core/nn/runtime/cpu_limit.h"
#include "cuda/peaks.h"

namespace epipole::bench {
namespace {

using models::mitracker::Block;
using models::mitracker::Config;
using models::mitracker::Network;

constexpr double kTolerance = 1e-4;
// For int8 and bf16. Random weights amplify rounding errors about tenfold.
constexpr double kLowPrecisionTolerance = 0.4;

at::Tensor ToChannelsFirst(const at::Tensor& maps) { return maps.movedim(-1, -3); }

class MitrackerParityCheck {
 public:
  MitrackerParityCheck(const std::filesystem::path& directory,
                       const nn::ExecutionOptions& execution)
      : goldens_(directory),
        root_(models::MakeRandomWeights(), execution),
        device_(std::make_shared<nn::Device>(execution.on_gpu, nn::CountAvailableCpus())) {}

  const Goldens& Run() {
    CheckSingleLayers();
    {
      const Network release(root_, {}, *device_);
      CheckThreeViews(release);
      CheckOneView(release);
    }
    CheckStage1();
    if (device_->on_gpu()) {
      CheckCropKernel();
      CheckMaskKernel();
      CheckModelsAgainstCpu();
    }
    return goldens_;
  }

 private:
  at::Tensor ToDevice(const at::Tensor& x) const {
    return x.to(at::Device(device_->on_gpu() ? at::kCUDA : at::kCPU));
  }

  Network::Inputs MakeInputs(int first_view, int views, bool calibrated) const {
    std::vector<kernels::VoxelCamera> cameras(views);
    for (int i = 0; i < views; ++i) cameras[i] = goldens_.MakeVoxelCamera(first_view + i);
    const auto crops = [&](const char* name) {
      const at::Tensor bytes = goldens_.ReadTensor("crops", name).narrow(0, first_view - 1, views);
      return ToDevice(nn::CropAndNormalise({}, bytes.to(at::kByte), {}));
    };
    return {
        crops("template"),
        crops("search"),
        ToDevice(at::zeros({views, 1, 768})),
        calibrated ? ToDevice(nn::AsBytes<kernels::VoxelCamera>(cameras).clone()) : at::Tensor(),
        {},
        calibrated};
  }

  Network::Outputs Compare(const Network& network, const Network::Inputs& inputs,
                           const std::string& file, const std::string& prefix) {
    const auto compare = [&](std::string_view name, const at::Tensor& actual) {
      if (actual.defined()) goldens_.Compare(file, prefix + std::string(name), actual);
    };
    Network::Outputs out = network(inputs, *device_, [&](std::string_view name, const auto& x) {
      if (name == "feat2d" && prefix.empty()) return CheckPixelFeatures(x, inputs.cameras);
      const bool is_map = name == "fused" || name == "bev_feat" || name == "resblock";
      compare(name == "refine2" ? "refined" : name, is_map ? ToChannelsFirst(x) : x);
    });
    goldens_.CompareMaps(file, prefix, out.maps);
    compare("bev_token", out.bev_token);
    compare("bev_score", out.bev_heatmap);
    compare("state", out.temporal_tokens);
    return out;
  }

  // The network never materialises per-view volumes, so each view is lifted separately here.
  void CheckPixelFeatures(const at::Tensor& features, const at::Tensor& cameras) {
    goldens_.Compare("three_view", "feat2d",
                     features.view({-1, 26, 26, 7, 7, 2, 2, 32}).permute({0, 7, 1, 3, 5, 2, 4, 6}));
    const auto lift_views = [&](const at::Tensor& view_features) {
      nn::Tensors lifted;
      for (int view = 0; view < view_features.size(0); ++view) {
        lifted.push_back(
            nn::LiftFeatures(cameras.narrow(0, view, 1), view_features[view], *device_));
      }
      return ToChannelsFirst(at::cat(lifted));
    };
    goldens_.Compare("three_view", "volume", lift_views(features));
    goldens_.Compare("three_view", "support",
                     lift_views(at::ones_like(features)).narrow(1, 0, 3).gt(0));
  }

  void CheckThreeViews(const Network& network) {
    const Network::Inputs inputs = MakeInputs(1, 3, true);
    goldens_.Compare("three_view", "template_norm", ToChannelsFirst(inputs.templates));
    goldens_.Compare("three_view", "search_norm", ToChannelsFirst(inputs.searches));
    const at::Tensor maps = Compare(network, inputs, "three_view", "").maps;
    if (!device_->on_gpu()) return;
    goldens_.RecordError(
        "kernels/peaks",
        nn::FindPeaks(maps).cpu().sub(nn::FindPeaks(maps.cpu())).abs().max().item<double>());
  }

  void CheckOneView(const Network& network) {
    Compare(network, MakeInputs(2, 1, true), "one_view", "calibrated.");
    Network::Inputs inputs = MakeInputs(2, 1, false);
    Compare(network, inputs, "one_view", "bypass.");
    inputs.bev_tokens = network.ComputeEmptyBevToken(*device_);
    goldens_.Compare("one_view", "uncalibrated.bev_token", inputs.bev_tokens);
    Compare(network, inputs, "one_view", "uncalibrated.");
  }

  void CheckStage1() {
    const Network network(root_, {Config::Kind::kStage1}, *device_);
    Network::Inputs inputs = MakeInputs(2, 1, false);
    inputs.previous_tokens = Compare(network, inputs, "one_view", "stage1_call1.").temporal_tokens;
    Compare(network, inputs, "one_view", "stage1_call2.");
  }

  void CheckSingleLayers() {
    const at::Tensor input =
        root_.MoveToDevice(goldens_.ReadTensor("probes", "input")).unsqueeze(0);
    const auto compare = [&](const char* name, const at::Tensor& actual) {
      goldens_.Compare("probes", name, actual);
    };
    compare("input", input);
    compare("backbone_block", Block::ForEncoder(root_["backbone.blocks.0"], 768)(input, *device_));
    compare("refine_block",
            Block::ForRefinement(root_["transformer_block.0"], 768)(input, *device_));
    compare("backbone_norm", nn::LayerNorm(root_["backbone.norm"], 768, 1e-6)(input));
    std::vector<float> window(kernels::kMaxMapSide);
    for (int i = 0; i < kernels::kMaxMapSide; ++i)
      window[i] = kernels::ComputeHannWeight(i, kernels::kMaxMapSide);
    compare("hann", at::tensor(window).outer(at::tensor(window)));
  }

  // Compares the GPU's crops with the CPU's, in each pixel format. The smaller size is cropped on
  // the host, and the larger one from an uploaded image.
  void CheckCropKernel() {
    using enum kernels::PixelFormat;
    nn::Device cpu(/*on_gpu=*/false, /*threads=*/0);
    const at::Tensor image = goldens_.ReadTensor("crops", "search")[0].to(at::kByte);
    const auto* pixels = image.const_data_ptr<uint8_t>();
    for (const auto resampling : {kernels::Resampling::kAveraged, kernels::Resampling::kBilinear}) {
      double max_error = 0;
      for (const auto format : {kBgr, kNv12, kI420}) {
        std::vector<kernels::Crop> crops;
        for (const double side : {37, 96, 215, 700}) {
          crops.push_back({.x = {150.5 - side / 2, side, 0, 364, 364},
                           .y = {300.25 - side / 2, side, 0, 364, 364},
                           .pixels = pixels,
                           .row_bytes = 3 * 364,
                           .format = format,
                           .cb = pixels + 400,
                           .cr = pixels + (format == kNv12 ? 401 : 700),
                           .chroma_row_bytes = 3 * 364});
        }
        for (const int size : {16, 96}) {
          const auto crop_on = [&](nn::Device& device) {
            const nn::StagedCrops staged(crops, resampling, size, size, device);
            return device.Run(c10::str("crop ", static_cast<int>(resampling)),
                              {staged.crops, staged.host_crops},
                              [&](const nn::Tensors& in) -> nn::Tensors {
                                return {nn::CropAndNormalise(in[0], in[1], resampling)};
                              })[0];
          };
          max_error =
              std::max(max_error, crop_on(*device_).sub(crop_on(cpu)).abs().max().item<double>());
        }
      }
      goldens_.RecordError(c10::str("kernels/crop", static_cast<int>(resampling)), max_error);
    }
  }

  // Compares the mask reduction kernel with the CPU's, on noise with many components.
  void CheckMaskKernel() {
    const at::Tensor logits = at::randn({4, 3, 24, 24}).sub(0.3);
    const nn::Tensors inputs = {logits, at::randn({4, 96, 96, 3}), at::randn({4, 36, 256}),
                                at::full({1}, 4.0)};
    const auto reduce = [](const nn::Tensors& in) -> nn::Tensors {
      return {nn::ReduceMasks(in[0], in[1], in[2], in[3])};
    };
    const at::Tensor actual = device_->Run("reduce masks", inputs, reduce)[0].flatten(0, 1);
    const at::Tensor expected = reduce(inputs)[0].flatten(0, 1);
    const auto flatten = [](const at::Tensor& row) {
      std::vector<float> values;
      for (const auto& candidate :
           models::ParseCandidates(row.const_data_ptr<int32_t>(), {24, 256}, 0)) {
        values.append_range(candidate.box);
        values.append_range(candidate.descriptor.colours);
        values.append_range(candidate.descriptor.embedding);
        for (int cell = 0; cell < 24 * 24; ++cell)
          values.push_back(candidate.mask.Contains(cell) ? 1 : 0);
      }
      return values;
    };
    double max_error = 0;
    for (int64_t i = 0; i < expected.size(0); ++i)
      max_error = std::max(max_error,
                           models::ComputeRelativeError(flatten(actual[i]), flatten(expected[i])));
    goldens_.RecordError("kernels/masks", max_error);
  }

  // Runs whole models through the pinned buffers and CUDA graphs.
  void CheckModelsAgainstCpu() {
    const auto cpu = std::make_shared<nn::Device>(false, nn::CountAvailableCpus());
    const auto weights = models::MakeRandomWeights();
    const auto compare = [&](const char* name, const auto& load) {
      goldens_.RecordError(
          name, models::ComputeMaxRelativeError(*load(root_.execution().precision, device_),
                                                *load(nn::Precision::kFloat32, cpu)));
    };
    compare("models/sam2", [&](auto precision, const auto& device) {
      return models::LoadSam2(weights, 96, precision, device);
    });
    compare("models/paper-small", [&](auto precision, const auto& device) {
      return models::LoadMitracker(weights, {Config::Kind::kPaper, 384}, precision, device);
    });
  }

  Goldens goldens_;
  nn::Weights root_;
  std::shared_ptr<nn::Device> device_;
};

double GetTolerance(std::string_view check, nn::Precision precision) {
  if (precision == nn::Precision::kFloat32 || check.starts_with("kernels/")) return kTolerance;
  return check.starts_with("models/") ? models::GetErrorTolerance(precision)
                                      : kLowPrecisionTolerance;
}

bool PrintReport(const Goldens& goldens, nn::Precision precision) {
  bool passed = true;
  for (const auto& [name, error] : goldens.errors()) {
    const bool failed = !(error <= GetTolerance(name, precision));
    std::cout << name << ' ' << error << (failed ? " FAILED\n" : "\n");
    passed &= !failed;
  }
  for (const char* file : {"three_view", "one_view", "probes"}) {
    for (const std::string& name : goldens.ListUncomparedTensors(file)) {
      std::cout << file << '/' << name << " was not compared\n";
      passed = false;
    }
  }
  return passed;
}

}  // namespace
}  // namespace epipole::bench

int main(int argc, char** argv) try {
  using namespace epipole::bench;  // NOLINT(google-build-using-namespace)
  if (argc != 4)
    throw std::invalid_argument("usage: epipole_parity DEVICE PRECISION GOLDENS_DIRECTORY");
  const epipole::nn::ExecutionOptions execution = ParseExecutionOptions(argv[1], argv[2]);
  bool passed = false;
  epipole::nn::RunInInferenceMode([&] {
    passed = PrintReport(MitrackerParityCheck(argv[3], execution).Run(), execution.precision);
  });
  return passed ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
