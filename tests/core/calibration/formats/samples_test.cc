// Checks real calibration files against values obtained independently of these readers.
#include "tests/core/calibration/formats/samples.h"

#include <Eigen/Geometry>

#include "core/calibration/formats/rig_file.h"
#include "core/datasets/scene.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole {
namespace {

using Eigen::Vector3d;

class RealFiles : public testing::Test {
 protected:
  void SetUp() override {
    if (!HasSamples()) GTEST_SKIP() << kNoSamples;
  }

  static Rig ImportSample(const std::string& name, std::optional<double> unit = {},
                          const std::vector<RequestedCamera>& requested = {}) {
    return ValueOrThrow(ImportRig({kSamples / name, unit, 1920, 1080}, requested)).rig;
  }
  static Calibration GetFirstCalibration(const Rig& rig) { return *rig.cameras.at(0).calibration; }
  static Rig ReadFootageRig(const std::string& scene) {
    return ValueOrThrow(ReadRigFile(kShared / "footage" / scene / "cameras.json"));
  }
};

TEST_F(RealFiles, MatchTheFootageRigs) {
  for (const auto& [rig, scene] :
       {std::pair(ImportSample("anipose-toml/anipose-calibration.toml", 1e-3), "mouse"),
        {ImportSample("anipose-toml/pose2sim-Calib_qualisys.toml", 1), "balance"},
        {ImportSample("caliscope"), "board"},
        {ImportSample("../crowd/wildtrack"), "wildtrack-detections"},
        {ImportSample("../crowd/multiviewx_demo/calibrations"), "multiviewx"},
        {ImportSample("opencv/wildtrack-extr_CVLab1.xml", 0.01), "wildtrack-detections"}}) {
    const Rig expected_rig = ReadFootageRig(scene);
    for (size_t i = 0; i < rig.cameras.size(); ++i) {
      const Calibration &read = *rig.cameras[i].calibration,
                        &expected = *expected_rig.cameras.at(i).calibration;
      EXPECT_TRUE(read.rotation.isApprox(expected.rotation, 1e-4)) << scene << i;
      EXPECT_LT((read.Position() - expected.Position()).norm(), 1e-3) << scene << i;
      EXPECT_NEAR(read.intrinsics(1, 1), expected.intrinsics(1, 1), 0.01) << scene << i;
    }
  }
}

TEST_F(RealFiles, RecordingSizeOverridesPaddedSize) {
  const std::string input[] = {kShared / "footage/balance"};
  const Scene scene = ValueOrThrow(FindScene(
      input, CalibrationSource{kSamples / "anipose-toml/pose2sim-Calib_qualisys.toml", 1}));
  EXPECT_EQ(scene.rig.cameras[0].width, 1080);
  EXPECT_EQ(scene.rig.cameras[2].width, 1088);
  EXPECT_THAT(scene.messages, testing::Contains(testing::HasSubstr("padding")));
}

TEST_F(RealFiles, PanopticCamerasAreUprightAboveGroundPlane) {
  // It is 5.49 m across and 4.15 m high.
  for (const Camera& camera : ImportSample("panoptic", {}, ListPanopticCameras()).cameras) {
    const Vector3d position = camera.calibration->Position();
    EXPECT_EQ(camera.width, 1920);
    EXPECT_THAT(position.z(), testing::AllOf(testing::Gt(0.2), testing::Lt(4.15)));
    EXPECT_LT(position.head<2>().norm(), 3);
    EXPECT_LT(camera.calibration->rotation(1, 2), 0) << "the camera must be upright";
  }
}

TEST_F(RealFiles, EasyMocapImportsOnlyCamerasWithPoses) {
  const Rig rig = ImportSample("easymocap/intri.yml");
  EXPECT_EQ(rig, ImportSample("easymocap"));
  ASSERT_EQ(rig.cameras.size(), 11);
  EXPECT_EQ(rig.cameras[0].id, "11");
  // The expected row is from the file's Rot_11.
  EXPECT_TRUE(GetFirstCalibration(rig).rotation.row(1).isApprox(
      Eigen::RowVector3d(-0.367472, -0.085281, -0.926116), 1e-5));
}

TEST_F(RealFiles, KalibrChainMatchesImuPoses) {
  const Rig rig = ImportSample("kalibr/camchain-imucam-euroc.yaml");
  EXPECT_LT((rig.cameras.at(1).calibration->translation - Vector3d(-0.044902, -0.020570, -0.008638))
                .norm(),
            1e-5);
  EXPECT_EQ(ImportSample("kalibr/kalibr-camchain-imucam.yaml").cameras.at(0).width, 1280);
}

TEST_F(RealFiles, ColmapCamerasSatisfyEpipolarConstraint) {
  const Rig rig =
      ImportSample("colmap", 1, {{"14268549464_8c6bd2338d_o"}, {"14522296402_8ba47a6b27_o"}});
  EXPECT_EQ(GetFirstCalibration(rig).intrinsics(0, 2), 399.5);
  // An image's second line has x, y and a point's id for each feature.
  std::istringstream lines(ReadFile(kSamples / "colmap/images.txt"));
  std::map<int, std::vector<Vector3d>> rays;
  size_t image = 0;
  for (std::string line; image < 2 && std::getline(lines, line);) {
    if (!line.ends_with(".jpg") || !std::getline(lines, line)) continue;
    std::istringstream features(line);
    std::map<int, Vector3d> image_rays;
    int id = 0;
    for (double x = 0, y = 0; features >> x >> y >> id;) {
      if (id >= 0)
        image_rays[id] = rig.cameras[image].calibration->BackProject({x - 0.5, y - 0.5}).value();
    }
    for (const auto& [point, ray] : image_rays) rays[point].push_back(ray);
    ++image;
  }
  const Vector3d baseline =
      (rig.cameras[1].calibration->Position() - GetFirstCalibration(rig).Position()).normalized();
  std::vector<double> residuals_px;
  for (const auto& [point, point_rays] : rays) {
    if (point_rays.size() == 2)
      residuals_px.push_back(
          2395 * std::abs(baseline.cross(point_rays[0]).normalized().dot(point_rays[1])));
  }
  ASSERT_GT(residuals_px.size(), 10);
  std::ranges::sort(residuals_px);
  EXPECT_LT(residuals_px[residuals_px.size() / 2], 2);
}

TEST_F(RealFiles, NvidiaMatricesMatchDocumentedPoses) {
  const Calibration gym = GetFirstCalibration(ImportSample("nvidia/mv3dt-cam_00_NL.yml", 1));
  EXPECT_LT((gym.Position() - Vector3d(-9.412, 0.048, 3.807)).norm(), 2e-3);
  EXPECT_NEAR(gym.intrinsics(0, 0), 680, 1);

  const Rig warehouse = ImportSample("nvidia/calibration-excerpt.json");
  EXPECT_LT(
      (GetFirstCalibration(warehouse).Position().head<2>() - Eigen::Vector2d(-25.67524, -15.13057))
          .norm(),
      1e-3);

  // This file has a centred pixel origin and a left-handed world frame with a visible origin.
  const Calibration shop = GetFirstCalibration(ImportSample("nvidia/camInfo.yml", 0.01));
  const Eigen::Vector2d origin(960 + 89466.6058 / 1181.9608, 540 + 214284.361 / 1181.9608);
  EXPECT_LT((shop.Project(Vector3d::Zero()).value() - origin).norm(), 0.01);
  EXPECT_GT(shop.Position().z(), 2);
}

TEST_F(RealFiles, ReadsAlternativeOpenCvKeys) {
  const Calibration camera =
      GetFirstCalibration(ImportSample("opencv/utrecht-cam1-config.xml", 1e-3));
  EXPECT_DOUBLE_EQ(camera.translation.z(), 4.7458328607080866);
  EXPECT_DOUBLE_EQ(camera.lens.coefficients()[4], -6.1303213492217797e-02);
}

TEST_F(RealFiles, IntrinsicsOnlyFilesReportMissingPoses) {
  for (const char* name : {"opencv/intrinsics.yml", "kalibr/camchain.yaml",
                           "ros/test_calibration.yaml", "ros/calib5.ini"}) {
    EXPECT_TRUE(IsInvalidArgumentWith(ImportRig({kSamples / name}), {name, "poses are missing"}));
  }
}

TEST_F(RealFiles, RejectsUnsupportedFormats) {
  for (const char* name : {"qualisys/Calib.qca.txt", "tsai", "voxelpose/calibration_shelf.json"}) {
    EXPECT_TRUE(
        IsInvalidArgumentWith(ImportRig({kSamples / name, 1, 640, 480}), {name, "known format"}));
  }
}

}  // namespace
}  // namespace epipole
