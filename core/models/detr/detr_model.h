#pragma once

#include <memory>

#include "core/models/people_model.h"
#include "core/nn/runtime/device.h"
#include "core/nn/runtime/precision.h"

namespace epipole::models {

// Returns whether `store` holds DETR's weights in the Hugging Face layout.
bool IsDetr(const nn::TensorStore& store);

std::unique_ptr<ObjectDetector> LoadDetr(std::shared_ptr<const nn::TensorStore> store,
                                         nn::Precision precision,
                                         std::shared_ptr<nn::Device> device);

}  // namespace epipole::models
