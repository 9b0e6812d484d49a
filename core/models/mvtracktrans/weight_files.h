#pragma once

#include <filesystem>
#include <memory>

#include "core/models/mvtracktrans/config.h"

namespace epipole::models::mvtracktrans {

// Returns initial weights for training. `resnet` is an ImageNet ResNet-18 with timm's names.
std::shared_ptr<const nn::TensorStore> InitialiseFromResNet(
    std::shared_ptr<const nn::TensorStore> resnet);

// The tensors that the network reads.
std::map<std::string, nn::Shape> ListTensors(const nn::TensorStore& store, const Config& config);

// Writes those tensors and `config`.
void WriteWeights(std::shared_ptr<const nn::TensorStore> store, const Config& config,
                  const std::filesystem::path& safetensors);

}  // namespace epipole::models::mvtracktrans
