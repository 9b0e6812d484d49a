#include "core/models/mvtracktrans/weight_files.h"

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include "core/models/mvtracktrans/network.h"
#include "core/models/random_weights.h"
#include "core/nn/weights/safetensors.h"

namespace epipole::models::mvtracktrans {
namespace {

constexpr double kBackgroundLogit = -2.19;

// Each head samples along one of the eight neighbour directions, at 1 to 4 cells.
at::Tensor MakeInitialOffsets() {
  constexpr int kDirections[kHeads][2] = {{1, 0},  {1, 1},   {0, 1},  {-1, 1},
                                          {-1, 0}, {-1, -1}, {0, -1}, {1, -1}};
  std::vector<float> offsets;
  for (const auto& direction : kDirections) {
    for (int sample = 0; sample < kLevels * kPoints; ++sample) {
      const int64_t cells = sample % kPoints + 1;
      for (const int step : direction) offsets.push_back(static_cast<float>(step * cells));
    }
  }
  return at::tensor(offsets);
}

at::Tensor InitialiseTensor(const std::string& name, const nn::Shape& shape) {
  const auto fill = [&](double value) { return at::full(shape, value, at::kFloat); };
  if (name.ends_with(".offsets.bias")) return MakeInitialOffsets();
  if (name.ends_with(".logit.bias")) return fill(kBackgroundLogit);
  if (name.ends_with(".norm.weight") || name.ends_with(".running_var")) return fill(1);
  if (shape.size() == 1 || name.contains(".offsets.") || name.contains(".weights.") ||
      name.contains(".steering.") || name.contains("tracks.offset.") || name.contains(".logit.")) {
    return fill(0);
  }
  return MakeRandomWeights()->Read(name, shape);
}

}  // namespace

std::shared_ptr<const nn::TensorStore> InitialiseFromResNet(
    std::shared_ptr<const nn::TensorStore> resnet) {
  return nn::MakeCallbackStore([resnet = std::move(resnet)](const auto& name, const auto& shape) {
    constexpr std::string_view kPrefix = "backbone.";
    if (!name.starts_with(kPrefix)) return InitialiseTensor(name, shape);
    return resnet->Read(name.substr(kPrefix.size()), shape);
  });
}

std::map<std::string, nn::Shape> ListTensors(const nn::TensorStore& store, const Config& config) {
  return nn::RecordTensorReads(store, [&](const std::shared_ptr<const nn::TensorStore>& source) {
    const Network network(nn::Weights(source, {.use_reference_ops = true}), config);
  });
}

void WriteWeights(std::shared_ptr<const nn::TensorStore> store, const Config& config,
                  const std::filesystem::path& safetensors) {
  const auto with_config = nn::MakeCallbackStore([&](const auto& name, const auto& shape) {
    return name == Config::kTensorName ? config.ToTensor() : store->Read(name, shape);
  });
  auto tensors = ListTensors(*store, config);
  tensors[Config::kTensorName] = config.ToTensor().sizes().vec();
  nn::WriteSafetensors(*with_config, tensors, safetensors);
}

}  // namespace epipole::models::mvtracktrans
