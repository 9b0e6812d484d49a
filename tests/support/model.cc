#include "tests/support/model.h"

#include "core/models/candidates.h"

namespace epipole {
namespace {

// Samples crops as the networks do, and segments by colour.
class FakeObjectModel final : public models::ObjectModel {
 public:
  ModelSpec spec() const override { return {3, 3, 0}; }

  std::vector<models::InferenceResult> RunInference(
      std::span<const models::InferenceRequest> requests) const override {
    std::vector<models::InferenceResult> results;
    for (const models::InferenceRequest& request : requests) {
      const std::vector<uint8_t> colours = SampleCrop(request.crop);
      const uint8_t* centre = &colours[3 * (kSide * kSide / 2 + kSide / 2)];
      const std::vector<float> centre_colour(centre, centre + 3);
      const std::vector<float>& target_colour =
          request.prompt ? centre_colour : request.memory->reference->GetValues();
      std::vector<float> logits;
      for (size_t i = 0; i < colours.size(); i += 3) {
        const auto channel_distance = [&](int c) {
          return std::abs(static_cast<float>(colours[i + c]) - target_colour[c]);
        };
        logits.push_back(3 -
                         (channel_distance(0) + channel_distance(1) + channel_distance(2)) / 30);
      }
      models::InferenceResult& result = results.emplace_back(
          ExtractCandidates(logits, colours), std::make_shared<nn::DeviceArray>(centre_colour));
      for (models::Candidate& candidate : result.candidates) candidate.predicted_iou = 0.9F;
      if (request.prompt) {
        result.candidates.push_back(
            ExtractCandidates(MakeEllipseLogits(*request.prompt), colours).at(0));
        result.candidates.back().box = *request.prompt;
        result.pixels.assign_range(colours);
      }
      for (models::Candidate& candidate : result.candidates) candidate.confidence = 4;
    }
    return results;
  }

  void EncodeMemory(std::span<const models::MemoryUpdateRequest> requests) const override {
    for (const models::MemoryUpdateRequest& request : requests) {
      request.temporal->Assign(*request.features);
      if (request.reference) request.reference->Assign(*request.features);
    }
  }

 private:
  static constexpr int kSide = 8;

  static std::vector<float> MakeEllipseLogits(const models::NormalisedBox& box) {
    const auto normalise = [&](int position, int axis) {
      const float centre = (box[axis] + box[axis + 2]) / 2;
      return ((static_cast<float>(position) + 0.5F) / kSide - centre) /
             std::max(centre - box[axis], 1.0F / kSide);
    };
    std::vector<float> logits(kSide * kSide);
    for (int cell = 0; cell < kSide * kSide; ++cell)
      logits[cell] = 1 - std::hypot(normalise(cell % kSide, 0), normalise(cell / kSide, 1));
    return logits;
  }

  static std::vector<uint8_t> SampleCrop(const kernels::Crop& crop) {
    constexpr auto kResampling = kernels::Resampling::kAveraged;
    std::vector<uint8_t> colours;
    for (int cell = 0; cell < kSide * kSide; ++cell) {
      std::array<uint8_t, 3> rgb{};
      SamplePixel(crop, kResampling, ComputeTaps(crop, kResampling, kSide, cell % kSide, true),
                  ComputeTaps(crop, kResampling, kSide, cell / kSide, false), rgb.data());
      colours.insert(colours.end(), rgb.begin(), rgb.end());
    }
    return colours;
  }
};

}  // namespace

std::vector<models::Candidate> ExtractCandidates(std::span<const float> logits,
                                                 std::span<const uint8_t> rgb,
                                                 std::span<const float> tokens) {
  const int side = static_cast<int>(std::lround(std::sqrt(logits.size())));
  const kernels::CandidateLayout layout{side, static_cast<int>(16 * tokens.size() / logits.size())};
  std::vector<float> crop(rgb.size());
  for (size_t i = 0; i < rgb.size(); i += 3) kernels::NormalisePixel(&rgb[i], &crop[i]);
  std::vector<int> scratch(2 * logits.size());
  std::vector<int32_t> row(layout.CountRowWords());
  const float crop_count = 1;
  const kernels::MaskReductionArgs args{layout,        1,           side,          &crop_count,
                                        logits.data(), crop.data(), tokens.data(), scratch.data(),
                                        row.data()};
  kernels::MaskAccumulators accumulators;
  kernels::MaskReducer(args, 0, accumulators).Run();
  return models::ParseCandidates(row.data(), layout, 0);
}

const LoadedModel& GetFakeModel() {
  static const LoadedModel model{.name = "fake",
                                 .precision = nn::Precision::kFloat32,
                                 .network = std::make_shared<FakeObjectModel>(),
                                 .digest = "fake"};
  return model;
}

LoadedModel LoadModel(const std::string& name, nn::Precision precision) {
  const auto fetch = [](const HubFile& file) { return WeightCache::FromEnvironment().Fetch(file); };
  return LoadModels(std::array{name}, {precision, 2, fetch}).value().front();
}

const LoadedModel& GetDefaultModel() {
  static const LoadedModel model =
      LoadModel(GetCatalog().front().name, nn::GetFastestCpuPrecision());
  return model;
}

}  // namespace epipole
