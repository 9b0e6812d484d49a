#pragma once

#include <filesystem>
#include <memory>

#include "core/nn/weights/tensor_store.h"

namespace epipole {

// Opens a safetensors file, a torch.save checkpoint, or an unzipped checkpoint directory. Tensors
// are read on demand. Throws std::invalid_argument, as the returned store does.
std::shared_ptr<const nn::TensorStore> OpenWeightFile(const std::filesystem::path& path);

}  // namespace epipole
