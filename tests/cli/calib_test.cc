// Calibration checks in the command-line program and in server sessions.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/calibration/formats/rig_file.h"
#include "core/media/image/codec.h"
#include "server/conversion/rig.h"
#include "tests/support/calibration_errors.h"
#include "tests/support/calibration_writers.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Calib : public testing::Test {
 protected:
  Calib() {
    WriteScene(scene_, 3);
    rig_ = ValueOrThrow(ReadRigFile(scene_ / "cameras.json"));
  }

  ProcessResult RunCheck(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"calib", "check", "--output", output_ / "sheet.png"});
    return RunEpipole(arguments);
  }

  TempDirectory scene_, files_, output_;
  Rig rig_;
};

TEST_F(Calib, ConvertRequiresAndAppliesUnits) {
  const std::string file = WriteInFormat(FindFormatWriter("Anipose"), rig_, files_);
  const ProcessResult without_units =
      RunEpipole({"calib", "convert", file, "--output", output_ / "cameras.json"});
  EXPECT_EQ(without_units.status, 2);
  EXPECT_THAT(without_units.err, HasSubstr("--units"));
  EXPECT_FALSE(std::filesystem::exists(output_ / "cameras.json"));
  EXPECT_EQ(RunEpipole({"calib", "convert", file, "--units", "furlong"}).status, 2);

  const ProcessResult result = RunEpipole({"calib", "convert", file, "--units", "mm", "--cameras",
                                           "side=cam2", "--output", output_ / "cameras.json"});
  ASSERT_EQ(result.status, 0) << result.err;
  const Rig read = ValueOrThrow(ReadRigFile(output_ / "cameras.json"));
  ASSERT_EQ(read.cameras.size(), 1);
  EXPECT_EQ(read.cameras[0].id, "side");
  EXPECT_TRUE(
      read.cameras[0].calibration->translation.isApprox(rig_.cameras[1].calibration->translation));
}

TEST_F(Calib, ConvertUsesSceneNamesAndSizesAndKeepsInput) {
  const ProcessResult result =
      RunEpipole({"calib", "convert", scene_.path(), "--calibration",
                  WriteInFormat(FindFormatWriter("EasyMocap"), rig_, files_)});
  ASSERT_EQ(result.status, 0) << result.err;
  const Camera camera =
      ValueOrThrow(ReadRigFile(output_.Write("cameras.json", result.out))).cameras.at(1);
  EXPECT_EQ(camera.id, "cam2");
  EXPECT_EQ(camera.width, 320);
  EXPECT_EQ(RunEpipole({"calib", "convert", scene_.path(), "--units", "mm", "--output",
                        scene_ / "cameras.json"})
                .status,
            2);
  EXPECT_EQ(ValueOrThrow(ReadRigFile(scene_ / "cameras.json")), rig_);
}

TEST_F(Calib, CheckOfSelectedCamerasKeepsRecordings) {
  files_.Write("cameras.json", ReadFile(scene_ / "cameras.json"));
  const std::filesystem::path frame = files_.Write("cam1/2.png", "frame");
  const ProcessResult result =
      RunEpipole({"calib", "check", files_.path(), "--cameras", "cam1,cam2", "--output", frame});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("one of the recordings"));
  EXPECT_EQ(ReadFile(frame), "frame");
}

TEST_F(Calib, CheckDrawsGroundPlaneGrid) {
  const ProcessResult result = RunCheck({scene_.path()});
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, AllOf(HasSubstr("320x180"), HasSubstr("No fault")));
  const cv::Mat plot =
      ValueOrThrow(DecodeImage(ImageFormat::kPng, ReadFile(output_ / "sheet.png")));
  // The first tile is twice the frame's size, and the x axis is red, from the origin on.
  constexpr int kGap = 6;
  const int left = plot.cols - 640 - kGap;
  const Eigen::Vector2d pixel =
      2 * rig_.cameras[0].calibration->Project({0.5, 0, 0}).value().array() + 0.5;
  const auto& colour = plot.at<cv::Vec3b>(kGap + cvRound(pixel.y()), left + cvRound(pixel.x()));
  EXPECT_GT(colour[2], colour[0] + 100);
}

TEST_F(Calib, CheckExitsWithStatus2OnError) {
  Rig rig = synth::MakeRingRig(4, 320, 180);
  const ProcessResult inverted = RunCheck(
      {files_.Write("rig.json", FormatRigFile(InjectError(GetCalibrationErrors()[0], 2, rig)))});
  EXPECT_EQ(inverted.status, 2);
  EXPECT_THAT(inverted.err, AllOf(HasSubstr("rig.json: camera 'cam3'"), HasSubstr("inverted")));
  EXPECT_TRUE(std::filesystem::exists(output_ / "sheet.png"));

  synth::ResizeCamera(640, 360, rig_.cameras[1]);
  WriteRig(scene_, rig_);
  const ProcessResult resized = RunCheck({scene_.path()});
  EXPECT_EQ(resized.status, 2);
  EXPECT_THAT(resized.out, HasSubstr("fault: camera 'cam2': the frame is 320x180"));
}

TEST_F(Calib, TrackAndEvalAcceptThirdPartyFormats) {
  std::filesystem::remove(scene_ / "cameras.json");
  const std::string layout = WriteInFormat(FindFormatWriter("WildtrackLayout"), rig_, files_);
  const ProcessResult result =
      RunEpipole({"track", scene_.path(), "--calibration", layout, "--units", "cm", "--threads",
                  "1", "--output", output_ / "r.csv"});
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, testing::Not(HasSubstr("warning")));

  std::string labels = "frame,target,x,y,z\n";
  int frame = 0;
  for (const TargetLabel& ground_truth : WriteScene(TempDirectory(), 3)) {
    absl::StrAppend(&labels, frame++, ",ball,", ground_truth.position.x(), ",",
                    ground_truth.position.y(), ",", ground_truth.position.z(), "\n");
  }
  scene_.Write("labels3d.csv", labels);
  const ProcessResult scored = RunEpipole({"eval", scene_.path(), output_ / "r.csv", "--json",
                                           "--calibration", layout, "--units", "cm"});
  ASSERT_EQ(scored.status, 0) << scored.err;
  EXPECT_LT(nlohmann::json::parse(scored.out).at("bev_cm").get<double>(), 5) << scored.out;
}

TEST_F(Calib, CheckAndBoxAcceptBothKindsOfCameraName) {
  const std::string file = WriteInFormat(FindFormatWriter("Caliscope"), rig_, files_);
  std::vector<std::string> arguments = {"--calibration", file};
  for (const Camera& camera : rig_.cameras)
    arguments.push_back(absl::StrCat("port_", camera.id.substr(3), "=", scene_ / camera.id));
  const ProcessResult checked = RunCheck(arguments);
  ASSERT_EQ(checked.status, 0) << checked.err;
  EXPECT_THAT(checked.out, HasSubstr("port_2"));

  arguments[1] = WriteInFormat(FindFormatWriter("Anipose"), rig_, files_);
  arguments.insert(arguments.begin(), "track");
  arguments.append_range(
      std::array{"--units", "mm", "--threads", "1", "--box", "cam2=100,60,40,40"});
  const ProcessResult tracked = RunEpipole(arguments);
  ASSERT_EQ(tracked.status, 0) << tracked.err;
  EXPECT_THAT(tracked.out, HasSubstr("port_2"));
}

TEST_F(Calib, OffsetAddsToCalibrationOffsetAndUpAppliesToScene) {
  const ProcessResult expected = RunEpipole({"track", scene_.path(), "--threads", "1"});
  ASSERT_EQ(expected.status, 0) << expected.err;
  rig_.cameras[1].time_offset_s = 0.5;
  for (Camera& camera : rig_.cameras) camera.calibration->rotation.rightCols<2>() *= -1;
  scene_.Write("cameras.json", FormatRigFile(rig_));
  const ProcessResult result =
      RunEpipole({"track", scene_.path(), "--threads", "1", "--offset", "cam2=-0.5", "--up", "-z"});
  EXPECT_EQ(result.out, expected.out) << result.err;
}

TEST_F(Calib, ConvertKeepsInitialBoxes) {
  const std::string boxes = ReadFile(scene_ / "init.json");
  EXPECT_EQ(
      RunEpipole({"calib", "convert", scene_.path(), "--output", scene_ / "init.json"}).status, 2);
  EXPECT_EQ(ReadFile(scene_ / "init.json"), boxes);
}

TEST_F(Calib, TrackRejectsWrongUnitAndDuplicateCamera) {
  const std::string file = WriteInFormat(FindFormatWriter("Anipose"), rig_, files_);
  const ProcessResult wrong_unit =
      RunEpipole({"track", scene_.path(), "--calibration", file, "--units", "m"});
  EXPECT_EQ(wrong_unit.status, 2);
  EXPECT_THAT(wrong_unit.err, testing::ContainsRegex("every camera.*unit is wrong"));

  rig_.cameras[1].calibration = rig_.cameras[0].calibration;
  WriteRig(scene_, rig_);
  const ProcessResult rejected = RunEpipole({"track", scene_.path()});
  EXPECT_EQ(rejected.status, 2);
  EXPECT_THAT(rejected.err, HasSubstr("cameras.json: cameras 'cam1', 'cam2'"));
}

TEST(ConfigFiles, NormalisesWhitespaceAndRejectsEmptyValues) {
  const TempDirectory directory;
  const auto get_error = [&](const std::string& text) {
    return RunEpipole({"serve", "--config", directory.Write("serve.toml", text)}).err;
  };
  EXPECT_THAT(get_error("admin = \"\"\rgrace-s =\xc2\xa0 2\rlisen = 1\r"),
              HasSubstr("no flag --lisen"));
  EXPECT_THAT(get_error("tenants =\nlisen = 1\n"), HasSubstr("tenants has no value"));
}

TEST(SessionCalibration, IsValidatedOnOpenAndOnChange) {
  const TestServer server;
  client::Client client = server.client();
  const SyntheticStream stream(3);
  const Rig valid_rig = ValueOrThrow(conversion::FromProto(stream.MakeOpenRequest().rig()));
  Rig duplicate_rig = valid_rig, scaled_rig = valid_rig;
  duplicate_rig.cameras[2].calibration = duplicate_rig.cameras[0].calibration;
  scaled_rig.cameras[1].calibration->intrinsics.topRows<2>() *= 2;

  v1::OpenSession open = stream.MakeOpenRequest();
  *open.mutable_rig() = conversion::ToProto(duplicate_rig);
  EXPECT_TRUE(IsInvalidArgumentWith(client.Open(open), {"'cam1', 'cam3'", "duplicate"}));
  Rig millimetre_rig = valid_rig;
  for (Camera& camera : millimetre_rig.cameras) camera.calibration->translation *= 1000;
  *open.mutable_rig() = conversion::ToProto(millimetre_rig);
  EXPECT_TRUE(IsInvalidArgumentWith(client.Open(open), {"unit is wrong"}));
  *open.mutable_rig() = conversion::ToProto(scaled_rig);
  const auto session = ValueOrThrow(client.Open(open));
  const auto is_warning = AllOf(HasSubstr("'cam2'"), HasSubstr("another size"));
  EXPECT_THAT(session->info().warning(), is_warning);
  EXPECT_THAT(ValueOrThrow(session->Track(stream.MakeFrameSet(0))).warnings(),
              testing::Contains(is_warning));

  const auto change_rig = [&](int number, const Rig& rig) {
    v1::FrameSet frames = stream.MakeFrameSet(number);
    *frames.mutable_rig() = conversion::ToProto(rig);
    return session->Track(frames);
  };
  EXPECT_TRUE(IsInvalidArgumentWith(change_rig(1, duplicate_rig), {"duplicate"}));
  EXPECT_TRUE(IsInvalidArgumentWith(change_rig(1, millimetre_rig), {"unit is wrong"}));
  EXPECT_THAT(ValueOrThrow(change_rig(1, valid_rig)).warnings(), testing::IsEmpty());
  EXPECT_THAT(ValueOrThrow(change_rig(2, scaled_rig)).warnings(), ElementsAre(is_warning));
}

}  // namespace
}  // namespace epipole
