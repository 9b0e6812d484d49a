#include "core/models/candidates.h"

#include <ATen/ops/tensor.h>
#include <gmock/gmock.h>

#include <opencv2/imgproc.hpp>
#include <random>

#include "tests/support/model.h"

namespace epipole {
namespace {

TEST(Candidates, ReturnsEachComponentAndUnionWithSubCellEdges) {
  std::vector<float> logits(64, -3);
  for (const int cell : {9, 10, 17, 18, 46}) logits[cell] = 1;
  const auto candidates = ExtractCandidates(logits, std::vector<uint8_t>(3 * 64));
  ASSERT_EQ(candidates.size(), 3);
  EXPECT_EQ(candidates[0].box, (models::NormalisedBox{5. / 32, 5. / 32, 11. / 32, 11. / 32}));
  EXPECT_EQ(candidates[2].box, (models::NormalisedBox{5. / 32, 5. / 32, 27. / 32, 23. / 32}));
  EXPECT_TRUE(candidates[2].is_multi_component);
}

TEST(Candidates, DescriptorsComeOnlyFromTheirOwnCells) {
  std::vector<float> logits(64, -3);
  std::vector<uint8_t> rgb(3 * 64);
  for (const int cell : {0, 1, 62, 63}) logits[cell] = 1;
  for (const int cell : {62, 63}) std::fill_n(&rgb[3 * cell], 3, 255);
  const std::vector<float> tokens = {3, 4, 9, 9, 9, 9, -2, 0};
  const auto candidates = ExtractCandidates(logits, rgb, tokens);
  ASSERT_EQ(candidates.size(), 3);
  const auto is_near = [](const std::vector<float>& expected) {
    return testing::Pointwise(testing::FloatNear(1e-4), expected);
  };
  EXPECT_THAT(candidates[0].descriptor.embedding, is_near({0.6, 0.8}));
  EXPECT_THAT(candidates[1].descriptor.embedding, is_near({-1, 0}));
  const auto compute_similarity = [&](int a, int b) {
    return cv::Mat(candidates[a].descriptor.colours).dot(candidates[b].descriptor.colours);
  };
  EXPECT_NEAR(compute_similarity(0, 0), 1, 1e-3);
  EXPECT_NEAR(compute_similarity(0, 1), 0, 1e-3);
}

TEST(Candidates, AreTheLargestConnectedComponentsOfRandomMasks) {
  constexpr int kSide = 24;
  std::mt19937 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<float> logits(kSide * kSide);
    std::normal_distribution<float> distribution(static_cast<float>(trial % 10) / 5 - 1.5F);
    for (float& logit : logits) logit = distribution(random);
    cv::Mat labels, statistics, centroids;
    const int label_count = cv::connectedComponentsWithStats(cv::Mat(logits).reshape(1, kSide) > 0,
                                                             labels, statistics, centroids);
    std::vector<int> sizes;
    for (int label = 1; label < label_count; ++label)
      sizes.push_back(statistics.at<int>(label, cv::CC_STAT_AREA));
    std::ranges::sort(sizes, std::greater());
    std::erase_if(sizes, [largest = sizes.at(0)](int size) { return 20 * size < 3 * largest; });
    sizes.resize(std::min<size_t>(sizes.size(), kernels::kMaxComponents));

    std::vector<int> actual_sizes;
    for (const auto& candidate :
         ExtractCandidates(logits, std::vector<uint8_t>(3 * logits.size()))) {
      if (candidate.is_multi_component) continue;
      std::multiset<int> cell_labels;
      for (int cell = 0; cell < kSide * kSide; ++cell) {
        if (candidate.mask.Contains(cell)) cell_labels.insert(labels.at<int>(cell));
      }
      EXPECT_EQ(cell_labels.count(*cell_labels.begin()), cell_labels.size()) << trial;
      actual_sizes.push_back(static_cast<int>(cell_labels.size()));
    }
    EXPECT_EQ(actual_sizes, sizes) << trial;
  }
}

TEST(Candidates, NonFiniteLogitsGiveBoxesWithinTheCrop) {
  std::vector<float> logits(64, NAN);
  logits[9] = INFINITY;
  logits[10] = -INFINITY;
  const auto candidates = ExtractCandidates(logits, std::vector<uint8_t>(3 * 64));
  ASSERT_EQ(candidates.size(), 1);
  EXPECT_EQ(candidates[0].box, (models::NormalisedBox{0.125, 0.125, 0.25, 0.25}));
}

TEST(Candidates, EllipseMaskIsPositiveInsideItsBox) {
  const at::Tensor mask = models::MakeEllipseMasks(at::tensor({0.0F, 0.5F, 1.0F, 1.0F}), 40).gt(0);
  EXPECT_FALSE(mask.narrow(0, 0, 20).any().item<bool>());
  EXPECT_NEAR(mask.sum().item<double>(), std::numbers::pi * 20 * 10, 10);
}

}  // namespace
}  // namespace epipole
