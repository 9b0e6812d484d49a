#include "cli/track/target_updates.h"

#include <algorithm>

#include "server/conversion/frames.h"

namespace epipole::cli {
namespace {

constexpr double kMinFractionInImage = 0.5;

const Box* FindVisibleBox(const std::map<int64_t, BoxLabel>& labels, int64_t frame) {
  const auto label = labels.find(frame);
  return label != labels.end() && label->second.visible ? &label->second.box : nullptr;
}

}  // namespace

absl::StatusOr<TargetSchedule> TargetSchedule::Create(const std::vector<TargetSpec>& targets,
                                                      const Rig& rig) {
  TargetSchedule schedule;
  for (const TargetSpec& target : targets) {
    const std::string context = absl::StrCat("target '", target.init.id, "'");
    for (const auto& [camera, box] : target.init.boxes) {
      ASSIGN_OR_RETURN(const int index, AnnotateStatus(context, rig.GetCameraIndex(camera)));
      RETURN_IF_ERROR(AnnotateStatus(context, ValidateInitBox(box, rig.cameras[index])));
    }
    schedule.entries_.push_back({target});
    schedule.planned_ids_.insert(target.init.id);
  }
  return schedule;
}

void TargetSchedule::AddTargetUpdates(v1::FrameSet& frames) {
  std::erase_if(entries_, [&](const Entry& entry) {
    const bool has_ended = entry.added_frame && frames.number() > entry.spec.last_frame;
    if (has_ended) frames.add_remove(entry.spec.init.id);
    return has_ended;
  });
  for (auto& [spec, added_frame] : entries_) {
    if (frames.number() < spec.first_frame || frames.number() > spec.last_frame) continue;
    TargetBoxes due_boxes{spec.init.id};
    std::erase_if(spec.init.boxes, [&](const auto& box) {
      const bool has_frame = std::ranges::contains(frames.frames(), box.first, &v1::Frame::camera);
      if (has_frame) due_boxes.boxes.push_back(box);
      return has_frame;
    });
    if (due_boxes.boxes.empty()) continue;
    *(added_frame ? frames.add_correct() : frames.add_add()) = conversion::ToProto(due_boxes);
    added_frame = added_frame.value_or(frames.number());
  }
}

void TargetSchedule::ObserveResult(const v1::FrameResult& result) {
  const auto was_removed = [&](const Entry& entry) {
    return entry.added_frame && *entry.added_frame <= result.frame() &&
           !std::ranges::contains(result.targets(), entry.spec.init.id, &v1::TargetResult::id);
  };
  externally_edited_ |= std::erase_if(entries_, was_removed) > 0;
  for (const auto& target : result.targets())
    externally_edited_ |= !planned_ids_.contains(target.id());
}

std::vector<std::string> TargetSchedule::GetUnstartedIds() const {
  std::vector<std::string> ids;
  for (const Entry& entry : entries_) {
    if (!entry.added_frame) ids.push_back(entry.spec.init.id);
  }
  return ids;
}

GroundTruthReinitialiser::GroundTruthReinitialiser(const Labels& labels,
                                                   const std::vector<TargetSpec>& targets,
                                                   const Rig& rig, Options options)
    : restarts_(options.restarts) {
  for (const TargetSpec& spec : targets) {
    const LabelledTarget* expected = FindTargetLabels(spec.init.id, labels);
    if (expected == nullptr) continue;
    Target& target = targets_.emplace_back(spec);
    for (size_t view = 0; view < rig.cameras.size(); ++view) {
      const Camera& camera = rig.cameras[view];
      const bool has_box =
          std::ranges::any_of(spec.init.boxes, [&](auto& box) { return box.first == camera.id; });
      target.views.push_back({camera, &expected->boxes[view], options.late_starts && !has_box});
    }
  }
}

void GroundTruthReinitialiser::AddCorrections(v1::FrameSet& frames) {
  for (auto& [spec, views] : targets_) {
    if (frames.number() <= spec.first_frame || frames.number() > spec.last_frame) continue;
    TargetBoxes corrections{spec.init.id};
    for (View& view : views) {
      const Box* box = FindVisibleBox(*view.labels, frames.number());
      const bool needs_box = view.waiting_for_box || (restarts_ && view.restart_rule.IsDue());
      // A box that the tracker would reject is deferred to a later frame.
      if (!needs_box || box == nullptr || !ValidateInitBox(*box, view.camera).ok() ||
          ComputeOverlapRatio(*box, view.camera.Bounds()) < kMinFractionInImage ||
          !std::ranges::contains(frames.frames(), view.camera.id, &v1::Frame::camera)) {
        continue;
      }
      corrections.boxes.emplace_back(view.camera.id, *box);
      view.waiting_for_box = false;
    }
    if (!corrections.boxes.empty()) *frames.add_correct() = conversion::ToProto(corrections);
  }
}

void GroundTruthReinitialiser::ObserveResult(const StepResult& result) {
  for (auto& [spec, views] : targets_) {
    const auto predicted = std::ranges::find(result.targets, spec.init.id, &TargetResult::id);
    if (predicted == result.targets.end()) continue;
    for (size_t i = 0; i < views.size(); ++i) {
      const Box* expected = FindVisibleBox(*views[i].labels, result.frame);
      if (expected != nullptr)
        views[i].restart_rule.Observe(
            ComputeIoU(*expected, predicted->views[i].box.value_or(Box())));
    }
  }
}

}  // namespace epipole::cli
