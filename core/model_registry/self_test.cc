#include "core/model_registry/self_test.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace epipole::models {
namespace {

constexpr int kWidth = SyntheticInput::kWidth;
constexpr int kHeight = SyntheticInput::kHeight;
constexpr double kDiameter = SyntheticInput::kDiameter;
constexpr double kMiddleCell = (kernels::kGridSide - 1) / 2.0;
constexpr ObjectModel::SquareCropSpec kDefaultCropSpec = {2.25, 2.25};

double GetBestScore(const InferenceResult& result) {
  const auto best = std::ranges::max_element(result.candidates, {}, &Candidate::predicted_iou);
  return best == result.candidates.end() ? 0 : best->predicted_iou;
}

void EncodeLastCandidates(const ObjectModel& model, const std::vector<InferenceResult>& results,
                          bool is_reference, std::vector<TemplateMemory>& memories) {
  std::vector<MemoryUpdate> updates;
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].candidates.empty()) continue;
    updates.push_back({&results[i], results[i].candidates.back().mask, &memories[i], is_reference});
  }
  UpdateMemories(model, std::move(updates));
}

double ComputeFeatureError(const FeatureHandle& actual, const FeatureHandle& expected) {
  if (!actual || !expected) return actual == expected ? 0 : INFINITY;
  return ComputeRelativeError(actual->GetValues(), expected->GetValues());
}

}  // namespace

std::vector<uint8_t> SyntheticInput::RenderImage() {
  std::vector<uint8_t> bgr;
  for (int y = 0; y < kHeight; ++y) {
    for (int x = 0; x < kWidth; ++x) {
      const bool in_disc = std::hypot(x - kWidth / 2, y - kHeight / 2) < kDiameter / 2;
      const auto shade = static_cast<uint8_t>((x / 16 + y / 16) % 2 * 24 + 90);
      bgr.insert(bgr.end(), {in_disc ? uint8_t{20} : shade, shade, in_disc ? uint8_t{230} : shade});
    }
  }
  return bgr;
}

kernels::VoxelCamera SyntheticInput::MakeRingCamera(double ring_fraction, double distance_m,
                                                    double cell_m, double column, double row) {
  const double c = cell_m * std::cos(2 * std::numbers::pi * ring_fraction);
  const double s = cell_m * std::sin(2 * std::numbers::pi * ring_fraction);
  return {kernels::LensKind::kIdeal,
          {{c, s, 0, -column * c - row * s},
           {0, 0, -1, 1},
           {-s, c, 0, distance_m + column * s - row * c}},
          {{1400, 0, kWidth / 2.0}, {0, 1400, kHeight / 2.0}}};
}

double ComputeRelativeError(const std::vector<float>& actual, const std::vector<float>& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double error = 0;
  double size = 1e-30;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::isfinite(error) ? std::sqrt(error / size) : INFINITY;
}

ModelSelfTest::ModelSelfTest(const ObjectModel& model, int views)
    : model_(model), image_(SyntheticInput::RenderImage()), memories_(views) {
  std::vector<InferenceRequest> requests;
  requests.reserve(views);
  for (int view = 0; view < views; ++view) requests.push_back(MakePromptRequest(view));
  prompt_results_ = model.RunInference(requests);
  EncodeLastCandidates(model, prompt_results_, /*is_reference=*/true, memories_);
}

InferenceRequest ModelSelfTest::MakeRequest(int view, double side) const {
  return {.crop = {{(kWidth - side) / 2, side, 0, kWidth, kWidth},
                   {(kHeight - side) / 2, side, 0, kHeight, kHeight},
                   image_.data(),
                   3 * kWidth},
          .view_group = {this, SyntheticInput::MakeRingCamera(
                                   (view + 0.5) / static_cast<double>(memories_.size()), 5, 0.04,
                                   kMiddleCell, kMiddleCell)}};
}

InferenceRequest ModelSelfTest::MakePromptRequest(int view) const {
  const double factor = model_.spec().square_crops.value_or(kDefaultCropSpec).prompt_factor;
  const auto half_side = static_cast<float>(0.5 / factor);
  InferenceRequest request = MakeRequest(view, factor * kDiameter);
  request.prompt = {0.5F - half_side, 0.5F - half_side, 0.5F + half_side, 0.5F + half_side};
  request.view_group = {};
  return request;
}

InferenceRequest ModelSelfTest::MakeSearchRequest(int view) const {
  const double factor = model_.spec().square_crops.value_or(kDefaultCropSpec).search_factor;
  InferenceRequest request = MakeRequest(view, factor * kDiameter);
  request.crop.x.start += 7 * (view % 4);
  request.memory = &memories_[view];
  return request;
}

std::vector<InferenceResult> ModelSelfTest::RunStep() const {
  std::vector<InferenceRequest> requests;
  requests.reserve(memories_.size());
  for (int view = 0; view < std::ssize(memories_); ++view)
    requests.push_back(MakeSearchRequest(view));
  std::vector<InferenceResult> results = model_.RunInference(requests);
  std::vector<TemplateMemory> updated = memories_;
  EncodeLastCandidates(model_, results, /*is_reference=*/false, updated);
  return results;
}

double ComputeMaxRelativeError(const ObjectModel& model, const ObjectModel& reference) {
  constexpr int kViews = 2;
  const ModelSelfTest actual_test(model, kViews);
  const ModelSelfTest expected_test(reference, kViews);
  const std::vector<InferenceResult> actual = actual_test.RunStep();
  const std::vector<InferenceResult> expected = expected_test.RunStep();
  double max_error = 0;
  for (int i = 0; i < kViews; ++i) {
    const auto& [colours, embedding] = actual_test.GetPromptDescriptor(i);
    const AppearanceDescriptor& expected_descriptor = expected_test.GetPromptDescriptor(i);
    max_error = std::max({max_error, ComputeFeatureError(actual[i].features, expected[i].features),
                          ComputeFeatureError(actual[i].context, expected[i].context),
                          ComputeRelativeError(colours, expected_descriptor.colours),
                          ComputeRelativeError(embedding, expected_descriptor.embedding),
                          std::abs(GetBestScore(actual[i]) - GetBestScore(expected[i]))});
  }
  return max_error;
}

}  // namespace epipole::models
