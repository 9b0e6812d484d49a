#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "core/nn/weights/tensor_store.h"

namespace epipole::nn {

std::shared_ptr<const TensorStore> OpenSafetensors(const std::filesystem::path& file);

// Writes `tensors` from `store` to `file` as float32, one at a time. The write is atomic, even if
// the power fails.
void WriteSafetensors(const TensorStore& store, const std::map<std::string, Shape>& tensors,
                      const std::filesystem::path& file, const std::string& note = {});
std::string ReadSafetensorsNote(const std::filesystem::path& file);

}  // namespace epipole::nn
