#pragma once

#include "core/model_registry/model_registry.h"

namespace epipole::server {

// Runs each batch size of the common requests on each stream of the model's GPU, so that no session
// waits for a graph capture. Does nothing on a CPU. Throws if the model does.
void CaptureGraphs(const LoadedModel& model, int batch_crops);

}  // namespace epipole::server
