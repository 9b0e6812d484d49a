#include "core/calibration/checks/calibration_check.h"

#include <Eigen/Geometry>
#include <numbers>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "core/calibration/formats/rig_file.h"
#include "core/datasets/targets_file.h"
#include "core/synth/crowd_simulator.h"
#include "core/synth/random_environment.h"
#include "tests/core/calibration/formats/samples.h"
#include "tests/support/calibration_errors.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

using Eigen::Vector3d;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr double kPi = std::numbers::pi;

std::vector<std::string> GetFindingMessages(
    const Rig& rig, std::span<const BoxCorrespondence> correspondences = {}) {
  std::vector<std::string> messages;
  for (const Finding& finding : CheckCalibration(rig, correspondences))
    messages.push_back(finding.message);
  return messages;
}

Rig TransformRig(Rig rig, const Eigen::Matrix3d& old_from_new, const Vector3d& new_origin,
                 double scale = 1) {
  for (Camera& camera : rig.cameras) {
    Calibration& calibration = *camera.calibration;
    calibration.translation = scale * (calibration.translation + calibration.rotation * new_origin);
    calibration.rotation *= old_from_new;
  }
  return rig;
}

// `get_pose` returns a camera's position and look-at point.
template <typename PoseSpec>
Rig MakeLookAtRig(int cameras, const PoseSpec& get_pose) {
  Rig rig{.floor = true};
  for (int i = 0; i < cameras; ++i) {
    const auto [position, target] = get_pose(i);
    rig.cameras.push_back(synth::MakeLookAtCamera(i, 1280, 720, 0.8, position, target));
  }
  return rig;
}

Rig RollCameras(Rig rig, double angle) {
  const Eigen::Matrix3d roll = Eigen::AngleAxisd(angle, Vector3d::UnitZ()).matrix();
  for (Camera& camera : rig.cameras) {
    camera.calibration->rotation = roll * camera.calibration->rotation;
    camera.calibration->translation = roll * camera.calibration->translation;
  }
  return rig;
}

std::map<std::string, Rig> GenerateCorrectRigs(Random& random) {
  using PoseSpec = std::pair<Vector3d, Vector3d>;
  const int count = 2 + static_cast<int>(random.SampleIndex(7));
  const Rig rendered = synth::GenerateRig({count, 1280, 720, 0, 2, 1}, random);
  const Eigen::Matrix3d identity = Eigen::Matrix3d::Identity();
  const auto heading = [&](int i) {
    return Vector3d(std::cos(2 * kPi * i / count), std::sin(2 * kPi * i / count), 0);
  };
  const Vector3d up = Vector3d::UnitZ();
  const auto sample_position = [&](double z) {
    return Vector3d(random.SampleSymmetric(15), random.SampleSymmetric(15), z);
  };
  return {
      {"rendered", rendered},
      {"cage", TransformRig(rendered, identity, Vector3d::Zero(), 0.03)},
      {"stadium", synth::MakePerimeterRig(count, 150, 45)},
      {"ceiling", synth::MakeCeilingRig(count, 12, 4, random.SampleBernoulli(0.5))},
      {"on their sides", RollCameras(rendered, kPi / 2)},
      {"upside down", RollCameras(rendered, kPi)},
      {"one camera", {.cameras = {rendered.cameras[0]}, .floor = true}},
      {"stereo",
       MakeLookAtRig(2, [&](int i) { return PoseSpec({0.12 * i, -3, 1.5}, {0.12 * i, 0, 1}); })},
      {"outward",
       MakeLookAtRig(count,
                     [&](int i) { return PoseSpec(0.2 * heading(i) + 3 * up, 9 * heading(i)); })},
      {"corridor", MakeLookAtRig(count,
                                 [&](int i) {
                                   return PoseSpec(
                                       {15.0 * i, 1, 2.6},
                                       {15.0 * i + (random.SampleBernoulli(0.5) ? 7 : -7), 0, 0});
                                 })},
      {"from below",
       MakeLookAtRig(count, [&](int i) { return PoseSpec(3 * heading(i) + 0.3 * up, 3 * up); })},
      {"scattered", MakeLookAtRig(count, [&](int /*i*/) {
         return PoseSpec(sample_position(random.SampleUniform(2, 6)), sample_position(0));
       })}};
}

// Returns variants with a declared ground plane, an unspecified one, and none.
std::vector<Rig> MakeWorldFrameVariants(Rig rig, Random& random) {
  const double size = rig.cameras[0].calibration->Position().norm();
  const Eigen::Matrix3d yaw =
      Eigen::AngleAxisd(random.SampleSymmetric(kPi), Vector3d::UnitZ()).matrix();
  std::vector<Rig> rigs = {
      rig,
      TransformRig(rig, yaw,
                   size * Vector3d(random.SampleSymmetric(1), random.SampleSymmetric(1), 0)),
      TransformRig(rig, yaw, {-4e5, -6e6, 0})};
  rig.floor.reset();
  rigs.push_back(rig);
  rig.floor = false;
  const Calibration first = *rig.cameras[0].calibration;
  const Eigen::Quaterniond rotation(random.SampleNormal(), random.SampleNormal(),
                                    random.SampleNormal(), random.SampleNormal());
  rigs.push_back(TransformRig(rig, first.rotation.transpose(), first.Position()));
  rigs.push_back(TransformRig(rig, Vector3d(1, -1, -1).asDiagonal(), Vector3d::Zero()));
  rigs.push_back(TransformRig(
      rig, rotation.normalized().matrix(),
      0.1 * size * Vector3d(random.SampleNormal(), random.SampleNormal(), random.SampleNormal())));
  return rigs;
}

TEST(CalibrationCheck, AcceptsCorrectRigsWithUncommonLayouts) {
  int rig_count = 0, warning_count = 0, error_count = 0;
  for (int seed = 1000; seed < 1100; ++seed) {
    Random random(seed);
    for (const auto& [name, correct_rig] : GenerateCorrectRigs(random)) {
      int world = 0;
      for (const Rig& rig : MakeWorldFrameVariants(correct_rig, random)) {
        const std::vector<Finding> findings = CheckCalibration(rig);
        ++rig_count;
        ++world;
        if (findings.empty()) continue;
        ++(findings[0].severity == Severity::kWarning ? warning_count : error_count);
        // Randomly aimed cameras can coincidentally resemble a convention error.
        EXPECT_LE(findings[0].severity, name == "scattered" ? Severity::kError : Severity::kWarning)
            << name << ", seed " << seed << ", world " << world << ": " << findings[0].message;
        EXPECT_FALSE(name == "rendered" && rig.floor == true)
            << seed << ": " << findings[0].message;
      }
    }
  }
  absl::PrintF("Of %d correct rigs, %d give a warning and %d an error\n", rig_count, warning_count,
               error_count);
  EXPECT_LT(warning_count, rig_count / 100);
  EXPECT_LT(error_count, rig_count / 1000);
}

struct DetectionCounts {
  int total = 0;
  int detected = 0;  // At any severity.
  int errors = 0;
  int identified = 0;  // With the right camera and cause.

  void Add(const Rig& rig, int camera, std::string_view cause,
           std::span<const BoxCorrespondence> correspondences = {}) {
    ++total;
    const absl::Status valid = Validate(rig);
    std::vector<Finding> findings;
    if (valid.ok()) findings = CheckCalibration(rig, correspondences);
    if (!valid.ok()) findings.push_back({Severity::kFatal, {}, std::string(valid.message())});
    if (findings.empty()) return;
    ++detected;
    errors += findings[0].severity != Severity::kWarning;
    identified +=
        absl::StrContains(findings[0].message, cause) &&
        (camera < 0 || absl::StrContains(findings[0].message, "'" + rig.cameras[camera].id + "'"));
  }
  std::string ToString() const {
    return absl::StrFormat("%d / %d / %d of %d", detected, errors, identified, total);
  }
};

TEST(CalibrationCheck, IdentifiesEachErrorInSyntheticRigs) {
  for (const CalibrationError& error : GetCalibrationErrors()) {
    DetectionCounts all_cameras, one_camera;
    for (int seed = 0; seed < 50; ++seed) {
      Random random(seed);
      const Rig rig = synth::GenerateRig({3 + seed % 5, 1280, 720, 0, 2, 1}, random);
      all_cameras.Add(InjectError(error, -1, rig), -1, error.cause);
      one_camera.Add(InjectError(error, seed % 3, rig), seed % 3, error.cause);
    }
    EXPECT_GE(all_cameras.identified, 45) << error.name << ": " << all_cameras.ToString();
    // These cameras face the origin, as they still do with R transposed.
    EXPECT_GE(one_camera.identified, error.cause == "transposed" ? 5 : 25)
        << error.name << ": " << one_camera.ToString();
  }
}

TEST(CalibrationCheck, RejectsRigOnlyForFatalFindings) {
  Rig rig = synth::MakeRingRig(4, 640, 360);
  EXPECT_THAT(ValueOrThrow(CollectCalibrationWarnings(rig)), IsEmpty());
  Rig inverted = InjectError(GetCalibrationErrors()[0], 1, rig);
  inverted.floor.reset();
  EXPECT_TRUE(IsInvalidArgumentWith(CollectCalibrationWarnings(inverted), {"'cam2'", "inverted"}));
  Rig cropped = rig;
  cropped.cameras[1].calibration->intrinsics.topRightCorner<2, 1>() /= 2;
  EXPECT_THAT(ValueOrThrow(CollectCalibrationWarnings(cropped)), ElementsAre(HasSubstr("crop")));
  EXPECT_TRUE(IsInvalidArgumentWith(CollectCalibrationWarnings(TransformRig(
                                        rig, Vector3d(1, -1, -1).asDiagonal(), Vector3d::Zero())),
                                    {"-z were up"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      CollectCalibrationWarnings(TransformRig(rig, Eigen::Matrix3d::Identity(), {0, 0, 9})),
      {"under the floor"}));
  rig.cameras[0].calibration.reset();
  rig.cameras[3].calibration = rig.cameras[1].calibration;
  EXPECT_TRUE(
      IsInvalidArgumentWith(CollectCalibrationWarnings(rig), {"'cam2', 'cam4'", "duplicate"}));
}

TEST(CalibrationCheck, RejectsWrongUnitButNotUnusualScale) {
  const Eigen::Matrix3d identity = Eigen::Matrix3d::Identity();
  for (const auto floor : {std::optional(true), std::optional<bool>()}) {
    Rig room = synth::MakeRingRig(4, 640, 360);
    room.floor = floor;
    for (const double scale : {1000.0, 100.0, 0.001}) {
      EXPECT_TRUE(IsInvalidArgumentWith(
          CollectCalibrationWarnings(TransformRig(room, identity, Vector3d::Zero(), scale)),
          {"unit"}))
          << scale;
    }
    room.cameras[2].calibration->translation *= 1000;
    EXPECT_TRUE(IsInvalidArgumentWith(CollectCalibrationWarnings(room), {"'cam3'", "unit"}));

    // An insect arena seen from its floor, a cage, a stadium and drones.
    for (const auto& [radius, height] :
         {std::pair(0.08, 0.01), {0.3, 0.2}, {170, 70}, {150, 120}}) {
      Rig rig = MakeLookAtRig(4, [&](int i) {
        return std::pair(Vector3d(radius * std::cos(1.5 * i), radius * std::sin(1.5 * i), height),
                         Vector3d(0, 0, 0));
      });
      rig.floor = floor;
      EXPECT_EQ(CollectCalibrationWarnings(rig).status(), absl::OkStatus()) << radius;
    }
  }
  // The origin is a corner of a pitch, next to one camera.
  const Rig pitch = MakeLookAtRig(
      2, [](int i) { return std::pair(Vector3d(1 + 105 * i, 68 * i, 3), Vector3d(50, 30, 0)); });
  EXPECT_EQ(CollectCalibrationWarnings(pitch).status(), absl::OkStatus());
}

TEST(CalibrationCheck, RejectsOtherUpAxisIfFloorIsNeeded) {
  for (int seed = 0; seed < 10; ++seed) {
    for (const UpAxis& up : std::span(kUpAxes).subspan(1)) {
      Random random(seed);
      Rig rig = TransformRig(synth::GenerateRig({3 + seed % 4, 640, 360, 0, 2, 1}, random),
                             up.ComputeOldFromNew().transpose(), Vector3d::Zero());
      rig.floor.reset();
      EXPECT_EQ(CollectCalibrationWarnings(rig).status(), absl::OkStatus());
      EXPECT_TRUE(
          IsInvalidArgumentWith(CollectCalibrationWarnings(rig, /*needs_floor=*/true), {"--up"}))
          << up.name << ", seed " << seed;
    }
  }
}

TEST(CalibrationCheck, DetectsSwappedRecordingsFromInitialBoxes) {
  const Rig rig = synth::MakeRingRig(5, 640, 360);
  std::vector<BoxCorrespondence> correspondences(1);
  for (size_t i = 0; i < 5; ++i) {
    correspondences[0].push_back(
        {i, Box::FromCentre(rig.cameras[i].calibration->Project({1, 1, 0.5}).value(), {30, 30})});
  }
  EXPECT_THAT(GetFindingMessages(rig, correspondences), IsEmpty());
  std::swap(correspondences[0][0].box, correspondences[0][2].box);
  EXPECT_THAT(GetFindingMessages(rig, correspondences),
              ElementsAre(testing::StartsWith("cameras 'cam1', 'cam3': the rays")));
}

struct RealRig {
  std::string name;
  Rig rig;
  std::vector<BoxCorrespondence> correspondences;
};

std::vector<RealRig> LoadRealRigs() {
  std::vector<RealRig> rigs;
  for (const char* name : {"balance", "basketball", "board", "head", "mouse", "multiviewx", "pets",
                           "wildtrack-detections"}) {
    const auto directory = kShared / "footage" / name;
    RealRig& real = rigs.emplace_back(name, ValueOrThrow(ReadRigFile(directory / "cameras.json")));
    for (const TargetSpec& target :
         ReadTargetsFile(directory / "init.json").value_or(std::vector<TargetSpec>())) {
      BoxCorrespondence& boxes = real.correspondences.emplace_back();
      for (const auto& [id, box] : target.init.boxes)
        boxes.push_back({static_cast<size_t>(*real.rig.FindCamera(id)), box});
    }
  }
  rigs.push_back(
      {"easymocap", ValueOrThrow(ImportRig({kSamples / "easymocap", {}, 1920, 1080})).rig});
  rigs.push_back(
      {"euroc", ValueOrThrow(ImportRig({kSamples / "kalibr/camchain-imucam-euroc.yaml"})).rig});
  rigs.push_back(
      {"panoptic", ValueOrThrow(ImportRig({kSamples / "panoptic"}, ListPanopticCameras())).rig});
  return rigs;
}

TEST(CalibrationCheck, AcceptsRealRigsExceptDuplicateCamera) {
  if (!HasSamples()) GTEST_SKIP() << kNoSamples;
  for (const auto& [name, rig, correspondences] : LoadRealRigs()) {
    EXPECT_THAT(GetFindingMessages(rig, correspondences), IsEmpty()) << name;
    // Also check each camera pair, with and without a declared ground plane.
    for (const auto floor : {rig.floor, std::optional<bool>()}) {
      EXPECT_THAT(GetFindingMessages({.cameras = rig.cameras, .floor = floor}), IsEmpty()) << name;
      for (size_t i = 0; i < rig.cameras.size(); ++i) {
        for (size_t j = 0; j < i; ++j) {
          EXPECT_THAT(
              GetFindingMessages({.cameras = {rig.cameras[j], rig.cameras[i]}, .floor = floor}),
              IsEmpty())
              << name << j << i;
        }
      }
    }
  }
  for (const CalibrationSource& source :
       std::vector<CalibrationSource>{{kShared / "crowd/multiviewx"},
                                      {kSamples / "opencv/utrecht-cam1-config.xml", 1e-3, 644, 486},
                                      {kSamples / "nvidia/camInfo.yml", 0.01, 1920, 1080},
                                      {kSamples / "nvidia/mv3dt-cam_00_NL.yml", 1, 1920, 1080},
                                      {kSamples / "nvidia/calibration-excerpt.json"},
                                      {kSamples / "kalibr/kalibr-camchain-imucam.yaml"}}) {
    EXPECT_THAT(GetFindingMessages(ValueOrThrow(ImportRig(source)).rig), IsEmpty()) << source.path;
  }
  EXPECT_TRUE(IsInvalidArgumentWith(
      CollectCalibrationWarnings(
          ValueOrThrow(ImportRig({kSamples / "anipose-toml/anipose-duplicate-camera.toml", 1e-3}))
              .rig),
      {"'side', 'top'", "duplicate"}));
}

// Prints the table of docs/calibration.md.
TEST(CalibrationCheck, DetectsInjectedErrorsInRealRigs) {
  if (!HasSamples()) GTEST_SKIP() << kNoSamples;
  const std::vector<RealRig> rigs = LoadRealRigs();
  for (const CalibrationError& error : GetCalibrationErrors()) {
    DetectionCounts all_cameras, one_camera, all_without_boxes, one_without_boxes;
    for (const auto& [name, rig, correspondences] : rigs) {
      all_cameras.Add(InjectError(error, -1, rig), -1, error.cause, correspondences);
      all_without_boxes.Add(InjectError(error, -1, rig), -1, error.cause);
      // At most four, or the Panoptic dome would outweigh the other rigs.
      for (int camera = 0; camera < std::min<int>(std::ssize(rig.cameras), 4); ++camera) {
        one_camera.Add(InjectError(error, camera, rig), camera, error.cause, correspondences);
        one_without_boxes.Add(InjectError(error, camera, rig), camera, error.cause);
      }
    }
    absl::PrintF("| %s | %s | %s | %s | %s |\n", error.name, all_without_boxes.ToString(),
                 one_without_boxes.ToString(), all_cameras.ToString(), one_camera.ToString());
    EXPECT_GT(2 * all_cameras.identified, all_cameras.total) << error.name;
    EXPECT_GT(2 * one_camera.identified, one_camera.total) << error.name;
  }
  for (auto [name, rig, correspondences] : rigs) {
    rig.cameras[1].calibration = rig.cameras[0].calibration;
    EXPECT_TRUE(IsInvalidArgumentWith(CollectCalibrationWarnings(rig),
                                      {rig.cameras[0].id, rig.cameras[1].id, "duplicate"}));
  }
}

}  // namespace
}  // namespace epipole
