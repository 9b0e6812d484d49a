// Checks the fused operations, and the sampling's gradients, against reference formulations,
// MVTrackTrans against mvtracktrans_eager.py on random weights and, on a GPU, the colour
// descriptors and both MOT models against the CPU. Prints each error.
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/autograd/autograd.h>

#include <iostream>

#include "bench/arguments.h"
#include "core/model_registry/detector_self_test.h"
#include "core/model_registry/self_test.h"
#include "core/models/detr/detr_model.h"
#include "core/models/mvtracktrans/mvtracktrans_model.h"
#include "core/models/mvtracktrans/network.h"
#include "core/models/random_weights.h"
#include "core/nn/layers/fused_ops.h"
#include "core/nn/layers/fused_stem.h"
#include "core/nn/layers/kernel_ops.h"
#include "core/nn/layers/person_colours.h"
#include "core/nn/layers/sampling.h"
#include "core/nn/runtime/cpu_limit.h"
#include "core/nn/weights/safetensors.h"

namespace epipole::bench {
namespace {

namespace mv = models::mvtracktrans;

constexpr double kTolerance = 2e-4;
constexpr double kLowPrecisionTolerance = 0.25;  // For int8 and bf16.
constexpr double kBfloat16OpTolerance = 0.01;    // For one operation.

// The references of the fused operations are computed in float32 on the CPU.
at::Tensor ToReference(const at::Tensor& x) { return x.cpu().to(at::kFloat); }
at::Tensor ToChannelsFirst(const at::Tensor& maps) {
  return ToReference(maps).permute({0, 3, 1, 2});
}
at::Tensor ToChannelsLast(const at::Tensor& maps) { return maps.permute({0, 2, 3, 1}); }

// Samples channels-last `maps` at `coordinates` (batch x rows x columns x 2, in [0, 1]). Returns
// batch x rows x columns x channels.
at::Tensor GridSample(const at::Tensor& maps, const at::Tensor& coordinates) {
  return at::grid_sampler(maps.permute({0, 3, 1, 2}), 2 * coordinates - 1, /*bilinear*/ 0,
                          /*zeros*/ 0,
                          /*align_corners=*/false)
      .permute({0, 2, 3, 1});
}

class MotParityCheck {
 public:
  MotParityCheck(std::filesystem::path directory, const nn::ExecutionOptions& execution)
      : directory_(std::move(directory)),
        execution_(execution),
        torch_device_(execution.on_gpu ? at::kCUDA : at::kCPU),
        device_(std::make_shared<nn::Device>(execution.on_gpu, nn::CountAvailableCpus())) {}

  bool Run() {
    CheckDeformableSampling("kernels/attention", {3, {6, 3, 2}, {10, 5, 3}}, 8, 4,
                            /*shared=*/false);
    CheckDeformableSampling("kernels/convolution", {1, {5}, {7}}, 9, 1, /*shared=*/true);
    for (const int64_t channels : {24, 128}) CheckViewPooling(channels);
    nn::RunInInferenceMode([&] {
      CheckFusedSampling();
      CheckFusedMapOps();
      CheckFusedStem();
      if (execution_.on_gpu) {
        CheckFusedLayers();
        CheckColoursAgainstCpu();
      }
      CheckNetwork();
    });
    if (execution_.on_gpu) CheckModelsAgainstCpu();
    return passed_;
  }

 private:
  at::Tensor SampleUniform(at::IntArrayRef shape, double low, double high) {
    return at::empty(shape).uniform_(low, high, random_).to(torch_device_);
  }

  // In the type of the network's activations.
  at::Tensor SampleActivations(at::IntArrayRef shape, double low = -1, double high = 2) {
    return nn::MoveToDevice(SampleUniform(shape, low, high), execution_);
  }

  void RecordError(const std::string& name, double error, double tolerance) {
    std::cout << name << ' ' << error << (error <= tolerance ? "\n" : " FAILED\n");
    passed_ &= error <= tolerance;
  }

  void Compare(const std::string& name, const at::Tensor& actual, const at::Tensor& expected,
               double tolerance = kTolerance) {
    const at::Tensor error = actual.cpu().to(at::kFloat).reshape(expected.sizes()) - expected.cpu();
    RecordError(name, (error.norm() / expected.cpu().norm()).item<double>(), tolerance);
  }

  void CompareFused(const std::string& name, const at::Tensor& actual, const at::Tensor& expected) {
    Compare("fused/" + name, actual, expected,
            actual.scalar_type() == at::kBFloat16 ? kBfloat16OpTolerance : kTolerance);
  }

  void CompareWithGradients(const std::string& name, const at::Tensor& fused,
                            const at::Tensor& reference, const nn::Tensors& inputs) {
    Compare(name, fused, reference);
    const at::Tensor grad_output = SampleUniform(fused.sizes(), -1, 1);
    const nn::Tensors actual = torch::autograd::grad({fused}, inputs, {grad_output});
    const nn::Tensors expected = torch::autograd::grad({reference}, inputs, {grad_output});
    for (size_t i = 0; i < inputs.size(); ++i)
      Compare(c10::str(name, "/gradient", i), actual[i], expected[i]);
  }

  void CheckDeformableSampling(const std::string& name, const kernels::Pyramid& pyramid,
                               int64_t heads, int64_t points, bool shared) {
    constexpr int64_t kQueries = 300;
    std::vector<int64_t> cells(pyramid.levels);
    for (int i = 0; i < pyramid.levels; ++i) cells[i] = pyramid.rows[i] * pyramid.columns[i];
    const at::Tensor references = SampleUniform({kQueries, 2}, 0, 1);
    const at::Tensor values = SampleUniform({c10::sum_integers(cells), 64}, -1, 1).requires_grad_();
    const at::Tensor offsets =
        SampleUniform({kQueries, heads, pyramid.levels, points, 2}, -4, 4).requires_grad_();
    const at::Tensor weights =
        SampleUniform({kQueries, heads, pyramid.levels, points}, 0, 1).requires_grad_();

    nn::Tensors by_level;
    for (int i = 0; i < pyramid.levels; ++i) {
      const at::Tensor maps =
          values.split_with_sizes(cells)[i]
              .view({pyramid.rows[i], pyramid.columns[i], shared ? 1 : heads, -1})
              .permute({2, 0, 1, 3})
              .expand({heads, -1, -1, -1});
      const at::Tensor size = at::tensor({pyramid.columns[i], pyramid.rows[i]}).to(torch_device_);
      const at::Tensor coordinates = references.view({-1, 1, 1, 2}) + offsets.select(2, i) / size;
      const at::Tensor samples = GridSample(maps, coordinates.transpose(0, 1)).transpose(0, 1);
      by_level.push_back((samples * weights.select(2, i).unsqueeze(3)).sum(2).flatten(1));
    }
    CompareWithGradients(
        name, nn::SampleDeformable(values, pyramid, references, offsets, weights, shared),
        at::stack(by_level).sum(0), {values, offsets, weights});
  }

  void CheckViewPooling(int64_t channels) {
    const at::Tensor features = SampleUniform({3, 6, 9, channels}, -1, 1).requires_grad_();
    const at::Tensor visible = SampleUniform({500, 3, 1}, 0, 1) > 0.4;
    const at::Tensor coordinates = at::where(visible, SampleUniform({500, 3, 2}, 0, 1), -1);
    const at::Tensor samples =
        GridSample(features, coordinates.transpose(0, 1).unsqueeze(2)).squeeze(2).transpose(0, 1);
    const at::Tensor view_weights = visible / visible.sum(1, true).clamp_min(1);
    const at::Tensor mean = (samples * view_weights).sum(1, true);
    const at::Tensor variance = ((samples - mean).square() * view_weights).sum(1, true);
    CompareWithGradients(c10::str("kernels/pooling", channels),
                         nn::PoolViews(features, coordinates),
                         at::cat({mean, variance}, 2).squeeze(1), {features});
  }

  void CheckFusedSampling() {
    constexpr int64_t kQueries = 50;
    const kernels::Pyramid pyramid = mv::MakePyramid(8, 12);
    const at::Tensor values = SampleActivations({96 + 24 + 6, 64});
    const at::Tensor references = SampleUniform({kQueries, 2}, 0, 1);
    const at::Tensor offsets = SampleActivations({kQueries, 8, 3, 4, 2}, -4, 4);
    const at::Tensor logits = SampleActivations({kQueries, 8, 12}, -4, 4);
    CompareFused(
        "attention", nn::SampleWithSoftmax(values, pyramid, references, offsets, logits),
        nn::SampleDeformable(ToReference(values), pyramid, references.cpu(), ToReference(offsets),
                             ToReference(logits).softmax(2).view({-1, 8, 3, 4})));

    constexpr int64_t kFirstCell = 17;
    const at::Tensor map = SampleActivations({1, 8, 12, 24});
    const at::Tensor parameters = SampleActivations({kQueries, 32}, -3, 3);
    CompareFused("taps", nn::SampleModulatedTaps(map, kFirstCell, parameters),
                 nn::SampleDeformable(
                     ToReference(map).flatten(0, 2), {1, {8}, {12}},
                     mv::ComputeCellCentres(8, 12, at::kCPU).narrow(0, kFirstCell, kQueries),
                     ToReference(parameters).narrow(1, 0, 18),
                     ToReference(parameters).narrow(1, 18, 9).sigmoid().view({-1, 9, 1, 1}),
                     /*shared=*/true));

    const at::Tensor features = SampleActivations({3, 6, 9, 24});
    const at::Tensor coordinates = SampleUniform({3, 500, 2}, -0.5, 1);
    const nn::VoxelCoordinates by_address(
        nn::VoxelCoordinates::ListAddresses(coordinates.unbind()).to(torch_device_), 500);
    CompareFused("pooling", nn::PoolViews(features, by_address.Narrow(100, 400).Narrow(20, 300)),
                 nn::PoolViews(ToReference(features),
                               coordinates.cpu().transpose(0, 1).narrow(0, 120, 300)));
  }

  void CheckFusedMapOps() {
    for (const int64_t rows : {1, 7}) {
      const at::Tensor coarse = SampleActivations({2, rows, 9, 24});
      const at::Tensor fine = SampleActivations({2, 2 * rows, 18, 24});
      for (const bool align_corners : {false, true}) {
        CompareFused(
            c10::str("upsampling", rows, align_corners ? "/aligned" : ""),
            nn::AddUpsampled(fine, coarse, align_corners),
            ToReference(fine) + ToChannelsLast(at::upsample_bilinear2d(
                                    ToChannelsFirst(coarse), {2 * rows, 18}, align_corners)));
      }
    }
    const at::Tensor maps =
        SampleActivations({3, 13, 17, 24}) * SampleActivations({3, 1, 1, 24}, 1, 5);
    const at::Tensor weight = SampleActivations({24});
    const at::Tensor bias = SampleActivations({24});
    CompareFused("instance_norm", nn::ApplyGroupNorm(maps, {.relu = true}),
                 ToChannelsLast(at::group_norm(ToChannelsFirst(maps), 24).relu()));
    CompareFused("group_norm", nn::ApplyGroupNorm(maps, {2, weight, bias}),
                 ToChannelsLast(at::group_norm(ToChannelsFirst(maps), 12, ToReference(weight),
                                               ToReference(bias))));
  }

  void CheckFusedStem() {
    if (execution_.UsesPackedWeights()) return;
    const nn::Filter filter{ToReference(SampleActivations({16, 3, 7, 7}, -0.1, 0.1)),
                            ToReference(SampleActivations({16}, -1, 1))};
    for (const int64_t rows : {1, 20, 21, 22, 23}) {
      const at::Tensor images = SampleActivations({2, rows, 50 - rows, 3});
      const at::Tensor maps = at::conv2d(ToChannelsFirst(images), filter.weight, filter.bias, 2, 3);
      CompareFused(c10::str("stem", rows), nn::FusedStem(filter, execution_)(images),
                   ToChannelsLast(at::max_pool2d(maps.relu(), 3, 2, 1)));
    }
  }

  void CheckFusedLayers() {
    for (const int64_t width : {16, 64, 96, 256, 384, 768, 1024}) {
      const at::Tensor x = SampleActivations({3, 37, width});
      const at::Tensor weight = SampleActivations({width});
      const at::Tensor bias = SampleActivations({width});
      CompareFused(c10::str("layer_norm", width),
                   nn::TryFusedLayerNorm(x, weight, bias, 1e-5).value(),
                   at::layer_norm(ToReference(x), {width}, ToReference(weight), ToReference(bias)));
    }
    const at::Tensor x = SampleActivations({3, 37, 72});
    const at::Tensor weight = SampleActivations({40, 72}, -0.1, 0.1);
    const at::Tensor bias = SampleActivations({40});
    const at::Tensor product = at::linear(ToReference(x), ToReference(weight), ToReference(bias));
    for (const at::Tensor& residual : {at::Tensor(), SampleActivations({3, 37, 40})}) {
      const at::Tensor sum = residual.defined() ? product + ToReference(residual) : product;
      for (const bool relu : {false, true}) {
        const std::string name =
            c10::str("linear", residual.defined() ? "/residual" : "", relu ? "/relu" : "");
        if (const auto out = nn::TryFusedLinear(x, weight, bias, residual, relu)) {
          CompareFused(name, *out, relu ? sum.relu() : sum);
        } else {
          std::cerr << "cuBLASLt has no kernel for fused/" << name << " on this GPU\n";
        }
      }
    }
  }

  void CheckColoursAgainstCpu() {
    const std::array cameras = {models::SyntheticInput::MakeRingCamera(0.1, 9, 0.1, 30, 20),
                                models::SyntheticInput::MakeRingCamera(0.7, 5, 0.1, 30, 20)};
    const at::Tensor camera_bytes = nn::AsBytes<kernels::VoxelCamera>(cameras);
    const at::Tensor sizes = at::tensor({1920.0F, 1080.0F}).repeat({2, 1});
    const at::Tensor points = SampleUniform({100, 2}, 0, 1);
    const nn::BevLayout layout{40, 60, 0.1};
    const at::Tensor boxes = nn::ProjectPersonBoxes(points.cpu(), layout, camera_bytes, sizes);
    Compare("kernels/person_boxes",
            nn::ProjectPersonBoxes(points, layout, camera_bytes.to(torch_device_),
                                   sizes.to(torch_device_)),
            boxes);
    const at::Tensor images = SampleUniform({2, 45, 81, 3}, -2, 2);
    Compare("kernels/stripe_colours",
            nn::ComputeStripeColours(images, sizes.to(torch_device_), boxes.to(torch_device_)),
            ToReference(nn::ComputeStripeColours(images.cpu(), sizes, boxes)));
  }

  void CheckNetwork() {
    const auto read = [&](const std::string& file, const std::string& name) {
      const auto store = nn::OpenSafetensors(directory_ / (file + ".safetensors"));
      return store->Read(name, store->FindShape(name).value());
    };
    const auto golden = [&](const char* name) {
      return read("mvtracktrans", name).to(torch_device_);
    };
    const auto compare = [&](const char* name, const at::Tensor& actual) {
      Compare(
          std::string("mvtracktrans/") + name, actual, golden(name),
          execution_.precision == nn::Precision::kFloat32 ? kTolerance : kLowPrecisionTolerance);
    };
    const at::Tensor bytes =
        read("mitracker/crops", "search").narrow(1, 150, 64).narrow(2, 130, 96);
    const at::Tensor images = nn::CropAndNormalise({}, bytes.to(at::kByte).contiguous(), {});

    const mv::Network network(nn::Weights(models::MakeRandomWeights(), execution_));
    const auto [levels, logits, keys, present, features] =
        network.views(nn::MoveToDevice(images, execution_), *device_);
    compare("view_logits", logits);
    const mv::Memory memory =
        network.bev(levels, golden("places"), mv::MakePyramid(12, 20), *device_);
    compare("ground_logits", network.heatmap(memory, *device_));
    compare("next_recalled", SampleTrackFeatures(memory, golden("points")));
    // Appends one padding track, which must not change the outputs.
    const auto padded = [](const at::Tensor& x) {
      return at::cat({x, at::zeros_like(x.narrow(0, 0, 1))});
    };
    const mv::TrackTensors tracks{padded(golden("points")), padded(golden("recalled")),
                                  padded(at::ones({3}).to(torch_device_))};
    compare("offsets", network.offsets(tracks, keys, present, memory, *device_).narrow(0, 0, 3));
  }

  // Runs whole models through the pinned buffers and CUDA graphs.
  void CheckModelsAgainstCpu() {
    const auto cpu = std::make_shared<nn::Device>(false, nn::CountAvailableCpus());
    const auto weights = models::MakeRandomWeights();
    const auto compare = [&](const char* name, const auto& load) {
      RecordError(name,
                  ComputeMaxRelativeError(load(execution_.precision, device_),
                                          load(nn::Precision::kFloat32, cpu)),
                  models::GetErrorTolerance(execution_.precision));
    };
    compare("models/detr", [&](auto precision, const auto& device) {
      return models::PeopleModel{.detector = models::LoadDetr(weights, precision, device)};
    });
    compare("models/mvtracktrans", [&](auto precision, const auto& device) {
      return models::PeopleModel{.bev = models::LoadMvTrackTrans(weights, {}, precision, device)};
    });
  }

  std::filesystem::path directory_;
  nn::ExecutionOptions execution_;
  at::Device torch_device_;
  std::shared_ptr<nn::Device> device_;
  at::Generator random_ = at::detail::createCPUGenerator(1);
  bool passed_ = true;
};

}  // namespace
}  // namespace epipole::bench

int main(int argc, char** argv) try {
  if (argc != 4)
    throw std::invalid_argument("usage: epipole_mot_parity DEVICE PRECISION GOLDENS_DIRECTORY");
  return epipole::bench::MotParityCheck(argv[3],
                                        epipole::bench::ParseExecutionOptions(argv[1], argv[2]))
                 .Run()
             ? 0
             : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
