#pragma once

#include <memory>

#include "core/models/mvtracktrans/config.h"
#include "core/models/people_model.h"
#include "core/nn/runtime/device.h"
#include "core/nn/runtime/precision.h"

namespace epipole::models {

std::unique_ptr<BevModel> LoadMvTrackTrans(std::shared_ptr<const nn::TensorStore> store,
                                           const mvtracktrans::Config& config,
                                           nn::Precision precision,
                                           std::shared_ptr<nn::Device> device);

}  // namespace epipole::models
