#include <filesystem>

#include "absl/strings/str_replace.h"
#include "core/calibration/formats/import.h"
#include "core/calibration/formats/rig_file.h"
#include "core/synth/random_environment.h"
#include "tests/support/calibration_writers.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

Rig GenerateRig(const FormatWriter& writer, int seed) {
  Random random(seed);
  Rig rig = synth::GenerateRig({writer.is_pair ? 2 : 2 + 5 * seed % 11, 640, 360, 0, 2, 1}, random);
  for (Camera& camera : rig.cameras) {
    Lens& lens = camera.calibration->lens;
    if (!writer.has_distortion || (lens.model() == LensModel::kFisheye && !writer.has_fisheyes))
      lens = {};
    camera.calibration->intrinsics(1, 1) *= 1.02;
  }
  return rig;
}

CalibrationSource MakeSource(const FormatWriter& writer, const std::string& path) {
  CalibrationSource source{path};
  if (!writer.specifies_unit) source.metres_per_unit = writer.metres_per_unit;
  if (!writer.specifies_size) std::tie(source.width, source.height) = std::pair(640, 360);
  return source;
}

class EachFormat : public testing::TestWithParam<FormatWriter> {};

TEST_P(EachFormat, RoundTripsRig) {
  for (int seed = 0; seed < 8; ++seed) {
    const TempDirectory directory;
    const Rig rig = GenerateRig(GetParam(), seed);
    const Rig read =
        ValueOrThrow(ImportRig(MakeSource(GetParam(), WriteInFormat(GetParam(), rig, directory))))
            .rig;
    ASSERT_EQ(read.cameras.size(), rig.cameras.size());
    const Calibration &first = *rig.cameras[0].calibration,
                      &first_read = *read.cameras[0].calibration;
    for (size_t i = 0; i < rig.cameras.size(); ++i) {
      EXPECT_EQ(read.cameras[i].Bounds(), rig.cameras[i].Bounds());
      for (const Eigen::Vector3d& point :
           {Eigen::Vector3d(1, -0.5, 0), Eigen::Vector3d(-0.7, 1, 1.5)}) {
        const Eigen::Vector3d point_in_imported_world =
            GetParam().preserves_world_frame
                ? point
                : Eigen::Vector3d(
                      first_read.rotation.transpose() *
                      (first.rotation * point + first.translation - first_read.translation));
        EXPECT_LT((read.cameras[i].calibration->Project(point_in_imported_world).value() -
                   rig.cameras[i].calibration->Project(point).value())
                      .norm(),
                  1e-6)
            << "seed " << seed << ", camera " << i;
      }
    }
    EXPECT_EQ(FormatRigFile(ValueOrThrow(
                  ReadRigFile(directory.Write("converted.json", FormatRigFile(read))))),
              FormatRigFile(read));
  }
}

TEST_P(EachFormat, RequiresUnspecifiedUnitAndImageSize) {
  const TempDirectory directory;
  const std::string path = WriteInFormat(GetParam(), GenerateRig(GetParam(), 1), directory);
  const auto without_overrides = ImportRig({path});
  if (!GetParam().specifies_unit) {
    EXPECT_TRUE(IsInvalidArgumentWith(without_overrides, {path, "--units"}));
  }
  const auto with_unit = ImportRig({path, GetParam().metres_per_unit});
  EXPECT_TRUE(GetParam().specifies_size ? testing::AssertionResult(with_unit.ok())
                                        : IsInvalidArgumentWith(with_unit, {"--image-size"}));
}

TEST_P(EachFormat, AcceptsCrlfAndByteOrderMark) {
  const TempDirectory directory;
  const auto source =
      MakeSource(GetParam(), WriteInFormat(GetParam(), GenerateRig(GetParam(), 2), directory));
  const Rig original = ValueOrThrow(ImportRig(source)).rig;
  for (const auto& entry : fs::recursive_directory_iterator(directory.path())) {
    if (!entry.is_regular_file()) continue;
    directory.Write(
        entry.path(),
        "\xef\xbb\xbf" + absl::StrReplaceAll(ReadFile(entry), {{"\r", ""}, {"\n", "\r\n"}}));
  }
  EXPECT_EQ(ValueOrThrow(ImportRig(source)).rig, original);
}

TEST_P(EachFormat, CorruptFileYieldsValidRigOrInvalidArgument) {
  const TempDirectory directory;
  const auto source =
      MakeSource(GetParam(), WriteInFormat(GetParam(), GenerateRig(GetParam(), 0), directory));
  Random random(3);
  int rejected_count = 0;
  for (const auto& entry : fs::recursive_directory_iterator(directory.path())) {
    if (!entry.is_regular_file()) continue;
    const std::string original = ReadFile(entry);
    for (int attempt = 0; attempt < 100; ++attempt) {
      const std::string characters = "[]{}<>:=,.\"'-*&!\n 0e\xff";
      directory.Write(entry.path(),
                      std::string(original).replace(
                          random.SampleIndex(std::ssize(original)), random.SampleIndex(attempt + 1),
                          random.SampleIndex(4), random.SampleElement(characters)));
      const auto read = ImportRig(source);
      ASSERT_TRUE(read.ok() ? Validate(read->rig).ok() : absl::IsInvalidArgument(read.status()))
          << read.status();
      rejected_count += read.ok() ? 0 : 1;
    }
    directory.Write(entry.path(), original);
  }
  EXPECT_GT(rejected_count, 30);
}

INSTANTIATE_TEST_SUITE_P(Calibration, EachFormat, testing::ValuesIn(GetFormatWriters()),
                         [](const auto& test) { return test.param.name; });

absl::StatusOr<ImportedRig> ImportText(const std::string& text) {
  return ImportRig({TempDirectory().Write("file", text), 1, 640, 480});
}

std::string RepeatText(std::string_view text, int count) {
  std::string repeated;
  while (count-- > 0) repeated += text;
  return repeated;
}

TEST(CalibrationFiles, NestingAndSizeAreBounded) {
  constexpr int kDepth = 100'000;
  for (const std::string& text :
       {"a: " + RepeatText("[", kDepth) + RepeatText("]", kDepth), RepeatText("- ", kDepth),
        std::string("a: &a [*a]"), RepeatText("{\"a\":", kDepth),
        RepeatText("<a>", kDepth) + RepeatText("</a>", kDepth), "a = " + RepeatText("[", kDepth),
        "[" + RepeatText("a.", kDepth) + "a]"}) {
    EXPECT_TRUE(IsInvalidArgumentWith(ImportText(text), {"nest"})) << text.substr(0, 20);
  }
  std::string alias_expansion = "a0: &a0 [1, 2]\n";
  for (int i = 1; i < 25; ++i)
    absl::StrAppend(&alias_expansion, "a", i, ": &a", i, " [*a", i - 1, ", *a", i - 1, "]\n");
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText(alias_expansion), {"aliases"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText(RepeatText("a: 1\n", 1 << 20)), {"2 MiB"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText("a: [" + RepeatText("1,", 200'000) + "]"),
                                    {"200000 values"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText("[{}" + RepeatText(",0", 1'000'000) + "]"),
                                    {"1000000 values"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      ImportText("{\"sensors\": [{}" + RepeatText(",{}", 10'000) + "]}"), {"10000 cameras"}));
}

TEST(CalibrationFiles, ErrorsNameTheCause) {
  const std::string k = "K: [500, 0, 320, 0, 500, 240, 0, 0, 1]\n", d = "D: [0, 0, 0, 0]\n";
  const std::string pose = "rvec: [0, 0, 0]\ntvec: [0, 0, 1]\n";
  ValueOrThrow(ImportText(k + d + pose));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText(k + d), {"intrinsics alone", "poses are missing"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText(pose), {"\"camera_matrix\" is missing"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText(k + "lens: [0.1, 0, 0, 0]\n" + pose),
                                    {"distortion", "missing"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText(k + d + "rvec: [0, 0]\ntvec: [0, 0, 1]"),
                                    {"\"rvec\" has 2 numbers"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText(k + d + pose + pose), {"line 5", "twice"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText("shopping: [milk]"), {"known format", "Kalibr"}));
  EXPECT_TRUE(
      IsInvalidArgumentWith(ImportText("cam0: {camera_model: omni, distortion_model: radtan}"),
                            {"cam0", "omni", "pinhole-equi"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportText("1 EQUIRECTANGULAR 640 480 640 480"),
                                    {"line 1", "EQUIRECTANGULAR"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      ImportText("projectionMatrix_3x4_w2p: [1,0,0,0, 1,0,0,0, 0,0,1,0]"), {"singular"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ImportRig({"no-such.yml"}), {"no-such.yml", "No such file"}));
}

TEST(CalibrationFiles, RejectsDirectoryWithTwoRigs) {
  const TempDirectory directory;
  const Rig rig = synth::MakeRingRig(3, 640, 360);
  WriteInFormat(FindFormatWriter("Caliscope"), rig, directory);
  directory.Write("init.json", R"({"targets": []})");
  EXPECT_EQ(ValueOrThrow(ImportRig({directory.path()})).format, "Caliscope");
  WriteInFormat(FindFormatWriter("Kalibr"), rig, directory);
  EXPECT_TRUE(
      IsInvalidArgumentWith(ImportRig({directory.path()}), {"two calibrations", "camchain.yaml"}));
}

TEST(CalibrationFiles, CorrectsLeftHandedProjectionMatrix) {
  const TempDirectory directory;
  const Rig rig = GenerateRig(FindFormatWriter("CamInfo"), 1);
  Rig mirrored = rig;
  for (Camera& camera : mirrored.cameras) camera.calibration->rotation.col(1) *= -1;
  const auto read = ValueOrThrow(
      ImportRig({WriteInFormat(FindFormatWriter("CamInfo"), mirrored, directory), 0.01, 640, 360}));
  EXPECT_THAT(read.messages, ElementsAre(HasSubstr("left-handed")));
  EXPECT_TRUE(
      read.rig.cameras[1].calibration->rotation.isApprox(rig.cameras[1].calibration->rotation));
}

TEST(CalibrationFiles, MatchesRecordingsToCameras) {
  const TempDirectory directory;
  Rig rig = synth::MakeRingRig(3, 640, 360);
  const auto import = [&](const std::vector<RequestedCamera>& requested,
                          CameraSelection selection = CameraSelection::kExplicit) {
    return ImportRig({WriteInFormat(FindFormatWriter("Anipose"), rig, directory), 0.001}, requested,
                     selection);
  };
  const auto matches_camera = [&](const Camera& camera, size_t index) {
    return camera.calibration->Position().isApprox(rig.cameras[index].calibration->Position());
  };
  const ImportedRig numbered = ValueOrThrow(import({{"port_03"}, {"port_02"}}));
  EXPECT_EQ(numbered.rig.cameras[1].id, "port_03");
  EXPECT_TRUE(matches_camera(numbered.rig.cameras[1], 2));
  EXPECT_THAT(numbered.messages, ElementsAre(HasSubstr("port_03 is its 'cam3'")));
  EXPECT_TRUE(matches_camera(ValueOrThrow(import({{"trial7-CAM2"}})).rig.cameras[0], 1));
  EXPECT_TRUE(IsInvalidArgumentWith(import({{"v0"}, {"v1"}, {"v2"}}),
                                    {"no camera 'v0'", "cam1, cam2, cam3"}));
  EXPECT_TRUE(IsInvalidArgumentWith(import({{"a1"}, {"b1"}}), {"no camera 'a1'"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      import({{"cam1"}, {"cam2"}, {"side"}}, CameraSelection::kFromDirectory), {"'side'"}));
  EXPECT_EQ(
      ValueOrThrow(import({{"cam1"}, {"cam2"}, {"cam3"}, {"out"}}, CameraSelection::kFromDirectory))
          .rig.cameras.size(),
      3);

  for (int i = 0; i < 3; ++i) rig.cameras[i].id = absl::StrCat("cam", i);
  EXPECT_TRUE(
      matches_camera(ValueOrThrow(import({{"cam1"}, {"cam2"}, {"cam3"}})).rig.cameras[0], 0));
  EXPECT_TRUE(IsInvalidArgumentWith(import({{"cam2"}, {"cam3"}}), {"no camera 'cam3'"}));

  rig = synth::MakeRingRig(40, 640, 360);
  EXPECT_TRUE(IsInvalidArgumentWith(import({}), {"40 cameras", "--cameras"}));
  EXPECT_TRUE(matches_camera(ValueOrThrow(import({{"cam39"}})).rig.cameras[0], 38));
}

}  // namespace
}  // namespace epipole
