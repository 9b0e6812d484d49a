#include "core/models/mitracker/weight_files.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/upsample_bicubic2d.h>

#include "core/models/mitracker/network.h"
#include "core/models/random_weights.h"
#include "core/nn/runtime/cpu_limit.h"
#include "core/nn/weights/safetensors.h"

namespace epipole::models::mitracker {
namespace {

constexpr int64_t kDinoGrid = 37;

std::string ToHubName(std::string name) {
  const std::pair<std::string_view, std::string_view> renames[] = {
      {"backbone.patch_embed.proj", "embeddings.patch_embeddings.projection"},
      {"backbone.blocks", "encoder.layer"},
      {"backbone.norm", "layernorm"},
      {"attn.proj", "attention.output.dense"},
      {"ls1.gamma", "layer_scale1.lambda1"},
      {"ls2.gamma", "layer_scale2.lambda1"}};
  for (const auto& [local_name, hub_name] : renames) {
    if (const size_t at = name.find(local_name); at != name.npos)
      name.replace(at, local_name.size(), hub_name);
  }
  return name;
}

at::Tensor InterpolatePositions(const nn::TensorStore& dinov2, const std::string& name,
                                const nn::Shape& shape) {
  const at::Tensor all =
      dinov2.Read("embeddings.position_embeddings", {1, 1 + kDinoGrid * kDinoGrid, shape[2]});
  if (name.ends_with("cls_pos_embed")) return all.narrow(1, 0, 1).expand(shape);
  const int64_t grid = std::lround(std::sqrt(shape[1]));
  const at::Tensor map = all.slice(1, 1).mT().unflatten(2, {kDinoGrid, kDinoGrid});
  return at::upsample_bicubic2d(map, {grid, grid}, false).flatten(2).mT();
}

at::Tensor ReadFromDinov2(const nn::TensorStore& dinov2, const std::string& name,
                          const nn::Shape& shape) {
  if (!name.starts_with("backbone.")) return MakeRandomWeights()->Read(name, shape);
  if (name.ends_with("cls_token")) {
    return dinov2.Read("embeddings.cls_token", {1, 1, shape[2]}).expand(shape).contiguous();
  }
  if (name.contains("pos_embed")) return InterpolatePositions(dinov2, name, shape).contiguous();
  constexpr std::string_view kFused = "attn.qkv";
  const size_t at = ToHubName(name).find(kFused);
  if (at == name.npos) return dinov2.Read(ToHubName(name), shape);

  nn::Shape part_shape = shape;
  part_shape[0] /= 3;
  nn::Tensors parts;
  for (const std::string part : {"query", "key", "value"}) {
    parts.push_back(dinov2.Read(
        ToHubName(name).replace(at, kFused.size(), "attention.attention." + part), part_shape));
  }
  return at::cat(parts);
}

}  // namespace

std::shared_ptr<const nn::TensorStore> InitialiseFromDinov2(
    std::shared_ptr<const nn::TensorStore> dinov2) {
  return nn::MakeCallbackStore([dinov2 = std::move(dinov2)](const auto& name, const auto& shape) {
    return ReadFromDinov2(*dinov2, name, shape);
  });
}

std::map<std::string, nn::Shape> ListTensors(const nn::TensorStore& store, const Config& config) {
  nn::Device cpu(/*on_gpu=*/false, nn::CountAvailableCpus());
  return nn::RecordTensorReads(store, [&](const std::shared_ptr<const nn::TensorStore>& source) {
    nn::RunInInferenceMode([&] {
      const Network network(nn::Weights(source, {.use_reference_ops = true}), config, cpu);
    });
  });
}

void WriteWeights(const std::shared_ptr<const nn::TensorStore>& store, const Config& config,
                  const std::filesystem::path& safetensors) {
  const auto with_sizes = nn::MakeCallbackStore([&](const auto& name, const auto& shape) {
    return name == Hyperparameters::kTensorName ? config.hyperparameters.ToTensor()
                                                : store->Read(name, shape);
  });
  auto tensors = ListTensors(*store, config);
  if (config.IsPaper())
    tensors[Hyperparameters::kTensorName] = config.hyperparameters.ToTensor().sizes().vec();
  nn::WriteSafetensors(*with_sizes, tensors, safetensors);
}

}  // namespace epipole::models::mitracker
