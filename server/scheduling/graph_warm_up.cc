#include "server/scheduling/graph_warm_up.h"

#include "core/model_registry/self_test.h"
#include "server/scheduling/batch_planner.h"

namespace epipole::server {
namespace {

// Larger rigs are rare, and each number of fused views is a graph.
constexpr int kMaxPrecapturedFusedViews = 8;

void RunCommonBatches(const models::ObjectModel& model, const BatchPlanner& planner) {
  const models::ObjectModel::ModelSpec spec = model.spec();
  const models::ModelSelfTest self_test(model, /*views=*/1);
  const auto run_buckets = [&](const models::InferenceRequest& request, bool updates_memory) {
    const int max_size = planner.batch_crops / planner.GetCost(request, spec);
    for (const int64_t size : nn::Device::GetBucketSizes(max_size)) {
      const auto results = model.RunInference(std::vector(size, request));
      if (!updates_memory || results.front().candidates.empty()) continue;
      models::TemplateMemory memory;
      const models::MemoryUpdate update{&results.front(), results.front().candidates.front().mask,
                                        &memory};
      models::UpdateMemories(model, std::vector(size, update));
    }
  };

  models::InferenceRequest search = self_test.MakeSearchRequest(0);
  models::FeatureHandle context;
  if (spec.voxel_grid != models::ObjectModel::VoxelGridKind::kNone) {
    for (int view_count = 1; view_count <= kMaxPrecapturedFusedViews; ++view_count)
      context = model.RunInference(std::vector(view_count, search)).front().context;
  }
  search.view_group = {.context = context};
  if (context) run_buckets(search, /*updates_memory=*/false);
  search.view_group = {};
  run_buckets(search, /*updates_memory=*/true);
  run_buckets(self_test.MakePromptRequest(0), /*updates_memory=*/false);
  search.is_wide = true;
  if (!spec.square_crops) run_buckets(search, /*updates_memory=*/false);
}

}  // namespace

void CaptureGraphs(const LoadedModel& model, int batch_crops) {
  if (!model.device || !model.device->is_asynchronous()) return;
  if (model.mode() == TrackingMode::kObjects) {
    const BatchPlanner planner{batch_crops, /*is_asynchronous=*/true};
    model.device->Precapture([&] { RunCommonBatches(*model.object_model(), planner); });
    return;
  }
  const auto& [detector, bev] = model.people_model();
  if (detector) detector->WarmUp();
  if (bev) bev->WarmUp();
}

}  // namespace epipole::server
