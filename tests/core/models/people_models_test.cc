#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <opencv2/core.hpp>

#include "bench/simulated_executor.h"
#include "core/model_registry/catalog.h"
#include "core/model_registry/checkpoint/weight_file.h"
#include "core/model_registry/detector_self_test.h"
#include "core/model_registry/self_test.h"
#include "core/models/detr/detr_model.h"
#include "core/models/detr/network.h"
#include "core/models/mvtracktrans/mvtracktrans_model.h"
#include "core/models/mvtracktrans/sampling_grid.h"
#include "core/models/random_weights.h"
#include "core/models/tensors.h"
#include "core/nn/layers/kernel_ops.h"
#include "core/nn/layers/person_colours.h"
#include "core/nn/weights/safetensors.h"
#include "core/synth/crowd_simulator.h"
#include "core/synth/world.h"
#include "core/tracking/mot/bev_grid.h"
#include "core/tracking/sot/search_query.h"
#include "tests/support/data.h"
#include "tests/support/expect.h"
#include "tests/support/int8.h"

namespace epipole::models {
namespace {

using enum nn::Precision;

std::shared_ptr<const nn::TensorStore> OpenDetrWeights() {
  return OpenWeightFile(ValueOrThrow(
      WeightCache::FromEnvironment().Fetch(ValueOrThrow(FindInCatalog("detr"))->weights)));
}

class PeopleModels : public testing::Test {
 protected:
  PeopleModels() {
    for (Camera& camera : rig_.cameras) {
      synth::ResizeCamera(480, 270, camera);
      frames_.push_back({synth::CrowdSimulator({.people = 3, .side_m = 5}).DrawImage(camera)});
    }
  }

  BevRequest MakeBevRequest(std::initializer_list<int> cameras) const {
    std::vector<CameraInput> views;
    for (const int camera : cameras) views.push_back({&rig_.cameras[camera], &frames_[camera]});
    const GroundTrack person{.query = TrackQuery{{7, 9}, FeatureVector(64, 0.5F)}};
    return BevGrid({{-2, -1}, {2, 1.4}}, 0.1).MakeRequest(views, {&person, 1});
  }

  std::shared_ptr<nn::Device> cpu_ = std::make_shared<nn::Device>(false, 2);
  std::shared_ptr<bench::SimulatedExecutor> executor_ =
      std::make_shared<bench::SimulatedExecutor>(bench::SimulatedExecutor::Options{});
  std::shared_ptr<nn::Device> simulated_device_ = std::make_shared<nn::Device>(executor_, 2);
  Rig rig_ = synth::MakePerimeterRig(3, 5, 3);
  std::vector<Frame> frames_;
};

TEST_F(PeopleModels, DetrMatchesReferenceOutputs) {
  const auto goldens = nn::OpenSafetensors(kTestData / "detr.safetensors");
  const at::Tensor crop =
      nn::OpenSafetensors(kGoldens / "crops.safetensors")->Read("search", {3, 364, 364, 3});
  const at::Tensor image = nn::CropAndNormalise(
      {}, crop.narrow(0, 0, 1).narrow(1, 0, 250).to(at::kByte).contiguous(), {});
  for (const nn::ExecutionOptions placement :
       {nn::ExecutionOptions{}, {.use_reference_ops = true}, {nn::GetFastestCpuPrecision()}}) {
    nn::RunInInferenceMode([&] {
      const auto [logits, boxes] =
          detr::Network(nn::Weights(OpenDetrWeights(), placement))(image, *cpu_);
      const at::Tensor logit_errors = logits.sub(goldens->Read("logits", {1, 100, 92})).abs();
      const at::Tensor box_errors = boxes.sub(goldens->Read("boxes", {1, 100, 4})).abs();
      const bool exact = placement.precision == kFloat32;
      EXPECT_LT((exact ? logit_errors.max() : logit_errors.mean()).item<double>(),
                exact ? 2e-3 : GetInt8Tolerance(0.2));
      EXPECT_LT((exact ? box_errors.max() : box_errors.mean()).item<double>(),
                exact ? 1e-4 : GetInt8Tolerance(0.025));
    });
  }
}

TEST_F(PeopleModels, TileResultIsIndependentOfBatch) {
  const auto detector = LoadDetr(OpenDetrWeights(), nn::GetFastestCpuPrecision(), cpu_);
  const Box bounds = rig_.cameras[0].Bounds();
  const std::vector<Tile> tiles = {
      {MakeCrop(frames_[0], bounds, bounds), 480, 270},
      {MakeCrop(frames_[1], bounds, Box::FromXywh(9, 9, 99, 3)), 33, 1, 1}};
  const TileDetections single = detector->Detect({&tiles[0], 1})[0];
  const TileDetections batched = detector->Detect(tiles)[0];
  ASSERT_EQ(single.boxes.size(), 100);
  for (size_t i = 0; i < 100; ++i) {
    EXPECT_EQ(single.boxes[i].box, batched.boxes[i].box);
    EXPECT_EQ(single.boxes[i].score, batched.boxes[i].score);
    EXPECT_EQ(single.boxes[i].colour_descriptor, batched.boxes[i].colour_descriptor);
  }
}

TEST_F(PeopleModels, DetrBatchesTilesOnDeviceAndDownloadsOnlyBoxes) {
  std::vector<Tile> tiles;
  for (int i = 0; i < 11; ++i) {
    const Box region = Box::FromXywh(20 * i, 70, 200, 100);
    tiles.push_back({MakeCrop(frames_[i % 3], rig_.cameras[0].Bounds(), region), 64, 32, 1});
  }
  const auto expected = LoadDetr(OpenDetrWeights(), kFloat32, cpu_)->Detect(tiles);
  const auto actual = LoadDetr(OpenDetrWeights(), kFloat32, simulated_device_)->Detect(tiles);
  for (size_t i = 0; i < tiles.size(); ++i) {
    const auto& [box, score, colour_descriptor] = expected[i].boxes.at(7);
    EXPECT_THAT(actual[i].boxes.at(7).box, testing::Pointwise(testing::FloatNear(1e-4F), box));
    EXPECT_EQ(actual[i].boxes[7].colour_descriptor, colour_descriptor);
  }
  // A batch of 8, and one of 3 that is padded to 4.
  const bench::SimulatedExecutor::Counters counters = executor_->TakeCounters();
  EXPECT_EQ(counters.wait_count, 2);
  EXPECT_EQ(counters.output_bytes, 12 * 100 * (5 * sizeof(float) + sizeof(ColourDescriptor)));
}

// The self-test that a GPU must pass, at the GPU's precision.
TEST_F(PeopleModels, SelfTestAcceptsLowPrecisionAndRejectsOtherWeights) {
  const auto detr = [&](const auto& weights, nn::Precision precision) {
    return PeopleModel{.detector = LoadDetr(weights, precision, cpu_)};
  };
  const PeopleModel reference = detr(OpenDetrWeights(), kFloat32);
  EXPECT_LT(ComputeMaxRelativeError(detr(OpenDetrWeights(), kBfloat16), reference),
            0.75 * GetErrorTolerance(kBfloat16));
  EXPECT_GT(ComputeMaxRelativeError(detr(MakeRandomWeights(), kFloat32), reference),
            GetErrorTolerance(kBfloat16));
}

TEST_F(PeopleModels, SamplingGridMatchesCameraProjection) {
  const BevRequest request = MakeBevRequest({0, 1});
  mvtracktrans::SamplingGridCache cache(2, *cpu_);
  cache.GetOrCompute(request, request.views[0]);
  const at::Tensor sampling_grid = cache.GetOrCompute(request, request.views[1]);
  ASSERT_EQ(sampling_grid.sizes(), (nn::Shape{4 * (24 * 40 + 12 * 20 + 6 * 10), 2}));
  EXPECT_EQ(mvtracktrans::CountGridVoxels(request.rows, request.columns), sampling_grid.size(0));
  // Row 5, column 3 and slice 2 of the second level.
  const at::Tensor actual = sampling_grid[4 * (24 * 40 + 5 * 20 + 3) + 2];
  const Eigen::Vector2d pixel = *rig_.cameras[1].calibration->Project({-1.3, 0.1, 1.25});
  EXPECT_NEAR(actual[0].item<double>(), (pixel.x() + 0.5) / 480, 1e-6);
  EXPECT_NEAR(actual[1].item<double>(), (pixel.y() + 0.5) / 270, 1e-6);
}

TEST_F(PeopleModels, MvTrackTransIsInvariantToCameraOrderAndDuplication) {
  const auto model = LoadMvTrackTrans(MakeRandomWeights(), {160, 96}, kFloat32, cpu_);
  const BevResult expected = model->RunInference(MakeBevRequest({0, 1, 2}));
  const auto compute_error = [&](std::initializer_list<int> cameras) {
    const BevResult actual = model->RunInference(MakeBevRequest(cameras));
    EXPECT_EQ(actual.peaks.at(0).colour_descriptors.size(), cameras.size());
    return std::max<double>(
        {ComputeRelativeError(actual.tracks.at(0).memory, expected.tracks[0].memory),
         std::abs(actual.tracks[0].predicted_point[0] - expected.tracks[0].predicted_point[0]) / 40,
         std::abs(actual.peaks.at(0).score - expected.peaks.at(0).score)});
  };
  EXPECT_LT(compute_error({2, 0, 1}), 1e-3);
  EXPECT_LT(compute_error({0, 1, 2, 0, 1, 2}), 1e-3);
  EXPECT_GT(compute_error({1}), 0.05);

  // A peak lies at a cell's centre, and its features equal those of a track at that point.
  BevRequest request = MakeBevRequest({0, 1, 2});
  request.tracks = {expected.peaks[0].query};
  EXPECT_NEAR(std::fmod(request.tracks[0].point[0], 1), 0.5, 1e-4);
  EXPECT_LT(ComputeRelativeError(model->RunInference(request).tracks.at(0).memory,
                                 request.tracks[0].memory),
            1e-4);
}

TEST_F(PeopleModels, MvTrackTransDownloadsOnlyDetectedPeaks) {
  const auto run = [&](const std::shared_ptr<nn::Device>& device) {
    return LoadMvTrackTrans(MakeRandomWeights(), {160, 96}, kFloat32, device)
        ->RunInference(MakeBevRequest({0, 1, 2}));
  };
  const BevResult expected = run(cpu_);
  const BevResult actual = run(simulated_device_);
  ASSERT_EQ(actual.peaks.size(), expected.peaks.size());
  EXPECT_EQ(actual.peaks.at(0).query.point, expected.peaks[0].query.point);
  EXPECT_EQ(actual.peaks[0].colour_descriptors, expected.peaks[0].colour_descriptors);
  EXPECT_LT(ComputeRelativeError(actual.tracks.at(0).memory, expected.tracks.at(0).memory), 1e-3);

  const bench::SimulatedExecutor::Counters counters = executor_->TakeCounters();
  constexpr int64_t kFloatBytes = sizeof(float);
  constexpr int64_t kPaddedTrackBytes = kFloatBytes * 64 * (2 + 64);
  constexpr int64_t kRowLengthBytes = kFloatBytes * 24 * 40;
  constexpr int64_t kPeakBytes = kFloatBytes * (3 + 64) + 3 * sizeof(ColourDescriptor);
  EXPECT_EQ(counters.wait_count, 1);
  EXPECT_EQ(counters.output_bytes,
            kPaddedTrackBytes + kRowLengthBytes + kPeakBytes * std::ssize(actual.peaks));
  EXPECT_LT(counters.input_bytes, kPaddedTrackBytes + 2048);
}

TEST_F(PeopleModels, MvTrackTransAgreesWithFloat32InBfloat16) {
  const auto load = [&](nn::Precision precision) {
    return PeopleModel{.bev = LoadMvTrackTrans(MakeRandomWeights(), {160, 96}, precision, cpu_)};
  };
  EXPECT_LT(ComputeMaxRelativeError(load(kBfloat16), load(kFloat32)), GetErrorTolerance(kBfloat16));
}

TEST_F(PeopleModels, PeakDescriptorsAreInOrderOfViews) {
  frames_[0] = {cv::Mat(270, 480, CV_8UC3, cv::Scalar(0, 0, 255))};
  frames_[1] = {cv::Mat(270, 480, CV_8UC3, cv::Scalar(255, 0, 0))};
  const BevResult result = LoadMvTrackTrans(MakeRandomWeights(), {160, 96}, kFloat32, cpu_)
                               ->RunInference(MakeBevRequest({1, 0}));
  const auto& descriptors = result.peaks.at(1).colour_descriptors;
  EXPECT_THAT(std::span(descriptors.at(0).colours).first(3), testing::ElementsAre(0, 0, 255));
  EXPECT_THAT(std::span(descriptors.at(1).colours).last(3), testing::ElementsAre(255, 0, 0));
}

TEST_F(PeopleModels, PersonBoxesMatchProjectCylinder) {
  rig_.cameras[1].calibration->lens =
      ValueOrThrow(Lens::Create(LensModel::kPinhole, std::array{-0.2, 0.05, 0.001}));
  rig_.cameras[2].calibration->lens =
      ValueOrThrow(Lens::Create(LensModel::kFisheye, std::array{0.03}));
  std::vector<kernels::VoxelCamera> cameras;
  for (const BevRequest::View& view : MakeBevRequest({0, 1, 2}).views)
    cameras.push_back(view.camera);
  constexpr int64_t kPointCount = 200;
  cv::RNG random(1);
  std::vector<float> points(2 * kPointCount);
  for (float& fraction : points) fraction = random.uniform(-2.0F, 3.0F);
  const at::Tensor boxes = nn::ProjectPersonBoxes(WrapAsTensor(points, {-1, 2}), {24, 40, 0.1},
                                                  nn::AsBytes<kernels::VoxelCamera>(cameras),
                                                  at::tensor({480.0F, 270.0F}).repeat({3, 1}));
  int in_view_count = 0;
  for (int view = 0; view < 3; ++view) {
    for (int64_t i = 0; i < kPointCount; ++i) {
      const Camera& camera = rig_.cameras[view];
      const auto expected =
          ProjectCylinder(*camera.calibration, {4 * points[2 * i] - 2, 2.4 * points[2 * i + 1] - 1},
                          kNominalHeightM);
      const std::vector<float> edges = ToVector(boxes[view][i]);
      const Box actual = Box::FromXywh(480 * edges[0], 270 * edges[1], 480 * (edges[2] - edges[0]),
                                       270 * (edges[3] - edges[1]));
      ASSERT_EQ(actual.IsEmpty(), !expected);
      if (!expected || ComputeOverlapRatio(*expected, camera.Bounds()) == 0) continue;
      ++in_view_count;
      EXPECT_GT(ComputeIoU(actual, *expected), 0.999) << view << ", " << i;
    }
  }
  EXPECT_GT(in_view_count, 50);
}

TEST(StripeColours, FollowTheLongerSideAndTolerateInvalidBoxes) {
  const at::Tensor pixels = at::zeros({1, 80, 80, 3}, at::kByte);
  pixels.narrow(1, 0, 38).select(3, 0).fill_(100);   // Red above the fifth stripe.
  pixels.narrow(2, 38, 42).select(3, 2).fill_(255);  // Blue from the fifth stripe rightwards.
  const at::Tensor images = nn::CropAndNormalise({}, pixels, {});
  const std::vector<float> boxes = {0,         0,      0.4F,     1,  0,   0.6F, 1, 1,
                                    -INFINITY, -1e30F, INFINITY, -1, NAN, 0,    1, 1};
  const auto describe = [&](float source_width, int64_t box) {
    return ReadColourDescriptor(
               nn::ComputeStripeColours(images, at::tensor({source_width, 80.0F}).view({1, 2}),
                                        WrapAsTensor(boxes, {1, 4, 4})),
               0, box)
        .colours;
  };
  for (int stripe = 0; stripe < ColourDescriptor::kStripes; ++stripe) {
    EXPECT_EQ(describe(80, 0)[3 * stripe], stripe < 4 ? 160 : 0);  // sqrt(255 x 100).
    EXPECT_EQ(describe(80, 1)[3 * stripe + 2], stripe < 4 ? 0 : 255);
    // In a narrow source this box is upright, so half of each stripe is blue.
    EXPECT_EQ(describe(8, 1)[3 * stripe + 2], 180);
    EXPECT_EQ(describe(80, 2)[3 * stripe], 160);
    EXPECT_EQ(describe(80, 3)[3 * stripe], 0);
  }
}

}  // namespace
}  // namespace epipole::models
