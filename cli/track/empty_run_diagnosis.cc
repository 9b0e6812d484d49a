#include "cli/track/empty_run_diagnosis.h"

#include <ranges>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/geometry/person_box.h"

namespace epipole::cli {
namespace {

constexpr double kLowScore = 0.35;
constexpr double kMinCauseFraction = 0.25;  // Of all boxes.
constexpr size_t kMaxComparedBoxes = 50;    // Per camera and step.
constexpr double kConfirmationS = 0.5;
constexpr double kMinConfirmationSteps = 3;

}  // namespace

EmptyRunDiagnosis::EmptyRunDiagnosis(const Rig& rig, const std::optional<GroundArea>& area)
    : rig_(rig), area_(area ? *area : ComputeVisibleArea(rig)) {}

void EmptyRunDiagnosis::AddStep(const SceneReader::Images& images) {
  const int64_t previous_box_count = box_count_;
  std::vector<std::vector<PersonEstimate>> views(images.size());
  for (const auto& [image, camera, people] : std::views::zip(images, rig_.cameras, views)) {
    if (!image || !image->detections) continue;
    for (const Detection& detection : *image->detections) {
      ++box_count_;
      max_score_ = std::max(max_score_, detection.score);
      low_score_count_ += detection.score < kLowScore ? 1 : 0;
      wide_count_ += detection.box.size.x() > detection.box.size.y() ? 1 : 0;
      if (Intersect(detection.box, camera.Bounds()).IsEmpty()) {
        ++outside_image_count_;
        continue;
      }
      const auto person = EstimatePerson(*camera.calibration, detection.box);
      above_horizon_count_ += person ? 0 : 1;
      if (!person) continue;
      if (people.size() < kMaxComparedBoxes) people.push_back(*person);
      outside_area_count_ += area_.Contains(person->point) ? 0 : 1;
      if (person->HasPlausibleHeight()) continue;
      ++implausible_height_count_;
      log_height_sum_ += std::log(std::max(person->height_m, 1e-6));
    }
  }
  step_count_ += box_count_ > previous_box_count ? 1 : 0;
  for (size_t view = 0; view < views.size(); ++view) {
    for (const PersonEstimate& person : views[view])
      agreeing_count_ += AgreesWithAnotherView(person, view, views) ? 1 : 0;
  }
}

std::optional<std::string> EmptyRunDiagnosis::Explain() const {
  if (box_count_ == 0) return std::nullopt;
  std::vector<std::string> causes;
  const auto add_cause = [&](int64_t count, std::string_view text) {
    const double fraction = static_cast<double>(count) / static_cast<double>(box_count_);
    if (fraction >= kMinCauseFraction)
      causes.push_back(absl::StrFormat("%.0f%% %s", 100 * fraction, text));
  };
  add_cause(low_score_count_,
            absl::StrFormat("have scores that are too low, under %g (the highest is %.2g)",
                            kLowScore, max_score_));
  add_cause(wide_count_, "are wider than they are tall (only upright people are tracked)");
  add_cause(outside_image_count_,
            "are empty or outside the image (check their resolution against the calibration's)");
  add_cause(above_horizon_count_,
            "have their feet above the horizon (check the calibration and the boxes' resolution)");
  add_cause(implausible_height_count_,
            absl::StrFormat("imply implausible heights, typically %.2g m (check the calibration's "
                            "unit and the boxes' resolution)",
                            std::exp(log_height_sum_ / static_cast<double>(std::max(
                                                           implausible_height_count_, 1L)))));
  add_cause(outside_area_count_,
            absl::StrCat("have their feet outside the area ", area_.min_corner.x(), ",",
                         area_.min_corner.y(), ",", area_.max_corner.x(), ",", area_.max_corner.y(),
                         " (see --area)"));
  if (static_cast<double>(step_count_) <=
      std::max(kMinConfirmationSteps, kConfirmationS * rig_.fps))
    causes.emplace_back("these are too few frames to confirm a track");
  if (rig_.cameras.size() > 1 && agreeing_count_ * 10 < box_count_) {
    causes.push_back(absl::StrCat("the cameras ", agreeing_count_ == 0 ? "never" : "rarely",
                                  " agree on a person (check that each file is its camera's, and "
                                  "that their frame numbers are synchronised)"));
  }
  if (causes.empty()) {
    causes.emplace_back(
        "they are plausible, but none persists long enough to confirm a track (check the rig's "
        "fps, and see --confirmation)");
  }
  return absl::StrCat("nobody was tracked from ", box_count_, " boxes in ", step_count_,
                      " frames: ", absl::StrJoin(causes, "; "));
}

}  // namespace epipole::cli
