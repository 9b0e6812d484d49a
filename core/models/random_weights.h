#pragma once

#include <memory>

#include "core/nn/weights/tensor_store.h"

namespace epipole::models {

// Returns a store that generates any requested tensor, seeded by its name and scaled by its shape.
// Activations stay in a normal range, which suits numerical tests, benchmarks and initialisation.
std::shared_ptr<const nn::TensorStore> MakeRandomWeights();

}  // namespace epipole::models
