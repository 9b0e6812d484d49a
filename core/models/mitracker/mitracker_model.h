#pragma once

#include <memory>

#include "core/models/mitracker/config.h"
#include "core/models/object_model.h"
#include "core/nn/runtime/device.h"
#include "core/nn/runtime/precision.h"

namespace epipole::models {

std::unique_ptr<ObjectModel> LoadMitracker(std::shared_ptr<const nn::TensorStore> store,
                                           const mitracker::Config& config, nn::Precision precision,
                                           std::shared_ptr<nn::Device> device);

namespace mitracker {

// Returns `camera` with the origin and scale of `crop`, rescaled to the network's BEV grid.
kernels::VoxelCamera ApplyCropToCamera(kernels::VoxelCamera camera, const kernels::Crop& crop,
                                       const Hyperparameters& sizes = {});

}  // namespace mitracker
}  // namespace epipole::models
