#include "core/tracking/sot/reference_tracker.h"

#include <cmath>

#include "core/tracking/sot/search_planner.h"
#include "core/tracking/sot/view_scheduler.h"

namespace epipole {

Box ClipReferenceBox(const Box& box, const Box& bounds) {
  constexpr double kMinSide = 10;
  const Eigen::Vector2d max_top_left = bounds.size.array() - kMinSide;
  const Eigen::Vector2d top_left = box.top_left.cwiseMin(max_top_left).cwiseMax(0);
  const Eigen::Vector2d bottom_right = box.BottomRight().cwiseMax(kMinSide).cwiseMin(bounds.size);
  return {top_left, (bottom_right - top_left).cwiseMax(kMinSide)};
}

void RunReferenceTracker(std::span<TargetStep* const> steps, BatchRunner& runner) {
  const auto keep_box = [](const Box& box, const Box& /*bounds*/) { return std::optional(box); };
  for (TargetStep* step : steps) {
    if (step->target.motion) step->target.motion->Predict(step->context.step_s);
    ResetInvalidState(step->target);
    step->schedule = ScheduleViews(step->target, step->context, step->schedule.init_boxes);
    step->primary_queries =
        PlanPrimarySearch(step->target, step->context, step->schedule, keep_box);
    runner.Enqueue(step->primary_queries);
  }
  runner.RunPendingQueries();

  for (TargetStep* step : steps) {
    MemoryUpdates updates;
    step->association = {Associations(step->context.views.size())};
    for (const SearchQuery& query : step->primary_queries) {
      // There is no candidate only if the model's output was not finite.
      if (query.prompt || query.result.candidates.empty()) continue;
      const models::Candidate& top = query.result.candidates.front();
      step->association.associations[query.view] = {
          nullptr,
          {.box = ClipReferenceBox(query.ToImageBox(top.box), query.bounds)},
          std::log(top.predicted_iou / (1.0 - top.predicted_iou))};
      updates.push_back({&query.result, top.mask, &step->target.views[query.view].memory});
    }
    runner.Enqueue(UpdateTrack(step->context, step->schedule, step->primary_queries,
                               step->association, step->target));
    runner.Enqueue(std::move(updates));
  }
  runner.RunPendingUpdates();
}

}  // namespace epipole
