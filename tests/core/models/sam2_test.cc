#include <gtest/gtest.h>

#include "core/model_registry/self_test.h"
#include "core/synth/renderer.h"
#include "core/tracking/sot/search_query.h"
#include "tests/support/model.h"

namespace epipole {
namespace {

class Sam2 : public testing::TestWithParam<nn::Precision> {
 protected:
  Box GetGroundTruth(int view) const { return rendering_.labels[0].views[view].box; }

  SearchQuery RunQuery(int view, const Box& box, const models::TemplateMemory* memory) const {
    SearchQuery query{.frame = &frames_[view],
                      .bounds = Box::FromXywh(0, 0, 640, 360),
                      .predicted_box = box,
                      .memory = memory};
    if (memory == nullptr) query.prompt = box;
    RunInference(*model_, std::array{&query});
    return query;
  }

  static const models::Candidate& FindBestCandidate(const SearchQuery& query) {
    return *std::ranges::max_element(query.result.candidates, {},
                                     &models::Candidate::predicted_iou);
  }

  models::TemplateMemory EncodeTemplate() const {
    const SearchQuery query = RunQuery(0, GetGroundTruth(0), nullptr);
    models::TemplateMemory memory;
    UpdateMemories(*model_, {{&query.result, FindBestCandidate(query).mask, &memory, true}});
    return memory;
  }

  std::shared_ptr<const models::ObjectModel> model_ = LoadModel("sam2", GetParam()).object_model();
  synth::Rendering rendering_ =
      synth::Renderer(synth::MakeRingRig(2, 640, 360), synth::MakeOpenWorld(1)).Render(0);
  std::array<Frame, 2> frames_ = {Frame{rendering_.images[0]}, Frame{rendering_.images[1]}};
};

TEST_P(Sam2, FindsTargetAndScoresItsAbsenceLower) {
  const models::TemplateMemory memory = EncodeTemplate();
  const Box ground_truth = GetGroundTruth(1);
  const SearchQuery near =
      RunQuery(1, {ground_truth.top_left + 0.4 * ground_truth.size, ground_truth.size}, &memory);
  EXPECT_GT(ComputeIoU(near.ToImageBox(FindBestCandidate(near).box), ground_truth), 0.85);
  const SearchQuery away = RunQuery(
      1, {ground_truth.top_left + Eigen::Vector2d(4 * ground_truth.size.x(), 0), ground_truth.size},
      &memory);
  EXPECT_TRUE(away.result.candidates.empty() ||
              FindBestCandidate(near).confidence > FindBestCandidate(away).confidence + 1);
}

TEST_P(Sam2, ResultIsIndependentOfBatch) {
  const models::TemplateMemory memory = EncodeTemplate();
  std::vector<SearchQuery> single;
  std::vector<models::InferenceRequest> requests;
  std::vector<models::TemplateMemory> batched_memories(9);
  std::vector<models::MemoryUpdate> updates;
  single.reserve(9);
  for (int i = 0; i < 9; ++i) {
    const Box ground_truth = GetGroundTruth(i % 2);
    const SearchQuery& query = single.emplace_back(
        RunQuery(i % 2, {ground_truth.top_left.array() + i, ground_truth.size}, &memory));
    requests.push_back({MakeCrop(*query.frame, query.bounds, query.search_region), false, &memory});
    updates.push_back({&query.result, FindBestCandidate(query).mask, &batched_memories[i]});
  }
  const auto batched = model_->RunInference(requests);
  UpdateMemories(*model_, updates);
  for (size_t i = 0; i < single.size(); ++i) {
    EXPECT_EQ(batched[i].candidates.at(0).confidence, single[i].result.candidates[0].confidence);
    EXPECT_TRUE(batched[i].features->GetValues() == single[i].result.features->GetValues());
    EXPECT_TRUE(batched[i].candidates[0].descriptor == single[i].result.candidates[0].descriptor);
    models::TemplateMemory single_memory;
    UpdateMemories(*model_, {{updates[i].result, updates[i].mask, &single_memory}});
    EXPECT_TRUE(batched_memories[i] == single_memory);
  }
}

TEST_P(Sam2, PassesSelfTest) {
  EXPECT_LT(models::ComputeMaxRelativeError(
                *model_, *LoadModel("sam2", nn::Precision::kFloat32).object_model()),
            models::GetErrorTolerance(GetParam()));
}

// In bf16 it runs on the same operators as on a GPU.
INSTANTIATE_TEST_SUITE_P(Models, Sam2,
                         testing::Values(nn::Precision::kFloat32, nn::Precision::kBfloat16,
                                         nn::GetFastestCpuPrecision()));

}  // namespace
}  // namespace epipole
