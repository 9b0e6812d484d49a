#include "core/nn/layers/layers.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/conv_transpose2d.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randn.h>
#include <gmock/gmock.h>

#include <random>

#include "core/nn/layers/parallel_conv2d.h"
#include "core/nn/weights/safetensors.h"
#include "tests/support/files.h"
#include "tests/support/int8.h"

namespace epipole::nn {
namespace {

at::Tensor MakeRandomTensor(at::IntArrayRef shape) {
  static const at::Generator generator = at::detail::createCPUGenerator(5);
  return at::randn(shape, generator);
}

double ComputeRelativeError(const at::Tensor& actual, const at::Tensor& expected) {
  return actual.sub(expected).norm().div(expected.norm()).item<double>();
}

struct InMemoryStore : TensorStore {
  std::optional<Shape> FindShape(const std::string& name) const override {
    return tensors.at(name).sizes().vec();
  }
  at::Tensor Read(const std::string& name, const Shape&) const override { return tensors.at(name); }
  std::map<std::string, at::Tensor> tensors;
};

at::Tensor ToChannelsLast(const at::Tensor& x) { return x.permute({0, 2, 3, 1}).contiguous(); }

class Layers : public testing::Test {
 protected:
  Weights MakeWeights(const at::Tensor& weight, const at::Tensor& bias) const {
    InMemoryStore stored;
    stored.tensors = {{"weight", weight}, {"bias", bias}};
    WriteSafetensors(stored, {{"weight", weight.sizes().vec()}, {"bias", bias.sizes().vec()}},
                     directory_ / "w");
    return {OpenSafetensors(directory_ / "w"), {}};
  }

  TempDirectory directory_;
};

TEST_F(Layers, LinearMatchesLibTorchAndIgnoresItsBatch) {
  for (const Precision precision : {Precision::kFloat32, GetFastestCpuPrecision()}) {
    for (const int64_t rows : {1, 7, 300}) {
      const at::Tensor weight = MakeRandomTensor({50, 147}).div(12);
      const at::Tensor bias = MakeRandomTensor({50});
      const at::Tensor x = MakeRandomTensor({3, rows, 147}).add(0.5);
      const at::Tensor expected = at::linear(x, weight, bias);
      const Linear linear(weight, bias, {precision});
      const double tolerance = precision == Precision::kInt8 ? 0.025 : 1e-5;
      EXPECT_LT(ComputeRelativeError(linear(x, Activation::kGelu), at::gelu(expected)), tolerance);
      EXPECT_LT(ComputeRelativeError(linear(x, Activation::kRelu), expected.relu()), tolerance);
      EXPECT_LT(ComputeRelativeError(linear.ApplyWithResidual(expected, x), expected.mul(2)),
                tolerance);
      EXPECT_TRUE(linear(x)[1].equal(linear(x.narrow(0, 1, 1))[0]));
    }
  }
}

TEST_F(Layers, ConvolutionsMatchLibTorch) {
  const at::Tensor image = MakeRandomTensor({2, 6, 12, 12});
  const at::Tensor bias = MakeRandomTensor({6});
  const at::Tensor dense = MakeRandomTensor({6, 6, 7, 7});
  EXPECT_LT(
      ComputeRelativeError(Convolution(MakeWeights(dense, bias), 6, 6, 7, 4)(ToChannelsLast(image)),
                           ToChannelsLast(at::conv2d(image, dense, bias, 4, 3))),
      1e-5);
  const at::Tensor depthwise = MakeRandomTensor({6, 1, 7, 7});
  EXPECT_LT(ComputeRelativeError(
                DepthwiseConvolution(MakeWeights(depthwise, bias), 6, 7)(ToChannelsLast(image)),
                ToChannelsLast(at::conv2d(image, depthwise, bias, 1, 3, 1, 6))),
            1e-5);
  const at::Tensor transposed = MakeRandomTensor({6, 6, 2, 2});
  EXPECT_LT(
      ComputeRelativeError(Upscale(MakeWeights(transposed, bias), 6, 6)(ToChannelsLast(image)),
                           ToChannelsLast(at::conv_transpose2d(image, transposed, bias, 2))),
      1e-5);
}

TEST_F(Layers, ParallelConv2dMatchesLibTorch) {
  Device device(false, 3);
  const at::Tensor image = MakeRandomTensor({2, 32, 68, 68}).relu();
  const at::Tensor weight = MakeRandomTensor({48, 32, 3, 3}).div(17);
  const at::Tensor bias = MakeRandomTensor({48});
  const at::Tensor expected = ToChannelsLast(at::conv2d(image, weight, bias, 1, 1));
  for (const ExecutionOptions execution :
       {ExecutionOptions{}, {GetFastestCpuPrecision()}, {.use_reference_ops = true}}) {
    const ParallelConv2d convolution({weight, bias}, 68, execution);
    const double tolerance = execution.precision == Precision::kInt8 ? 0.025 : 1e-5;
    RunInInferenceMode([&] {
      EXPECT_LT(ComputeRelativeError(convolution(ToChannelsLast(image), device, false), expected),
                tolerance);
      EXPECT_LT(ComputeRelativeError(
                    convolution.ApplyWithResidual(expected.clone(), ToChannelsLast(image), device),
                    expected.relu().mul(2)),
                tolerance);
    });
  }
}

TEST_F(Layers, ParallelConv2dSupportsAnySizeKernelAndStride) {
  Device device(false, 3);
  std::minstd_rand random(1);
  const auto sample_element = [&](std::vector<int64_t> choices) {
    return choices[random() % choices.size()];
  };
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t kernel = sample_element({1, 3, 3, 7}), stride = sample_element({1, 2}),
                  side = sample_element({8, 64});
    const at::Tensor image =
        MakeRandomTensor({2, 16, sample_element({1, 2, 9, 30}), sample_element({1, 3, 16, 45})});
    const at::Tensor weight = MakeRandomTensor({32, 16, kernel, kernel});
    const at::Tensor expected = ToChannelsLast(at::conv2d(image, weight, {}, stride, kernel / 2));
    for (const Precision precision : {Precision::kFloat32, GetFastestCpuPrecision()}) {
      RunInInferenceMode([&] {
        const ParallelConv2d convolution({weight}, side, {precision}, stride);
        EXPECT_LT(ComputeRelativeError(convolution(ToChannelsLast(image), device, false), expected),
                  precision == Precision::kInt8 ? GetInt8Tolerance(0.035) : 2e-5)
            << trial;
      });
    }
  }
}

TEST_F(Layers, AttentionMatchesItsFormula) {
  for (const int64_t keys : {1, 9, 36, 150}) {
    const at::Tensor query = MakeRandomTensor({2, 7, 64}).mul(3);
    const auto pair = MakeRandomTensor({2, keys, 128}).chunk(2, 2);
    const auto heads = [](const at::Tensor& x) { return x.unflatten(2, {4, 16}).transpose(1, 2); };
    const at::Tensor attention = heads(query).matmul(heads(pair[0]).mT()).div(4).softmax(3);
    EXPECT_LT(ComputeRelativeError(ComputeAttention(query, pair[0], pair[1], 4),
                                   attention.matmul(heads(pair[1])).transpose(1, 2).flatten(2)),
              1e-5);
  }
}

TEST_F(Layers, WeightErrorsNameTensorAndCause) {
  const auto throws_with = [](const char* text) {
    return testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(text));
  };
  const Weights weights = MakeWeights(MakeRandomTensor({2, 3}), MakeRandomTensor({2}));
  EXPECT_THAT([&] { weights["head"].Read("bias", {2}); }, throws_with("head.bias is missing"));
  EXPECT_THAT([&] { weights.Read("weight", {3, 2}); },
              throws_with("weight has shape [2, 3]; it must have [3, 2]"));
  std::filesystem::resize_file(directory_ / "w", std::filesystem::file_size(directory_ / "w") - 1);
  EXPECT_THAT([&] { weights.Read("weight", {2, 3}); }, throws_with("truncated"));
  EXPECT_THAT(
      [&] { MakeWeights(MakeRandomTensor({2}).div(0), MakeRandomTensor({2})).Read("weight", {2}); },
      throws_with("not finite"));
  std::string newer = ReadFile(directory_ / "w");
  newer[newer.find("\"1\"") + 1] = '2';
  EXPECT_THAT([&] { OpenSafetensors(directory_.Write("x", newer)); },
              throws_with("format 2; upgrade"));
}

}  // namespace
}  // namespace epipole::nn
