#include "core/calibration/checks/calibration_check.h"

#include <Eigen/Geometry>
#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/calibration/up_axis.h"

namespace epipole {
namespace {

// The calibrated cameras of a rig, and the findings so far.
struct CheckContext {
  CheckContext(const Rig& rig, std::span<const BoxCorrespondence> all_correspondences);

  size_t size() const { return cameras.size(); }
  // Empty `indices` means the entire rig.
  void AddFinding(Severity severity, const std::vector<size_t>& indices, std::string_view message);
  // True if the rig declares a ground plane, or the camera poses imply that z is up.
  bool IsZUp() const;

  bool has_ground_plane;
  std::vector<const Camera*> cameras;
  // Each detected error is corrected here, so that later checks do not report it again.
  std::vector<Calibration> poses;
  std::vector<BoxCorrespondence> correspondences;
  std::vector<Finding> findings;
};

constexpr size_t kMaxCorrespondences = 8;

CheckContext::CheckContext(const Rig& rig, std::span<const BoxCorrespondence> all_correspondences)
    : has_ground_plane(rig.floor.value_or(false)) {
  std::vector<size_t> indices;
  for (const Camera& camera : rig.cameras) {
    indices.push_back(cameras.size());
    if (!camera.calibration) continue;
    cameras.push_back(&camera);
    poses.push_back(*camera.calibration);
  }
  for (const BoxCorrespondence& correspondence : all_correspondences) {
    BoxCorrespondence boxes;
    for (const auto& [camera, box] : correspondence) {
      if (rig.cameras[camera].calibration && !box.IsEmpty())
        boxes.push_back({indices[camera], box});
    }
    if (boxes.size() > 1 && correspondences.size() < kMaxCorrespondences)
      correspondences.push_back(std::move(boxes));
  }
}

void CheckContext::AddFinding(Severity severity, const std::vector<size_t>& indices,
                              std::string_view message) {
  Finding& finding = findings.emplace_back(severity);
  for (const size_t index : indices) finding.cameras.push_back(cameras[index]->id);
  finding.message = indices.empty()
                        ? absl::StrCat("every camera: ", message)
                        : absl::StrCat(indices.size() == 1 ? "camera '" : "cameras '",
                                       absl::StrJoin(finding.cameras, "', '"), "': ", message);
}

bool CheckContext::IsZUp() const {
  return has_ground_plane || ComputeRollLogLikelihood(poses, Eigen::Vector3d::UnitZ()) >
                                 1.5 * static_cast<double>(size());
}

// Limits on the distance from a camera to its subject. They admit a stadium and an insect arena.
constexpr double kMaxRangeM = 200;
constexpr double kMinRangeM = 0.05;
constexpr double kMaxHeightM = 80;
constexpr double kMinHeightM = 0.035;
constexpr double kMaxCameraSpacingM = 50;  // Used when spacing is the only indication of scale.
// A rig is rejected only beyond these, which admit drones and long lenses.
constexpr double kFatalHeightM = 150;
constexpr double kFatalRangeM = 300;
constexpr double kFatalViewWidthM = 200;

// Returns the median of `measure` over all cameras except `excluded_index`.
template <typename Measure>
double ComputeCameraMedian(const CheckContext& context, const Measure& measure,
                           size_t excluded_index = SIZE_MAX) {
  std::vector<double> values;
  for (size_t i = 0; i < context.size(); ++i) {
    const double value = measure(context.poses[i]);
    if (i != excluded_index) values.push_back(std::isnan(value) ? 0 : value);
  }
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double GetCameraHeight(const Calibration& camera) { return camera.Position().z(); }
double GetOriginDistance(const Calibration& camera) { return camera.translation.norm(); }

// Returns the median distance from a camera to its nearest neighbour.
double ComputeCameraSpacing(const CheckContext& context) {
  return ComputeCameraMedian(context, [&](const Calibration& camera) {
    double nearest = INFINITY;
    for (const Calibration& other : context.poses) {
      if (&other != &camera)
        nearest = std::min(nearest, (other.Position() - camera.Position()).norm());
    }
    return nearest;
  });
}

void CheckPerCameraUnits(CheckContext& context) {
  for (size_t i = 0; i < context.size() && context.size() > 1; ++i) {
    Calibration& camera = context.poses[i];
    const double distance = GetOriginDistance(camera),
                 median = ComputeCameraMedian(context, GetOriginDistance, i);
    // Skips a pair whose other camera is at the origin, which gives no reference scale.
    const bool is_far = distance > 25 * median && distance > 30 && median > 1e-3;
    const bool is_near =
        distance < median / 25 && distance < 0.5 && distance > 1e-6 && context.IsZUp() &&
        GetCameraHeight(camera) > 0 &&
        GetCameraHeight(camera) < ComputeCameraMedian(context, GetCameraHeight, i) / 40;
    if (!is_far && !is_near) continue;
    const double baseline = ComputeRigLogLikelihood(context.poses, context.has_ground_plane, {});
    const double factor = std::max(distance / median, median / distance) > 300 ? 1000 : 100;
    camera.translation *= is_far ? 1 / factor : factor;
    // A correct camera is also far from the origin if the others happen to be next to it.
    const bool is_conclusive =
        (distance > kMaxRangeM || distance < kMinRangeM) &&
        ComputeRigLogLikelihood(context.poses, context.has_ground_plane, {}) > baseline + 2;
    context.AddFinding(
        is_conclusive ? Severity::kFatal : Severity::kError, {i},
        absl::StrFormat("it is %.4g m from the origin, and the others about %.4g m; likely "
                        "its t is in another unit",
                        distance, median));
  }
}

// Geometry is scale-invariant, so a wrong unit is detectable only from implausible dimensions.
void CheckRigUnit(CheckContext& context) {
  const auto report = [&](Severity severity, double metres, std::string_view reference) {
    context.AddFinding(
        severity, {},
        absl::StrFormat("they are about %.4g m %s; likely the unit is wrong: %s", metres, reference,
                        metres > 1 ? "t is in cm or mm, not metres, which --units corrects"
                                   : "t was in metres already, and was scaled as cm or mm"));
  };
  const double height = ComputeCameraMedian(context, GetCameraHeight);
  const auto axes = IntersectOpticalAxes(context.poses);
  const bool has_focus_point = axes && axes->log_likelihood > 0;
  const auto get_range = [&](auto& camera) { return (camera.Position() - axes->point).norm(); };
  const auto get_view_width = [&](const Calibration& camera) {
    return get_range(camera) * 2 * camera.intrinsics(0, 2) / camera.intrinsics(0, 0);
  };
  const double range = has_focus_point ? ComputeCameraMedian(context, get_range) : NAN;
  const bool is_range_impossible =
      range < kMinRangeM ||
      (range > kFatalRangeM && ComputeCameraMedian(context, get_view_width) > kFatalViewWidthM);
  if (context.has_ground_plane && height > 0) {
    // Cameras at the side of a cage may be level with its floor.
    const bool is_tiny = context.size() > 1 && ComputeCameraSpacing(context) < kMinRangeM / 2;
    const bool is_impossible = is_range_impossible || height > kFatalHeightM ||
                               (height < kMinHeightM && is_tiny && !has_focus_point);
    if (height > kMaxHeightM || height < kMinHeightM)
      report(is_impossible ? Severity::kFatal : Severity::kError, height, "above the floor");
  } else if (has_focus_point) {
    if (range > kMaxRangeM || range < kMinRangeM) {
      report(is_range_impossible ? Severity::kFatal : Severity::kError, range,
             "from their focus point");
    }
  } else if (context.IsZUp() && height > 0) {
    // The origin need not be on the ground, so the camera spacing must also be implausible.
    if (height > kMaxHeightM && ComputeCameraSpacing(context) > kMaxCameraSpacingM)
      report(Severity::kWarning, height, "above z = 0");
  } else if (context.size() > 1) {
    const double spacing = ComputeCameraSpacing(context);
    if (spacing > kMaxCameraSpacingM) report(Severity::kWarning, spacing, "from their neighbours");
  }
}

using Eigen::Vector3d;

// Thresholds on the increase in log-likelihood.
constexpr double kWarningScore = 6;
constexpr double kErrorScore = 8;
constexpr double kAlternativeMargin = 2;  // Errors within this of the best are also reported.
constexpr int kMaxConventionErrors = 3;
// In map coordinates, correcting an error that is not present scatters the cameras beyond this.
constexpr double kMaxRigExtentM = 1e5;

struct ConventionError {
  std::string_view cause;
  void (*undo)(Calibration&);
  // The correction turns an outward-facing ring of cameras into an inward-facing one, so it is
  // accepted only if the cameras are then upright and above the ground.
  bool reverses_direction = false;
  double prior = 1;
};

constexpr ConventionError kConventionErrors[] = {
    {"the pose is inverted: R and t must take the world to the camera",
     [](Calibration& camera) {
       camera.translation = camera.Position();
       camera.rotation.transposeInPlace();
     }},
    {"R is transposed: it must be given row by row",
     [](Calibration& camera) { camera.rotation.transposeInPlace(); }},
    // This correction keeps a camera level, so its prior is low to avoid false positives.
    {"t is the camera's position, where it must be -R times that",
     [](Calibration& camera) { camera.translation = -camera.rotation * camera.translation; }, false,
     0.2},
    {"the camera's axes are OpenGL's or Blender's: y must point down and z forward",
     [](Calibration& camera) {
       camera.rotation.bottomRows<2>() *= -1;
       camera.translation.tail<2>() *= -1;
     },
     true},
    {"the world is mirrored: it must be right-handed",
     [](Calibration& camera) {
       camera.rotation *= Vector3d(-1, 1, -1).asDiagonal();
       camera.translation *= -1;
     },
     true}};

struct ErrorHypothesis {
  const ConventionError* error;
  std::vector<size_t> cameras;  // Empty for all.
  double score;
};

std::vector<Calibration> ApplyCorrection(const CheckContext& context,
                                         const ErrorHypothesis& hypothesis) {
  std::vector<Calibration> poses = context.poses;
  for (size_t i = 0; i < poses.size(); ++i) {
    if (hypothesis.cameras.empty() || hypothesis.cameras[0] == i) hypothesis.error->undo(poses[i]);
  }
  return poses;
}

double ComputeRigExtent(std::span<const Calibration> poses) {
  double extent = 0;
  for (const Calibration& camera : poses) {
    extent = std::max(extent, (camera.Position() - poses[0].Position()).norm());
  }
  return extent;
}

bool AreUprightAboveGround(std::span<const Calibration> poses) {
  return ComputeRollLogLikelihood(poses, Vector3d::UnitZ()) >
             2 * static_cast<double>(poses.size()) &&
         std::ranges::all_of(poses, [](auto& camera) { return camera.Position().z() > 0; });
}

// Returns the hypotheses with a positive score, in descending order.
std::vector<ErrorHypothesis> RankErrorHypotheses(const CheckContext& context) {
  const double baseline =
      ComputeRigLogLikelihood(context.poses, context.has_ground_plane, context.correspondences);
  const auto count = static_cast<double>(context.size());
  std::vector<ErrorHypothesis> hypotheses;
  const auto evaluate = [&](ErrorHypothesis hypothesis, double prior) {
    const std::vector<Calibration> poses = ApplyCorrection(context, hypothesis);
    if (hypothesis.error->reverses_direction && !AreUprightAboveGround(poses)) return;
    if (ComputeRigExtent(poses) > std::max(kMaxRigExtentM, 10 * ComputeRigExtent(context.poses)))
      return;
    hypothesis.score =
        ComputeRigLogLikelihood(poses, context.has_ground_plane, context.correspondences) -
        baseline + std::log(prior * hypothesis.error->prior);
    if (hypothesis.score > 0) hypotheses.push_back(std::move(hypothesis));
  };
  for (const ConventionError& error : kConventionErrors) {
    evaluate({&error}, 1);
    for (size_t i = 0; i < context.size() && context.size() > 1; ++i)
      evaluate({&error, {i}}, 1 / std::sqrt(count));
  }
  std::ranges::stable_sort(hypotheses, std::greater(), &ErrorHypothesis::score);
  return hypotheses;
}

// Allows for calibration error, since a camera may lie on the ground.
std::vector<size_t> FindCamerasBelowGround(const CheckContext& context) {
  const double extent = ComputeRigExtent(context.poses);
  std::vector<size_t> below_ground;
  for (size_t i = 0; i < context.size() && context.has_ground_plane; ++i) {
    if (context.poses[i].Position().z() < -0.01 * extent) below_ground.push_back(i);
  }
  return below_ground;
}

std::string DescribeBelowGround(const CheckContext& context, size_t index) {
  return absl::StrFormat(
      "'%s' is at z = %.3g m, under the floor that the rig states (if z is not up, give --up AXIS)",
      context.cameras[index]->id, context.poses[index].Position().z());
}

// Cameras that are level about another axis have correct poses in a rotated world frame.
bool CheckUpAxis(CheckContext& context, double best_score) {
  const double baseline = ComputeRollLogLikelihood(context.poses, Vector3d::UnitZ());
  for (const UpAxis& up : std::span(kUpAxes).subspan(1)) {
    const double roll_score = ComputeRollLogLikelihood(context.poses, up.GetDirection());
    if (roll_score < 2 * static_cast<double>(context.size()) ||
        roll_score - baseline < kWarningScore)
      continue;
    CheckContext rotated = context;
    for (Calibration& camera : rotated.poses) camera.rotation *= up.ComputeOldFromNew();
    const double score = ComputeRigLogLikelihood(rotated.poses, true, context.correspondences) -
                         ComputeRigLogLikelihood(context.poses, true, context.correspondences);
    if (score < best_score - kAlternativeMargin) continue;
    // A row of cameras on their sides is also level about another axis, but is not tilted down.
    const auto get_pitch_sine = [](const Calibration& camera) { return camera.rotation(2, 2); };
    const bool is_conclusive = !FindCamerasBelowGround(context).empty() ||
                               (AreUprightAboveGround(rotated.poses) &&
                                ComputeCameraMedian(rotated, get_pitch_sine) < -0.1);
    context.AddFinding(is_conclusive ? Severity::kFatal : Severity::kError, {},
                       absl::StrCat("they are oriented as if ", up.name,
                                    " were up, but the floor must be z = 0 with z up; rotate the "
                                    "world with --up ",
                                    up.name, ", or set floor to false"));
    context.poses = std::move(rotated.poses);
    return true;
  }
  return false;
}

bool ReportBestHypothesis(const std::vector<ErrorHypothesis>& hypotheses, CheckContext& context) {
  if (hypotheses.empty() || hypotheses[0].score < kWarningScore) return false;
  const ErrorHypothesis& best = hypotheses[0];
  std::string causes(best.error->cause);
  for (const ErrorHypothesis& other : std::span(hypotheses).subspan(1)) {
    if (other.score > best.score - kAlternativeMargin && other.cameras == best.cameras) {
      absl::StrAppend(&causes, "; or ", other.error->cause);
    }
  }
  std::vector<size_t> below_ground = FindCamerasBelowGround(context);
  if (!best.cameras.empty())
    std::erase_if(below_ground, [&](size_t i) { return i != best.cameras[0]; });
  const std::vector<Calibration> corrected = ApplyCorrection(context, best);
  // Without a known up axis, a rig that is already plausible gets only a warning.
  const bool is_conclusive =
      context.has_ground_plane || !context.correspondences.empty() ||
      AreUprightAboveGround(corrected) ||
      ComputeRigLogLikelihood(context.poses, false, {}) < static_cast<double>(context.size());
  const Severity severity = !below_ground.empty() || (is_conclusive && best.score >= kErrorScore)
                                ? Severity::kFatal
                                : Severity::kWarning;
  const std::string symptom = !below_ground.empty()  ? DescribeBelowGround(context, below_ground[0])
                              : best.cameras.empty() ? "their poses are implausible"
                                                     : "its pose is inconsistent with the others";
  context.AddFinding(severity, best.cameras, absl::StrCat(symptom, "; likely ", causes));
  context.poses = corrected;
  return true;
}

void CheckBoxes(CheckContext& context) {
  std::vector<int> inlier_balance(context.size());
  for (const BoxCorrespondence& boxes : context.correspondences) {
    const auto intersection = IntersectBoxRays(context.poses, boxes);
    for (size_t i = 0; i < boxes.size(); ++i)
      inlier_balance[boxes[i].camera] += intersection && intersection->is_inlier[i] ? 1 : -1;
  }
  std::vector<size_t> outliers;
  for (size_t i = 0; i < context.size(); ++i) {
    if (inlier_balance[i] < 0) outliers.push_back(i);
  }
  if (outliers.empty()) return;
  context.AddFinding(
      Severity::kWarning, outliers,
      "the rays through the initial boxes miss those of other cameras; a pose is wrong, "
      "recordings have each other's names, or the boxes are of different objects");
}

// Corrects each common pose convention error in turn, in all cameras or in one, and reports the
// error whose correction raises the rig's log-likelihood most.
void CheckPoses(CheckContext& context) {
  for (int error_count = 0; error_count < kMaxConventionErrors; ++error_count) {
    const std::vector<ErrorHypothesis> hypotheses = RankErrorHypotheses(context);
    if (context.has_ground_plane &&
        CheckUpAxis(context, hypotheses.empty() ? 0 : hypotheses[0].score))
      continue;
    if (!ReportBestHypothesis(hypotheses, context)) break;
  }
  // Report only cameras that are also below the ground in the uncorrected rig.
  std::vector<size_t> below_ground = FindCamerasBelowGround(context);
  std::erase_if(below_ground,
                [&](size_t i) { return context.cameras[i]->calibration->Position().z() >= 0; });
  const auto is_fatal = [](const Finding& finding) { return finding.severity == Severity::kFatal; };
  if (!below_ground.empty() && std::ranges::none_of(context.findings, is_fatal)) {
    context.AddFinding(Severity::kFatal, below_ground,
                       absl::StrCat(DescribeBelowGround(context, below_ground[0]),
                                    "; R and t must take the world to the camera, "
                                    "with z up from the floor, or else set floor to false"));
  }
  if (context.findings.empty()) CheckBoxes(context);
}

constexpr size_t kMaxCalibrationWarnings = 4;

void CheckDuplicates(CheckContext& context) {
  for (size_t i = 0; i < context.size(); ++i) {
    for (size_t earlier = 0; earlier < i; ++earlier) {
      const Calibration &a = context.poses[earlier], &b = context.poses[i];
      if (!(a.rotation - b.rotation).isZero(1e-6) || (a.Position() - b.Position()).norm() > 1e-6)
        continue;
      // Two streams or crops of one camera have the same pose but different intrinsics.
      const bool is_copy = a.intrinsics.isApprox(b.intrinsics, 1e-6);
      context.AddFinding(
          is_copy ? Severity::kFatal : Severity::kError, {earlier, i},
          absl::StrCat(
              "they have the same pose", is_copy ? " and K" : "",
              "; likely one is a duplicate of the other, so calibrate it again or remove it"));
      break;
    }
  }
}

// The principal point is near the image centre, so twice its coordinates approximates the image
// size that K was calibrated for.
void CheckIntrinsics(size_t index, CheckContext& context) {
  const Camera& camera = *context.cameras[index];
  const Eigen::Matrix3d& k = camera.calibration->intrinsics;
  const Eigen::Array2d size = camera.Bounds().size;
  const Eigen::Array2d implied_size = 2 * k.topRightCorner<2, 1>().array() + 1;
  const Eigen::Array2d scale = implied_size / size;
  const std::string symptom =
      absl::StrFormat("its principal point is at (%.6g, %.6g) of %dx%d pixels; ", k(0, 2), k(1, 2),
                      camera.width, camera.height);
  const auto report = [&](Severity severity, std::string_view cause) {
    context.AddFinding(severity, {index}, absl::StrCat(symptom, cause));
  };
  if ((scale.abs() < 0.05).all()) {
    // A crop can move the principal point to a corner, but does not shorten the focal length.
    return report(k(0, 0) < 0.02 * size.x() ? Severity::kFatal : Severity::kError,
                  "likely K is not in pixels from the top left corner");
  }
  const bool is_non_square = size.maxCoeff() > 1.3 * size.minCoeff();
  if (is_non_square && ((implied_size / size.reverse() - 1).abs() < 0.12).all()) {
    return report(Severity::kError,
                  "likely K is for another size: the image rotated by 90 degrees");
  }
  // Uses the axis with the smaller error, since the two sizes may also differ in aspect ratio.
  const double min_scale_error = std::max(scale.minCoeff(), 1 / scale.maxCoeff());
  const bool is_uniform_scale = scale.minCoeff() > 0 && scale.maxCoeff() < 1.6 * scale.minCoeff();
  if (is_uniform_scale && min_scale_error > 1.2) {
    const bool is_large_error =
        min_scale_error > 1.3 || std::max(scale.prod(), 1 / scale.prod()) > 1.4 * 1.4;
    return report(
        is_large_error ? Severity::kError : Severity::kWarning,
        absl::StrFormat("likely K is for another size, about %.0fx%.0f, unless the image is a crop",
                        implied_size.x(), implied_size.y()));
  }
  if ((scale < 0).any() || (scale > 2).any()) {
    report(Severity::kWarning, "unless the image is a crop, K is for another size");
  }
}

}  // namespace

std::vector<Finding> CheckCalibration(const Rig& rig,
                                      std::span<const BoxCorrespondence> correspondences) {
  CheckContext context(rig, correspondences);
  if (context.size() == 0) return {};
  CheckDuplicates(context);
  const bool has_duplicates = !context.findings.empty();
  for (size_t i = 0; i < context.size(); ++i) CheckIntrinsics(i, context);
  // Rays computed with a wrong K do not intersect.
  if (!context.findings.empty()) context.correspondences.clear();
  if (!has_duplicates) {
    CheckPerCameraUnits(context);
    CheckPoses(context);
    CheckRigUnit(context);
  }
  std::ranges::stable_sort(context.findings, std::greater(), &Finding::severity);
  return std::move(context.findings);
}

absl::StatusOr<std::vector<std::string>> CollectCalibrationWarnings(Rig rig, bool needs_floor) {
  if (needs_floor && !rig.floor) rig.floor = true;
  std::vector<std::string> warnings;
  for (const Finding& finding : CheckCalibration(rig)) {
    if (finding.severity == Severity::kFatal) return InvalidArgument(finding.message);
    if (warnings.size() < kMaxCalibrationWarnings) warnings.push_back(finding.message);
  }
  return warnings;
}

}  // namespace epipole
