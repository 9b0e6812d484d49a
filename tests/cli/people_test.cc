#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/eval/clear_mot.h"
#include "core/media/image/codec.h"
#include "core/synth/crowd_simulator.h"
#include "core/synth/world.h"
#include "tests/support/cluster.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

using testing::HasSubstr;

class TrackPeople : public testing::Test {
 protected:
  void WriteCrowd(int frames, bool write_images, int cameras = 3) {
    Rig rig = synth::MakePerimeterRig(cameras, 5, 2.8);
    rig.fps = 5;
    for (Camera& camera : rig.cameras) synth::ResizeCamera(640, 360, camera);
    WriteRig(scene_, rig);
    synth::CrowdSimulator simulator({.people = 3, .side_m = 5});
    std::map<std::string, std::string> rows;
    for (int frame = 0; frame < frames; ++frame) {
      simulator.Advance(1 / rig.fps);
      ground_truth_.push_back(simulator.GetGroundTruth());
      for (const Camera& camera : rig.cameras) {
        if (write_images) {
          scene_.Write(absl::StrCat(camera.id, "/", frame, ".jpg"),
                       EncodeJpeg(simulator.DrawImage(camera), 95));
          continue;
        }
        for (const auto& [box, score, descriptor] : simulator.Detect(camera)) {
          absl::StrAppend(&rows[camera.id], frame + 1, ",-1,", box.top_left.x(), ",",
                          box.top_left.y(), ",");
          absl::StrAppend(&rows[camera.id], box.size.x(), ",", box.size.y(), ",", score,
                          ",-1,-1,-1\n");
        }
      }
    }
    for (const auto& [camera, text] : rows) scene_.Write(camera + ".txt", text);
  }

  ProcessResult RunTrack(std::vector<std::string> flags = {}) const {
    flags.insert(flags.begin(), {"track", scene_.path(), "--people"});
    return RunEpipole(flags);
  }

  double ComputeIdf1(const std::string& csv) const {
    std::vector<GroundPoints> predicted(ground_truth_.size());
    for (const std::string_view line : absl::StrSplit(csv, '\n', absl::SkipEmpty())) {
      const std::vector<std::string> fields = absl::StrSplit(line, ',');
      if (fields[2] != "cam1") continue;
      predicted.at(std::stoi(fields[0]))
          .push_back({fields[1], {std::stod(fields[9]), std::stod(fields[10])}});
    }
    ClearMotAccumulator accuracy(0.3);
    for (size_t frame = 0; frame < ground_truth_.size(); ++frame)
      accuracy.Add(ground_truth_[frame], predicted[frame]);
    return accuracy.ComputeIdf1();
  }

  TempDirectory scene_;
  TempDirectory output_;
  std::vector<GroundPoints> ground_truth_;
};

TEST_F(TrackPeople, TracksImagesAndRendersVideo) {
  WriteCrowd(6, /*write_images=*/true);
  const ProcessResult result =
      RunTrack({"--output", output_ / "r.csv", "--render", output_ / "r.mp4"});
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_GT(ComputeIdf1(ReadFile(output_ / "r.csv")), 0.85);
  EXPECT_GT(ReadFile(output_ / "r.mp4").size(), 5000);
}

TEST_F(TrackPeople, TracksDetectionsIdenticallyInProcessAndRemotely) {
  WriteCrowd(40, /*write_images=*/false);
  scene_.Write("README.txt", "Other files are ignored.");
  const ProcessResult in_process = RunTrack();
  ASSERT_EQ(in_process.status, 0) << in_process.err;
  EXPECT_GT(ComputeIdf1(in_process.out), 0.95);
  const ReplicaProcess server;
  EXPECT_TRUE(RunTrack({"--server", server.address()}).out == in_process.out);
  EXPECT_THAT(ComputeIdf1(RunTrack({"--area", "-9,-9,0,9"}).out),
              testing::AllOf(testing::Gt(0.3), testing::Lt(0.9)));
  EXPECT_EQ(RunTrack({"--render", output_ / "r.mp4"}).status, 0);
}

TEST_F(TrackPeople, ExplainsWhyNobodyWasTracked) {
  WriteCrowd(20, /*write_images=*/false);
  EXPECT_THAT(RunTrack().err, testing::Not(HasSubstr("nobody")));
  const ProcessResult elsewhere = RunTrack({"--area", "50,50,60,60"});
  EXPECT_EQ(elsewhere.status, 0);
  EXPECT_THAT(elsewhere.err, testing::ContainsRegex("nobody was tracked.*outside the area 50,50"));

  const auto track_one_box = [&](int frame_count, const char* box_and_score) {
    std::string rows;
    for (int frame = 1; frame <= frame_count; ++frame)
      absl::StrAppend(&rows, frame, ",-1,", box_and_score, "\n");
    for (const char* name : {"cam2.txt", "cam3.txt"}) scene_.Write(name, "");
    scene_.Write("cam1.txt", rows);
    return RunTrack().err;
  };
  EXPECT_THAT(track_one_box(8, "300,130,30,90,0.05"), HasSubstr("scores that are too low"));
  EXPECT_THAT(track_one_box(1, "300,130,30,90,0.6"), HasSubstr("too few frames"));
  // A horizontal camera, whose horizon is at y = 180.
  scene_.Write("cameras.json", R"({"fps": 5, "cameras": [{"id": "cam1", "width": 640, "height": 360,
      "K": [400, 0, 320, 0, 400, 180, 0, 0, 1],
      "R": [1, 0, 0, 0, 0, -1, 0, 1, 0], "t": [0, 2, 0]}]})");
  EXPECT_THAT(track_one_box(8, "300,1,4,10,0.9"), HasSubstr("above the horizon"));
}

TEST_F(TrackPeople, TracksCamerasWithDifferentStrides) {
  WriteCrowd(60, /*write_images=*/false);
  for (const int stride : {2, 3}) {
    const std::string name = absl::StrCat("cam", stride, ".txt");
    std::string rows;
    for (const std::string_view row :
         absl::StrSplit(ReadFile(scene_ / name), '\n', absl::SkipEmpty())) {
      if (std::stoi(std::string(row)) % stride == 0) absl::StrAppend(&rows, row, "\n");
    }
    scene_.Write(name, rows);
  }
  const ProcessResult result = RunTrack();
  EXPECT_THAT(result.err, testing::Not(HasSubstr("warning")));
  EXPECT_GT(ComputeIdf1(result.out), 0.9);
}

TEST_F(TrackPeople, UntrainedMvTrackTransDetectsNothing) {
  WriteCrowd(2, /*write_images=*/true, 2);
  const std::string weights = output_ / "start.safetensors";
  ASSERT_EQ(RunEpipole({"models", "init", "mvtracktrans", "--output", weights}).status, 0);
  const ProcessResult result =
      RunTrack({"--model", weights, "--area", "-3,-3,3,3", "--output", output_ / "r.jsonl"});
  ASSERT_EQ(result.status, 0) << result.err;
  const std::vector<std::string> lines = absl::StrSplit(ReadFile(output_ / "r.jsonl"), '\n');
  EXPECT_EQ(nlohmann::json::parse(lines.at(1))["targets"].size(), 0);
  EXPECT_THAT(RunTrack({"--model", weights, "--area", "0,0,90,90"}).err, HasSubstr("smaller area"));
}

TEST_F(TrackPeople, RejectsInvalidInputWithOneLineError) {
  WriteCrowd(3, /*write_images=*/false);
  const auto expect_rejected = [](const ProcessResult& result, const char* text) {
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, HasSubstr(text));
    EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result.err;
  };
  expect_rejected(RunTrack({"--area", "3,0,1,5"}), "--area: the area is 3,0,1,5");
  expect_rejected(RunTrack({"--confirmation", "1"}), "confirmation_probability is 1");
  expect_rejected(RunTrack({"--box", "1,1,9,9"}), "excludes");
  expect_rejected(RunEpipole({"track", scene_.path()}), "add --people");
  const std::string detections_path = scene_.Write("own.csv", ReadFile(scene_ / "cam1.txt"));
  expect_rejected(RunEpipole({"track", "cam1=" + detections_path, "--people"}),
                  "requires a calibration");
  expect_rejected(RunEpipole({"track", "cam1=" + detections_path, "--people", "--calibration",
                              scene_ / "cameras.json", "--output", detections_path}),
                  "is one of the recordings");
  scene_.Write("cam2.txt", "1,-1,5,5,9\n");
  expect_rejected(RunTrack(), "cam2.txt: line 1");
  scene_.Write("cameras.json",
               absl::StrReplaceAll(ReadFile(scene_ / "cameras.json"), {{"true", "false"}}));
  expect_rejected(RunTrack(), "cameras.json: the rig says that it has no floor");
}

}  // namespace
}  // namespace epipole
