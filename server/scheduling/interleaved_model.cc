#include "server/scheduling/interleaved_model.h"

#include <deque>
#include <stdexcept>
#include <variant>

#include "absl/cleanup/cleanup.h"
#include "server/scheduling/batch_planner.h"

namespace epipole::server {
namespace {

thread_local const StepScope* current_step_scope = nullptr;

template <typename Request>
std::vector<Request> SelectRequests(std::span<const Request> requests, const PlannedBatch& batch) {
  std::vector<Request> selected;
  selected.reserve(batch.indices.size());
  for (const size_t index : batch.indices) selected.push_back(requests[index]);
  return selected;
}

void ThrowIfStepCancelled() {
  const StepScope* step = current_step_scope;
  if (step != nullptr && step->is_cancelled && step->is_cancelled())
    throw std::runtime_error("the step was cancelled");
}

// Sends one model's batches to its device.
struct BatchDispatcher {
  // Returns the result of each of `requests`. `function` maps a batch's requests to their results.
  template <typename Request, typename Function>
  auto RunBatches(DeviceQueue::Lane lane, std::span<const Request> requests,
                  const std::vector<PlannedBatch>& batches, const Function& function) const {
    using Results = decltype(function(requests));
    Results results(requests.size());
    const auto store_results = [&](const PlannedBatch& batch, Results batch_results) {
      for (size_t i = 0; i < batch.indices.size(); ++i)
        results[batch.indices[i]] = std::move(batch_results[i]);
    };
    const int size_class = current_step_scope ? current_step_scope->size_class : kSizeClassCount;
    if (!planner.is_asynchronous && size_class > 0) {
      // These batches are full, so they gain nothing from the queue, and would delay its jobs.
      for (const PlannedBatch& batch : batches) {
        const auto turn = WaitForTurn(size_class);
        ThrowIfStepCancelled();
        store_results(batch, function(SelectRequests(requests, batch)));
      }
      return results;
    }

    const auto turn = planner.is_asynchronous ? nullptr : WaitForTurn(size_class);
    std::deque<std::future<Results>> in_flight;
    // The requests point into the caller's memory.
    const absl::Cleanup wait_for_jobs = [&] {
      for (const auto& job : in_flight) job.wait();
    };
    auto next = batches.begin();
    for (const PlannedBatch& batch : batches) {
      // Limiting the jobs of one step makes the queue round-robin among the steps.
      for (; next != batches.end() && std::ssize(in_flight) < queue.options().stream_count;
           ++next) {
        ThrowIfStepCancelled();
        in_flight.push_back(queue.Submit({lane, {this, next->variant}, next->cost},
                                         SelectRequests(requests, *next), function));
      }
      std::future<Results> oldest = std::move(in_flight.front());
      in_flight.pop_front();
      store_results(batch, oldest.get());
    }
    return results;
  }

  // The turn ends when the result is destroyed.
  std::shared_ptr<const void> WaitForTurn(int size_class) const {
    const BatchArbiter::BatchId id = arbiter.SubmitBatch({size_class, is_preemptible});
    arbiter.WaitUntilStarted(id);
    return {this, [this, id](const void*) { arbiter.FinishBatch(id); }};
  }

  BatchPlanner planner;
  DeviceQueue& queue;
  BatchArbiter& arbiter;
  bool is_preemptible;
};

class InterleavedObjectModel final : public models::ObjectModel {
 public:
  using Updates = std::span<const models::MemoryUpdateRequest>;

  InterleavedObjectModel(LoadedModel::ObjectNetwork network, const BatchDispatcher& dispatcher)
      : network_(std::move(network)), dispatcher_(dispatcher) {}

  ModelSpec spec() const override { return spec_; }

  std::vector<models::InferenceResult> RunInference(
      std::span<const models::InferenceRequest> requests) const override {
    return dispatcher_.RunBatches(DeviceQueue::Lane::kInference, requests,
                                  dispatcher_.planner.PlanInference(requests, spec_),
                                  [this](std::span<const models::InferenceRequest> batch) {
                                    return network_->RunInference(batch);
                                  });
  }

  // A step waits for the CPU, whose snapshots must be exact and so cannot use a backup.
  void EncodeMemory(Updates requests) const override {
    const auto encode = [network = network_](Updates batch) {
      network->EncodeMemory(batch);
      return std::vector<std::monostate>(batch.size());
    };
    const auto batches = dispatcher_.planner.PlanMemoryUpdates(requests.size());
    if (!dispatcher_.planner.is_asynchronous) {
      dispatcher_.RunBatches(DeviceQueue::Lane::kMemoryUpdate, requests, batches, encode);
      return;
    }
    for (const PlannedBatch& batch : batches) {
      std::vector<models::MemoryUpdateRequest> selected = SelectRequests(requests, batch);
      auto guard = std::make_shared<AbandonGuard>(selected);
      dispatcher_.queue.Submit(
          {DeviceQueue::Lane::kMemoryUpdate, {this}, batch.cost}, std::move(selected),
          [encode, guard = std::move(guard)](Updates merged) { return encode(merged); });
    }
  }

 private:
  // Nothing waits for a job's result, so if it fails, this releases the readers of its arrays.
  struct AbandonGuard {
    explicit AbandonGuard(Updates requests) {
      for (const models::MemoryUpdateRequest& request : requests) {
        arrays.push_back(request.temporal);
        if (request.reference) arrays.push_back(request.reference);
      }
    }
    ~AbandonGuard() {
      for (const auto& array : arrays) array->Abandon();
    }

    std::vector<std::shared_ptr<nn::DeviceArray>> arrays;
  };

  const LoadedModel::ObjectNetwork network_;
  const ModelSpec spec_ = network_->spec();
  const BatchDispatcher dispatcher_;
};

class InterleavedDetector final : public models::ObjectDetector {
 public:
  InterleavedDetector(std::shared_ptr<const ObjectDetector> network,
                      const BatchDispatcher& dispatcher)
      : network_(std::move(network)), dispatcher_(dispatcher) {}

  std::vector<models::TileDetections> Detect(std::span<const models::Tile> tiles) const override {
    return dispatcher_.RunBatches(
        DeviceQueue::Lane::kInference, tiles, dispatcher_.planner.PlanTiles(tiles),
        [this](std::span<const models::Tile> batch) { return network_->Detect(batch); });
  }

 private:
  const std::shared_ptr<const ObjectDetector> network_;
  const BatchDispatcher dispatcher_;
};

class InterleavedBevModel final : public models::BevModel {
 public:
  InterleavedBevModel(std::shared_ptr<const BevModel> network, const BatchDispatcher& dispatcher)
      : network_(std::move(network)), dispatcher_(dispatcher) {}

  ModelSpec spec() const override { return network_->spec(); }

  // A request is a full batch.
  models::BevResult RunInference(const models::BevRequest& request) const override {
    using Requests = std::span<const models::BevRequest* const>;
    const std::array requests = {&request};
    return std::move(dispatcher_.RunBatches(DeviceQueue::Lane::kInference, Requests(requests),
                                            {{{0}, dispatcher_.planner.batch_crops}},
                                            [this](Requests batch) {
                                              std::vector<models::BevResult> results;
                                              results.push_back(network_->RunInference(*batch[0]));
                                              return results;
                                            })[0]);
  }

 private:
  const std::shared_ptr<const BevModel> network_;
  const BatchDispatcher dispatcher_;
};

}  // namespace

LoadedModel MakeInterleavedModel(LoadedModel model, DeviceQueue& queue, BatchArbiter& arbiter) {
  const BatchDispatcher dispatcher{
      {queue.options().batch_crops, model.device && model.device->is_asynchronous(),
       model.device ? model.device->workers().size() : 0},
      queue,
      arbiter,
      /*is_preemptible=*/model.mode() == TrackingMode::kPeople};
  if (model.mode() == TrackingMode::kObjects) {
    model.network = std::make_shared<InterleavedObjectModel>(model.object_model(), dispatcher);
    return model;
  }
  auto& [detector, bev] = std::get<models::PeopleModel>(model.network);
  if (detector) detector = std::make_shared<InterleavedDetector>(detector, dispatcher);
  if (bev) bev = std::make_shared<InterleavedBevModel>(bev, dispatcher);
  return model;
}

StepScope::StepScope(BatchArbiter& arbiter, int size_class)
    : size_class(size_class), arbiter_(arbiter) {
  arbiter_.BeginStep(size_class);
  current_step_scope = this;
}

StepScope::~StepScope() {
  current_step_scope = nullptr;
  arbiter_.EndStep(size_class);
}

}  // namespace epipole::server
