// The release's first step is checked tensor by tensor in bench/parity.cc.
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <fstream>
#include <opencv2/imgcodecs.hpp>

#include "bench/goldens.h"
#include "core/model_registry/catalog.h"
#include "core/model_registry/checkpoint/weight_file.h"
#include "core/model_registry/self_test.h"
#include "core/models/mitracker/mitracker_model.h"
#include "core/models/mitracker/network.h"
#include "core/models/mitracker/weight_files.h"
#include "core/models/random_weights.h"
#include "core/nn/layers/kernel_ops.h"
#include "core/nn/weights/safetensors.h"
#include "core/tracking/sot/reference_tracker.h"
#include "core/tracking/state.h"
#include "server/conversion/snapshot.h"
#include "tests/support/data.h"
#include "tests/support/expect.h"
#include "tests/support/scenario.h"

namespace epipole {
namespace {

using models::mitracker::Config;
constexpr Config kSmall = {Config::Kind::kPaper, 384};

Box ParseBox(const nlohmann::json& box) { return Box::FromXywh(box[0], box[1], box[2], box[3]); }

double ComputeMaxBoxError(const Box& a, const Box& b) {
  return (a.top_left - b.top_left).cwiseAbs().cwiseMax((a.size - b.size).cwiseAbs()).maxCoeff();
}

class Mitracker : public testing::Test {
 protected:
  std::unique_ptr<models::ObjectModel> LoadModel(const Config& config,
                                                 nn::Precision precision = {}) const {
    return models::LoadMitracker(models::MakeRandomWeights(), config, precision, cpu_);
  }

  static Frame ReadFrame(const std::string& view, int frame) {
    return {cv::imread(kGoldens / absl::StrCat("frames/v", view, "_f", frame, ".png"))};
  }

  static SessionState MakeOfficialSession(std::initializer_list<std::string> views) {
    const auto all = nlohmann::json::parse(std::ifstream(kGoldens / "calibs.json"));
    SessionState state{.tracks = SotState{.consensus = false, .return_bev_heatmap = true}};
    for (const std::string& view : views) {
      const auto& in = all["cameras"]["room1"][view];
      Calibration calibration{
          .lens = *Lens::Create(LensModel::kPinhole, std::array{0.08, -0.11, 0.001, -0.002, 0.04})};
      calibration.intrinsics << in["fx"], 0, in["cx"], 0, in["fy"], in["cy"], 0, 0, 1;
      for (int i = 0; i < 9; ++i) calibration.rotation(i / 3, i % 3) = in["R"][i / 3][i % 3];
      for (int i = 0; i < 3; ++i) calibration.translation[i] = in["T"][i][0].get<double>() / 1000;
      state.rig.cameras.push_back({view, 960, 540, calibration});
    }
    return state;
  }

  TargetResult RunStep(int frame, SessionState& state, const models::ObjectModel& model) const {
    FrameSet set{frame};
    if (frame == 0) set.add = {{"thing"}};
    for (const Camera& camera : state.rig.cameras) {
      set.frames.push_back({camera.id, ReadFrame(camera.id, frame)});
      if (frame == 0) set.add[0].boxes.emplace_back(camera.id, GetInitBox(camera.id));
    }
    return ValueOrThrow(RunSingleStep(state, set, model)).targets.at(0);
  }

  Box GetInitBox(const std::string& view) const {
    return ParseBox(goldens_.cases()["init_boxes"][view]);
  }

  static void ExpectGolden(const ViewResult& view, const nlohmann::json& golden) {
    EXPECT_LT(ComputeMaxBoxError(view.box.value(), ParseBox(golden["box"])), 0.05) << golden;
    EXPECT_NEAR(view.score, golden["score"], 1e-4) << golden;
  }

  bench::Goldens goldens_{kGoldens};
  std::shared_ptr<nn::Device> cpu_ = std::make_shared<nn::Device>(false, 2);
};

TEST_F(Mitracker, MatchesOfficialTrackerWithoutConsensus) {
  const auto model = LoadModel({});
  SessionState state = MakeOfficialSession({"1", "2", "3"});
  EXPECT_EQ(RunStep(0, state, *model).views[2].box, GetInitBox("3"));
  for (const auto& step : goldens_.cases()["tracking"]) {
    const TargetResult result = RunStep(step["frame"], state, *model);
    for (int view = 0; view < 3; ++view) ExpectGolden(result.views[view], step["views"][view]);
    const BevHeatmap& heatmap = result.bev_heatmap.value();
    const auto& peak = step["bev_argmax_row_col"];
    EXPECT_EQ(heatmap.scores[peak[0].get<int>() * 200 + peak[1].get<int>()],
              std::ranges::max(heatmap.scores));
    EXPECT_TRUE(heatmap.first_cell.isApprox(Eigen::Vector3d(-3.98, -3.98, 0)));
  }
  for (const std::string kind : {"calibrated", "uncalibrated"}) {
    state = MakeOfficialSession({"2"});
    if (kind == "uncalibrated") state.rig.cameras[0].calibration.reset();
    RunStep(0, state, *model);
    ExpectGolden(RunStep(1, state, *model).views[0], goldens_.cases()["one_view"][kind]);
  }
}

TEST_F(Mitracker, LaterStepsMatchGoldenMaps) {
  nn::RunInInferenceMode([&] {
    const models::mitracker::Network network({models::MakeRandomWeights(), {}}, {}, *cpu_);
    const auto pixels = [&](const std::vector<kernels::Crop>& crops, int side) {
      constexpr auto kBilinear = kernels::Resampling::kBilinear;
      return nn::CropAndNormalise({}, nn::CropOnHost(crops, kBilinear, side, side, *cpu_),
                                  kBilinear);
    };
    for (const int frame : {2, 3}) {
      std::vector<Frame> frames;
      std::vector<kernels::Crop> templates, searches;
      std::vector<kernels::VoxelCamera> cameras;
      const auto crop = [&](const std::string& view, int number, const Box& box) {
        return MakeCrop(frames.emplace_back(ReadFrame(view, number)), Box::FromXywh(0, 0, 960, 540),
                        ComputeSearchRegion({.square_crops = {{2, 5}}}, box, number == 0));
      };
      for (const auto& view : goldens_.cases()["tracking"][frame - 1]["views"]) {
        const std::string id = view["view"].dump();
        templates.push_back(crop(id, 0, GetInitBox(id)));
        searches.push_back(crop(id, frame, ParseBox(view["previous_box"])));
        cameras.push_back(models::mitracker::ApplyCropToCamera(
            goldens_.MakeVoxelCamera(view["view"]), searches.back()));
      }
      const auto out = network({pixels(templates, 182), pixels(searches, 364),
                                at::zeros({3, 1, 768}), nn::AsBytes<kernels::VoxelCamera>(cameras)},
                               *cpu_);
      goldens_.CompareMaps("tracking", absl::StrCat("f", frame, "."), out.maps);
      goldens_.Compare("tracking", absl::StrCat("f", frame, ".bev_token"), out.bev_token);
    }
  });
  EXPECT_THAT(goldens_.ListUncomparedTensors("tracking"), testing::IsEmpty());
  for (const auto& [name, error] : goldens_.errors()) EXPECT_LT(error, 1e-4) << name;
}

TEST_F(Mitracker, ClipsBoxesLikeOfficialTracker) {
  for (const auto& golden : goldens_.cases()["clip_cases"]) {
    EXPECT_EQ(ClipReferenceBox(ParseBox(golden["box"]), Box::FromXywh(0, 0, 960, 540)),
              ParseBox(golden["clipped"]));
  }
}

TEST_F(Mitracker, Stage1StoresTemporalTokenInSession) {
  const auto model = LoadModel({Config::Kind::kStage1});
  SessionState state = MakeOfficialSession({"2"});
  RunStep(0, state, *model);
  ExpectGolden(RunStep(1, state, *model).views[0], goldens_.cases()["one_view"]["bypass"]);
  goldens_.Compare("one_view", "stage1_call1.state",
                   at::tensor(state.sot().targets[0].views[0].memory.temporal->GetValues()));
  EXPECT_LT(goldens_.errors().at("one_view/stage1_call1.state"), 1e-4);
}

TEST_F(Mitracker, ReencodesTemplateFromStoredImage) {
  const auto model = LoadModel(kSmall);
  SessionState state = MakeOfficialSession({"1"});
  RunStep(0, state, *model);
  const ViewTrack before = state.sot().targets[0].views[0];
  ViewTrack& track = state.sot().targets[0].views[0];
  track.memory = {std::make_shared<nn::DeviceArray>(std::vector{1.0F})};
  ReencodeTemplates(*model, state.sot().targets[0]);
  ValueOrThrow(ValidateTemplateMemory(state, model->spec()));
  const auto pixels = [](const ViewTrack& view) {
    return at::tensor(view.memory.reference->GetValues());
  };
  EXPECT_LT(pixels(track).sub(pixels(before)).abs().mean().item<float>(), 0.1);
  EXPECT_EQ(track.box, before.box);
}

TEST_F(Mitracker, PaperVariantUsesTokensAndDistortionAndResumesFromSnapshot) {
  const auto model = LoadModel(kSmall);
  SessionState state = MakeOfficialSession({"1", "2"});
  RunStep(0, state, *model);
  RunStep(1, state, *model);
  SessionState resumed =
      ValueOrThrow(conversion::ParseSnapshot(conversion::SerialiseSnapshot({"name"}, state))).state;
  ValueOrThrow(ValidateTemplateMemory(resumed, model->spec()));
  const SessionState before = state;
  const TargetResult result = RunStep(2, state, *model);
  RunStep(2, resumed, *model);
  EXPECT_TRUE(resumed == state);

  for (const int token : {0, 1}) {
    SessionState without_token = before;
    models::FeatureHandle& temporal = without_token.sot().targets[0].views[0].memory.temporal;
    std::vector<float> values = temporal->GetValues();
    std::fill_n(&values.at(384 * token), 384, 0.0F);
    temporal = std::make_shared<nn::DeviceArray>(values);
    EXPECT_NE(RunStep(2, without_token, *model).views[0].score, result.views[0].score) << token;
  }
  SessionState undistorted = before;
  undistorted.rig.cameras[0].calibration->lens = {};
  EXPECT_NE(RunStep(2, undistorted, *model).bev_heatmap->scores, result.bev_heatmap->scores);
}

TEST_F(Mitracker, FusesCalibratedViewsAndIsolatesSessions) {
  const auto model = LoadModel(kSmall, nn::GetFastestCpuPrecision());
  Scenario scenario{.rig = synth::MakeRingRig(5, 480, 270), .frame_count = 1, .model = model.get()};
  scenario.rig.cameras[4].calibration.reset();
  SessionState state = scenario.Run().state;
  state.sot().return_bev_heatmap = true;
  std::array<FrameSet, 2> sets = {FrameSet{1}, FrameSet{9}};
  for (FrameSet& set : sets) {
    const auto images = synth::Renderer(synth::MakeRingRig(5, 480, 270), scenario.world)
                            .Render(static_cast<double>(set.number) / 30)
                            .images;
    for (int i = 0; i < 5; ++i) set.frames.push_back({scenario.rig.cameras[i].id, {images[i]}});
  }
  StepTimings timings;
  const auto batched =
      epipole::RunStep(*model, {{{&state, &sets[0]}, {&state, &sets[1]}}}, timings);
  const auto scores =
      ValueOrThrow(RunSingleStep(state, sets[0], *model)).targets[0].bev_heatmap.value().scores;
  EXPECT_TRUE(batched[0].value().state == state);
  EXPECT_EQ(batched[0]->result.targets[0].bev_heatmap->scores, scores);
  EXPECT_NE(batched[1].value().result.targets[0].bev_heatmap->scores, scores);
}

TEST_F(Mitracker, SelfTestAcceptsLowPrecisionAndRejectsOtherWeights) {
  const auto reference = LoadModel(kSmall);
  for (const nn::Precision precision : {nn::Precision::kBfloat16, nn::GetFastestCpuPrecision()}) {
    EXPECT_LT(models::ComputeMaxRelativeError(*LoadModel(kSmall, precision), *reference),
              models::GetErrorTolerance(precision));
  }
  const auto dinov2 =
      OpenWeightFile(ValueOrThrow(WeightCache::FromEnvironment().Fetch(GetDinov2Weights(384))));
  const auto other =
      models::LoadMitracker(models::mitracker::InitialiseFromDinov2(dinov2), kSmall, {}, cpu_);
  EXPECT_GT(models::ComputeMaxRelativeError(*other, *reference),
            models::GetErrorTolerance(nn::Precision::kBfloat16));
}

TEST_F(Mitracker, EncoderMatchesDinov2Tokens) {
  const auto dinov2 =
      OpenWeightFile(ValueOrThrow(WeightCache::FromEnvironment().Fetch(GetDinov2Weights(384))));
  const at::Tensor golden = nn::OpenSafetensors(kTestData / "dinov2_small.safetensors")
                                ->Read("every_13th_token", {1, 53, 384});
  const auto crop = [&](const char* name) {
    return nn::CropAndNormalise(
        {}, goldens_.ReadTensor("crops", name).narrow(0, 0, 1).to(at::kByte), {});
  };
  for (const nn::Precision precision :
       {nn::Precision::kFloat32, nn::Precision::kBfloat16, nn::GetFastestCpuPrecision()}) {
    nn::RunInInferenceMode([&] {
      const nn::Weights root(models::mitracker::InitialiseFromDinov2(dinov2), {precision});
      const models::mitracker::Encoder encoder(root["backbone"], kSmall, *cpu_);
      const at::Tensor all = encoder.Embed(root.MoveToDevice(at::zeros({1, 2, 384})),
                                           root.MoveToDevice(crop("template")),
                                           root.MoveToDevice(crop("search")), *cpu_);
      const at::Tensor tokens =
          encoder.Transform(at::cat({all.narrow(1, 0, 1), all.narrow(1, -676, 676)}, 1), *cpu_);
      const auto error =
          tokens.slice(1, 0, 677, 13).sub(golden).norm().div(golden.norm()).item<double>();
      std::cout << nn::GetPrecisionName(precision) << " differs by " << error << '\n';
      EXPECT_LT(error, precision == nn::Precision::kFloat32 ? 1e-4 : 0.15);
    });
  }
}

}  // namespace
}  // namespace epipole
