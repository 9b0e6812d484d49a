#pragma once

#include <memory>

#include "core/models/object_model.h"
#include "core/nn/runtime/device.h"
#include "core/nn/runtime/precision.h"

namespace epipole::models {

// Returns whether `store` holds SAM 2.1 Hiera-T's weights in the Hugging Face layout.
bool IsSam2(const nn::TensorStore& store);

// SAM 2.1 run on small crops around the target, whose side is a multiple of 32. See docs/models.md.
std::unique_ptr<ObjectModel> LoadSam2(std::shared_ptr<const nn::TensorStore> store, int crop_side,
                                      nn::Precision precision, std::shared_ptr<nn::Device> device);

}  // namespace epipole::models
