#include "core/models/random_weights.h"

#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include <cmath>
#include <span>

namespace epipole::models {
namespace {

struct UniformRange {
  double centre;
  double half_width;
};

// MITracker's golden outputs depend on these.
UniformRange GetInitialisationRange(std::string_view name, const nn::Shape& shape) {
  const auto scale_by_fan_in = [](double gain, int64_t fan_in) {
    return UniformRange{0, std::sqrt(gain / static_cast<double>(fan_in))};
  };
  if (name == "backbone.norm.weight") return {0.125, 0.03125};
  if (name == "backbone.norm.bias") return {0, 0.015625};
  if (name == "box_head.conv5_size.bias") return {-1, 0.125};
  if (name.ends_with(".running_var")) return {1, 0.5};
  if (name.ends_with(".gamma")) return {0.5, 0.25};
  if (name.contains("pos_embed") || name.ends_with("cls_token")) return {0, 0.5};
  if (name.ends_with(".bias") || name.ends_with(".running_mean")) return {0, 0.125};
  if (shape.size() <= 1) return {1, 0.25};
  if (name.starts_with("upsample_enc.")) return scale_by_fan_in(3, shape[0]);
  if (name.ends_with(".qkv.weight")) return scale_by_fan_in(12, shape[1]);
  return scale_by_fan_in(3, c10::multiply_integers(shape) / shape[0]);
}

uint64_t HashFnv1a(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

uint64_t NextSplitMix(uint64_t& state) {
  uint64_t z = state += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

at::Tensor GenerateTensor(const std::string& name, const nn::Shape& shape) {
  const auto [centre, half_width] = GetInitialisationRange(name, shape);
  uint64_t state = HashFnv1a(name);
  at::Tensor tensor = at::empty(shape, at::kFloat);
  for (float& value : std::span(tensor.data_ptr<float>(), tensor.numel())) {
    const double uniform = static_cast<double>(NextSplitMix(state) >> 40) / (1 << 23) - 1;
    value = static_cast<float>(centre + half_width * uniform);
  }
  return tensor;
}

}  // namespace

std::shared_ptr<const nn::TensorStore> MakeRandomWeights() {
  return nn::MakeCallbackStore(GenerateTensor);
}

}  // namespace epipole::models
