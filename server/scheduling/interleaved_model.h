#pragma once

#include <functional>

#include "core/model_registry/model_registry.h"
#include "server/scheduling/batch_arbiter.h"
#include "server/scheduling/device_queue.h"

namespace epipole::server {

// Returns a model with the same results as `model`, which splits each call into batches and submits
// them to `queue`. On a CPU, the batches of a step above size class 0 instead run on its own
// thread, when `arbiter` allows. Both must outlive the calls.
LoadedModel MakeInterleavedModel(LoadedModel model, DeviceQueue& queue, BatchArbiter& arbiter);

// Registers a running step with `arbiter`. While it exists, the calling thread's calls to
// interleaved models belong to that step; other calls have the lowest priority.
class StepScope {
 public:
  StepScope(BatchArbiter& arbiter, int size_class);
  ~StepScope();
  StepScope(const StepScope&) = delete;
  StepScope& operator=(const StepScope&) = delete;

  const int size_class;
  // If this is set and returns true, the model throws instead of running its next batch.
  std::function<bool()> is_cancelled;

 private:
  BatchArbiter& arbiter_;
};

}  // namespace epipole::server
