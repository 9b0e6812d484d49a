#include "core/tracking/sot/sot_tracker.h"

#include <algorithm>
#include <deque>
#include <ranges>

#include "core/tracking/health/fault_detection.h"
#include "core/tracking/sot/acquisition.h"
#include "core/tracking/sot/batch_runner.h"
#include "core/tracking/sot/reference_tracker.h"
#include "core/tracking/sot/search_planner.h"
#include "core/tracking/sot/target_report.h"
#include "core/tracking/sot/view_scheduler.h"

namespace epipole {
namespace {

// One session during one step. Its members point into each other, so it must not move.
struct SessionStep {
  SessionStep(SessionState& state, StepInput step_input, const models::ObjectModel::ModelSpec& spec,
              int views_per_step)
      : state(state),
        input(std::move(step_input)),
        context{state.rig,
                state.health,
                input.views,
                input.step_s,
                state.sot().consensus,
                state.sot().return_bev_heatmap,
                views_per_step,
                spec,
                VoxelGrid::Create(state.rig, spec.voxel_grid),
                state.lifecycle} {
    for (size_t i = 0; i < state.sot().targets.size(); ++i) {
      steps.push_back({state.sot().targets[i], context, {input.init_boxes[i]}});
    }
  }

  SessionState& state;
  StepInput input;
  StepContext context;
  std::vector<TargetStep> steps;
};

// The result that has the outputs of the target's fused views, or null if there is no such query.
const models::InferenceResult* FindGroupResult(const TargetStep& step) {
  const auto first =
      std::ranges::find_if(step.primary_queries, [](auto& query) { return !query.prompt; });
  return first == step.primary_queries.end() ? nullptr : &first->result;
}

// Enqueues queries that follow the primary search, with its fused features if the model has any.
void EnqueueWithGroupContext(const TargetStep& step, std::span<SearchQuery> queries,
                             BatchRunner& runner) {
  if (const auto* result = FindGroupResult(step); result != nullptr) {
    for (SearchQuery& query : queries) query.view_group.context = result->context;
  }
  runner.Enqueue(queries);
}

// Adds the measurements of each target's `queries`, and associates all measurements so far.
void AssociateSession(SessionStep& session, std::vector<SearchQuery> TargetStep::* queries) {
  std::vector<AssociationProblem> problems;
  for (TargetStep& step : session.steps) {
    step.measurements.append_range(ExtractMeasurements(step.target, step.*queries) |
                                   std::views::as_rvalue);
    problems.push_back({step.target, step.schedule.init_boxes, step.measurements});
  }
  std::vector<AssociationResult> results = AssociateAllTargets(problems, session.context);
  for (size_t i = 0; i < results.size(); ++i) session.steps[i].association = std::move(results[i]);
}

// For each view, the boxes in which targets other than `self` are observed.
std::vector<std::vector<Box>> CollectOtherBoxes(const SessionStep& session,
                                                const TargetStep& self) {
  std::vector<std::vector<Box>> boxes(session.context.views.size());
  for (const TargetStep& step : session.steps) {
    for (size_t view = 0; view < boxes.size() && &step != &self; ++view) {
      if (const auto& box = step.schedule.init_boxes[view]) {
        boxes[view].push_back(*box);
      } else if (const auto& association = step.association.associations[view]) {
        boxes[view].push_back(association->measurement->box);
      }
    }
  }
  return boxes;
}

// The stage sequence. Each stage runs for all targets of `sessions` before the next model call.
void RunStages(std::span<SessionStep* const> sessions, BatchRunner& runner) {
  const auto for_each_target = [&](const auto& stage) {
    for (SessionStep* session : sessions) {
      for (TargetStep& step : session->steps) stage(*session, step, step.target, step.context);
    }
  };

  for_each_target([&](auto&, TargetStep& step, Target& target, const StepContext& context) {
    PredictTarget(context, step.schedule.init_boxes, target);
    step.schedule = ScheduleViews(target, context, step.schedule.init_boxes);
    step.primary_queries = PlanPrimarySearch(target, context, step.schedule);
    runner.Enqueue(step.primary_queries);
  });
  runner.RunPendingQueries();
  for (SessionStep* session : sessions) AssociateSession(*session, &TargetStep::primary_queries);

  for_each_target([&](auto&, TargetStep& step, Target& target, const StepContext& context) {
    step.secondary_queries = PlanSecondarySearch(target, context, step.schedule, step.association);
    step.secondary_queries.append_range(
        ScheduleExtraViews(target, context, step.association, step.schedule));
    EnqueueWithGroupContext(step, step.secondary_queries, runner);
  });
  if (runner.RunPendingQueries()) {
    for (SessionStep* session : sessions)
      AssociateSession(*session, &TargetStep::secondary_queries);
  }

  for_each_target([&](auto& session, TargetStep& step, Target& target, const StepContext& context) {
    runner.Enqueue(
        UpdateTrack(context, step.schedule, step.primary_queries, step.association, target));
    runner.Enqueue(UpdateAppearance(step.association, CollectOtherBoxes(session, step), target));
  });
  runner.RunPendingUpdates();

  // For cameras that have no template: search, segment the selected boxes, and encode them.
  for_each_target([&](auto&, TargetStep& step, Target& target, const StepContext& context) {
    const auto sources = FindSourceViews(context, step.schedule, step.association);
    step.acquisition_queries = PlanAcquisition(target, context, sources);
    EnqueueWithGroupContext(step, step.acquisition_queries, runner);
  });
  runner.RunPendingQueries();
  for_each_target([&](auto& session, TargetStep& step, Target& target, const StepContext& context) {
    if (step.acquisition_queries.empty()) return;
    const auto sources = FindSourceViews(context, step.schedule, step.association);
    for (const auto& [view, box] :
         SelectAcquiredBoxes(target, context, sources, step.acquisition_queries,
                             CollectOtherBoxes(session, step))) {
      step.schedule.init_boxes[view] = box;
      step.acquisition_prompts.push_back(MakePromptQuery(context, view, box));
    }
    EnqueueWithGroupContext(step, step.acquisition_prompts, runner);
  });
  runner.RunPendingQueries();
  for_each_target([&](auto&, TargetStep& step, Target& target, const StepContext& context) {
    runner.Enqueue(InitialiseAcquiredViews(context, step.schedule, step.acquisition_prompts,
                                           step.association, target));
  });
  runner.RunPendingUpdates();
}

// The integer pixel box that encloses every target's hint for `view`.
Box MergeRegionHints(std::span<const std::vector<Box>> hints, int view, const Box& bounds) {
  Eigen::Vector2d top_left = bounds.size;
  Eigen::Vector2d bottom_right = Eigen::Vector2d::Zero();
  for (const std::vector<Box>& by_view : hints) {
    if (by_view[view].IsEmpty()) continue;
    top_left = top_left.cwiseMin(by_view[view].top_left).array().floor();
    bottom_right = bottom_right.cwiseMax(by_view[view].BottomRight()).array().ceil();
  }
  return bottom_right.x() > top_left.x() ? Intersect({top_left, bottom_right - top_left}, bounds)
                                         : Box();
}

std::vector<ObservedBox> CollectObservedBoxes(const SessionStep& session, int view) {
  std::vector<ObservedBox> boxes;
  for (int i = 0; i < std::ssize(session.steps); ++i) {
    const TargetStep& step = session.steps[i];
    if (auto box = SelectObservedBox(step.target, session.context, step.schedule, step.association,
                                     step.measurements, view)) {
      boxes.emplace_back(*box).target_index = i;
    }
  }
  return boxes;
}

// A diagnosis needs the boxes of a camera that disagrees, which the search regions do not follow.
Eigen::Vector2d ComputeSearchOffset(const SessionStep& session, int view) {
  for (const ObservedBox& observed : CollectObservedBoxes(session, view)) {
    const Target& target = session.steps[observed.target_index].target;
    if (observed.is_fused || !session.context.UsesWorldTrack(target, view)) continue;
    const auto expected =
        PredictBox(target, session.context, view, target.motion->GetPosition().point);
    if (!expected) continue;
    const Eigen::Vector2d offset = observed.box.Centre() - expected->Centre();
    if (offset.norm() < kMaxMagnitude) return offset;
  }
  return Eigen::Vector2d::Zero();
}

// A newly excluded camera continues in its image alone, from where it shows the targets.
void DetachView(SessionStep& session, int view) {
  const CameraHealthState& health = session.state.health[view];
  for (TargetStep& step : session.steps) {
    ViewTrack& track = step.target.views[view];
    if (track.misses.steps > 0)
      track.box.top_left +=
          health.exclusion == CameraFault::kImageOffset ? health.shift_px : health.search_offset_px;
    track.misses = {};
    // These faults were there from the start, so the position is not to be trusted.
    if (health.exclusion >= CameraFault::kSwapped) step.target.motion.reset();
    ResetInvalidState(step.target);
  }
}

void UpdateCameraHealth(SessionStep& session, StepResult& result) {
  auto& [state, input, context, steps] = session;
  for (int view = 0; view < context.view_count(); ++view) {
    CameraHealthState& health = state.health[view];
    const auto has_template = [&](auto& step) { return step.target.views[view].HasTemplate(); };
    // Without a template, an excluded camera could never show that it is consistent again.
    if (health.exclusion != CameraFault::kClockSkew && std::ranges::none_of(steps, has_template))
      health.exclusion = CameraFault::kNone;
  }
  CameraResiduals residuals(context.views.size());
  for (const TargetStep& step : steps) {
    CollectResiduals(step.target, context, step.schedule, step.association, step.measurements,
                     residuals);
  }
  const auto locate = [&](int view) {
    return LocateBoxes(state.rig.cameras[view], CollectObservedBoxes(session, view));
  };
  for (const int view : DetectCameraFaults(residuals, locate, input, state, result)) {
    if (state.health[view].IsExcluded()) DetachView(session, view);
  }
  const auto& history = state.consistency.history;
  for (int view = 0; view < context.view_count(); ++view) {
    const bool is_diagnosed = history && std::ranges::contains(history->cameras, view);
    state.health[view].search_offset_px =
        is_diagnosed ? ComputeSearchOffset(session, view) : Eigen::Vector2d::Zero();
  }
}

StepResult FinishStep(SessionStep& session) {
  const StepContext& context = session.context;
  StepResult result{.frame = session.state.clock->frame,
                    .time_s = session.state.clock->time_s,
                    .views_per_step = context.views_per_step};
  std::vector<std::vector<Box>> hints;
  for (TargetStep& step : session.steps) {
    ResetInvalidState(step.target);
    ++step.target.age_steps;
    hints.push_back(ComputeRegionHints(step.target, context, step.schedule, step.association));
    result.targets.push_back(MakeResult(step.target, context, step.schedule, step.association));
    if (const auto* group = FindGroupResult(step); group && !group->bev_heatmap.empty()) {
      result.targets.back().bev_heatmap = context.voxel_grid->MakeHeatmap(group->bev_heatmap);
    }
    if (auto warning = CheckInitBoxes(step.target, context, step.schedule.init_boxes)) {
      result.warnings.push_back(*std::move(warning));
    }
  }
  for (int view = 0; view < context.view_count(); ++view) {
    result.cameras.push_back({context.rig.cameras[view].id, session.input.GetSkew(view),
                              MergeRegionHints(hints, view, context.GetBounds(view))});
  }
  UpdateCameraHealth(session, result);
  return result;
}

StepOutputs RunBatchedStep(const models::ObjectModel& model, std::span<const StepRequest> requests,
                           StepTimings& timings, int decode_threads) {
  StepOutputs outputs;
  outputs.reserve(requests.size());  // The sessions point into it.
  std::deque<SessionStep> sessions;
  std::vector<SessionStep*> staged_sessions;
  std::vector<TargetStep*> reference_steps;
  for (const auto& [state, frames, views_per_step] : requests) {
    auto& output = outputs.emplace_back(StepOutput{*state});
    auto input = ApplyFrameSet(*frames, output->state);
    if (!input.ok()) {
      output = input.status();
      continue;
    }
    SessionStep& session =
        sessions.emplace_back(output->state, *std::move(input), model.spec(),
                              views_per_step > 0 ? views_per_step : state->sot().views_per_step);
    if (session.context.consensus || !session.context.spec.square_crops) {
      staged_sessions.push_back(&session);
    } else {
      for (TargetStep& step : session.steps) reference_steps.push_back(&step);
    }
  }

  BatchRunner runner(model, timings, decode_threads);
  const auto get_runner_s = [&] { return timings.decode_s + timings.model_s + timings.memory_s; };
  const double previous_runner_s = get_runner_s();
  double total_s = 0;
  MeasureTime(total_s, [&] {
    RunStages(staged_sessions, runner);
    RunReferenceTracker(reference_steps, runner);
  });
  timings.consensus_s += total_s - (get_runner_s() - previous_runner_s);

  auto session = sessions.begin();
  for (auto& output : outputs) {
    if (output.ok()) output->result = FinishStep(*session++);
  }
  return outputs;
}

}  // namespace

StepOutputs RunStep(const models::ObjectModel& model, std::span<const StepRequest> requests,
                    StepTimings& timings, int decode_threads) {
  return RunWithFaultIsolation(
      requests, [&](auto batch) { return RunBatchedStep(model, batch, timings, decode_threads); });
}

}  // namespace epipole
