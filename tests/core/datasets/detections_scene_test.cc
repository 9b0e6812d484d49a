// Tests the conventions of detections files that only a calibration reveals.
#include "absl/strings/str_format.h"
#include "core/datasets/scene.h"
#include "core/media/sources/detections_file.h"
#include "core/synth/crowd_simulator.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole {
namespace {

class SimulatedDetections : public testing::TestWithParam<uint32_t> {
 protected:
  using BoxEdit = std::function<Box(size_t view, const Box&)>;

  absl::StatusOr<std::vector<std::unique_ptr<FrameSource>>> OpenEditedFiles(const BoxEdit& edit) {
    synth::CrowdSimulator simulator(
        {.people = 2 + 4 * static_cast<int>(GetParam()), .side_m = 8, .seed = GetParam()});
    std::vector<std::string> rows(rig_.cameras.size());
    for (int frame = 1; frame <= 40; ++frame) {
      simulator.Advance(0.2);
      for (size_t view = 0; view < rows.size(); ++view) {
        for (const Detection& detection : simulator.Detect(rig_.cameras[view])) {
          if (rows[0].empty() && view == 0) first_box_ = detection.box;
          const auto [corner, size] = edit(view, detection.box);
          absl::StrAppendFormat(&rows[view], "%d,-1,%f,%f,%f,%f,%f\n", frame, corner.x(),
                                corner.y(), size.x(), size.y(), detection.score);
        }
      }
    }
    std::vector<std::filesystem::path> files;
    files.reserve(rows.size());
    for (size_t view = 0; view < rows.size(); ++view)
      files.emplace_back(directory_.Write(rig_.cameras[view].id + ".txt", rows[view]));
    return OpenDetections(files, rig_.cameras, /*fps=*/5);
  }

  static Box KeepBox(size_t /*view*/, const Box& box) { return box; }

  Rig rig_ = synth::MakePerimeterRig(2 + static_cast<int>(GetParam()), 8, 3);
  TempDirectory directory_;
  Box first_box_;
};

TEST_P(SimulatedDetections, AcceptsCorrectFilesWithoutWarnings) {
  for (const Rig& rig : {rig_, synth::MakePerimeterRig(1, 8, 3),
                         synth::MakeCeilingRig(4, 8, 4, /*fisheyes=*/GetParam() % 2 == 0)}) {
    rig_ = rig;
    for (const auto& source : ValueOrThrow(OpenEditedFiles(KeepBox)))
      EXPECT_THAT(source->TakeWarnings(), testing::IsEmpty());
  }
}

TEST_P(SimulatedDetections, ReadsCornerBoxesWithoutHeader) {
  const auto sources = ValueOrThrow(
      OpenEditedFiles([](size_t, const Box& box) { return Box{box.top_left, box.BottomRight()}; }));
  for (const auto& source : sources)
    EXPECT_THAT(source->TakeWarnings(), testing::ElementsAre(testing::HasSubstr("corners")));
  const auto image = ValueOrThrow(sources[0]->ReadNext());
  EXPECT_GT(ComputeIoU(image->detections->at(0).box, first_box_), 0.9999);
}

TEST_P(SimulatedDetections, RejectsBoxesOfAnotherResolution) {
  for (const double scale : {1.0 / 3, 2.0 / 3, 4.0 / 3, 2.0}) {
    for (const bool all_cameras : {true, false}) {
      const auto sources = OpenEditedFiles([&](size_t view, const Box& box) {
        return all_cameras || view == 1 ? Box{scale * box.top_left, scale * box.size} : box;
      });
      EXPECT_TRUE(IsInvalidArgumentWith(
          sources, {all_cameras ? ".txt" : "cam2.txt", "resolution", "1920x1080",
                    absl::StrCat(std::lround(1920 * scale), "x", std::lround(1080 * scale))}))
          << scale << " " << all_cameras;
    }
  }
}

TEST_P(SimulatedDetections, RejectsCentresWithoutHeader) {
  EXPECT_TRUE(IsInvalidArgumentWith(
      OpenEditedFiles([](size_t, const Box& box) { return Box{box.Centre(), box.size}; }),
      {"centre", "cx,cy"}));
}

TEST_P(SimulatedDetections, DoesNotAttributeSwappedCamerasToResolution) {
  ValueOrThrow(OpenEditedFiles(KeepBox));
  std::vector<std::filesystem::path> files;
  files.reserve(rig_.cameras.size());
  for (const Camera& camera : rig_.cameras) files.emplace_back(directory_ / (camera.id + ".txt"));
  std::swap(files[0], files[1]);
  EXPECT_EQ(OpenDetections(files, rig_.cameras, /*fps=*/5).status(), absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(Seeds, SimulatedDetections, testing::Range(0U, 5U));

TEST(RealDetections, AreAcceptedAsTheyAreAndRejectedAtAnotherResolution) {
  for (const char* name : {"cmc2-detections", "wildtrack-detections"}) {
    const std::string directory = std::string(EPIPOLE_SOURCE "/../shared/footage/") + name;
    if (!std::filesystem::exists(directory)) GTEST_SKIP() << directory << " is missing";
    const Scene scene = ValueOrThrow(FindScene({&directory, 1}, std::nullopt, /*is_mot=*/true));
    for (const auto& source :
         ValueOrThrow(OpenDetections(scene.sources, scene.rig.cameras, scene.rig.fps))) {
      EXPECT_THAT(source->TakeWarnings(), testing::IsEmpty()) << name;
    }
    for (const double scale : {0.5, 0.75, 1.5}) {
      std::vector<Camera> cameras = scene.rig.cameras;
      for (Camera& camera : cameras) {
        camera.width = static_cast<int>(camera.width * scale);
        camera.height = static_cast<int>(camera.height * scale);
        camera.calibration->intrinsics.topRows<2>() *= scale;
      }
      EXPECT_TRUE(IsInvalidArgumentWith(OpenDetections(scene.sources, cameras, scene.rig.fps),
                                        {"resolution", "about 1920x"}))
          << name << " " << scale;
    }
  }
}

}  // namespace
}  // namespace epipole
