#include "core/train/losses.h"

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include "core/nn/weights/weights.h"
#include "core/train/optimiser.h"
#include "core/train/trainer.h"

// The expected values are worked out here from the definitions, in plain arithmetic.
namespace epipole::train {
namespace {

using std::log;
using std::pow;

at::Tensor MakeTensor(const std::vector<float>& values, at::IntArrayRef shape = {-1}) {
  return at::tensor(values).view(shape);
}
double ToDouble(const at::Tensor& scalar) { return scalar.item<double>(); }
double ComputePositiveLoss(double p) { return -pow(1 - p, 2) * log(p); }
double ComputeNegativeLoss(double p, double ground_truth) {
  return -pow(1 - ground_truth, 4) * p * p * log(1 - p);
}

TEST(Losses, FocalLossMatchesCenterNet) {
  const at::Tensor probabilities = MakeTensor({0.8, 0.3, 0.1, 0.6});
  EXPECT_NEAR(ToDouble(ComputeFocalLoss(probabilities, MakeTensor({1, 0.5, 0, 1}))),
              (ComputePositiveLoss(0.8) + ComputeNegativeLoss(0.3, 0.5) +
               ComputeNegativeLoss(0.1, 0) + ComputePositiveLoss(0.6)) /
                  2,
              1e-6);
  EXPECT_NEAR(ToDouble(ComputeFocalLoss(probabilities, MakeTensor({1, 0.5, 0, 1}),
                                        MakeTensor({1, 0, 1, 0}))),
              ComputePositiveLoss(0.8) + ComputeNegativeLoss(0.1, 0), 1e-6);
  EXPECT_NEAR(ToDouble(ComputeFocalLoss(MakeTensor({0.2, 0.7}), MakeTensor({0, 0}))),
              ComputeNegativeLoss(0.2, 0) + ComputeNegativeLoss(0.7, 0), 1e-6);
  EXPECT_NEAR(ToDouble(ComputeFocalLoss(MakeTensor({0}), MakeTensor({1}))),
              ComputePositiveLoss(1e-4), 1e-4);
}

TEST(Losses, IouOfOverlappingDisjointAndEqualBoxes) {
  const Overlaps overlaps(MakeTensor({0, 0, 2, 2, 0, 0, 1, 1, 1, 2, 3, 5}, {3, 4}),
                          MakeTensor({1, 1, 3, 3, 2, 0, 4, 1, 1, 2, 3, 5}, {3, 4}));
  EXPECT_TRUE(overlaps.iou.allclose(MakeTensor({1.0 / 7, 0, 1})));
  EXPECT_TRUE(overlaps.giou.allclose(MakeTensor({1.0 / 7 - 2.0 / 9, -0.25, 1})));
}

TEST(Losses, RadiusIsMinimumOfCornerNetRoots) {
  Random random(1);
  for (int i = 0; i < 200; ++i) {
    const double w = random.SampleUniform(0.5, 26), h = random.SampleUniform(0.5, 26);
    const auto root = [](double a, double b, double c) {
      return (b + std::sqrt(b * b - 4 * a * c)) / 2;
    };
    const double min_root =
        std::min({root(1, w + h, w * h * 0.3 / 1.7), root(4, 2 * (w + h), 0.3 * w * h),
                  root(2.8, -1.4 * (w + h), -0.3 * w * h)});
    EXPECT_EQ(ComputeCornerNetRadius(w, h), static_cast<int64_t>(min_root));
  }
}

TEST(Losses, GaussiansAreTruncatedAndMergedByMaximum) {
  const at::Tensor map = at::zeros({2, 6});
  DrawGaussian(map, 0, 0, 1, 2);
  DrawGaussian(map, 3, 0, 2, 1);
  DrawGaussian(map, -50, 9, 1, 2);
  const auto e = [](double exponent) { return static_cast<float>(std::exp(-exponent)); };
  EXPECT_TRUE(map.allclose(MakeTensor(
      {1, e(0.5), e(0.125), 1, e(0.125), 0, e(0.5), e(1), e(0.25), e(0.125), e(0.25), 0}, {2, 6})));
}

TEST(Losses, BoxLossUsesPeakOrTrueCentreOfVisibleViews) {
  // Each cell of a 2 x 2 map has a score, a size and an offset. The second view is hidden.
  const at::Tensor maps = MakeTensor({0.1, 0.5, 0.5, 0.5, 0.5, 0.2, 0.5, 0.5, 0, 0.5,
                                      0.3, 1,   1,   0,   0,   0.9, 0.5, 0.5, 0, 0},
                                     {1, 2, 2, 5})
                              .repeat({2, 1, 1, 1});
  const at::Tensor scores = MakeTensor({1, 0, 0, 0, 0, 0, 0, 0}, {2, 2, 2});
  const at::Tensor boxes = MakeTensor({0, -0.25, 0.5, 0.25, 0.1, 0.1, 0.2, 0.2}, {2, 4});
  const double others =
      ComputeNegativeLoss(0.2, 0) + ComputeNegativeLoss(0.3, 0) + ComputeNegativeLoss(0.9, 0);

  // The peak's box spans 0.25 to 0.75 on each axis, and only touches the ground truth.
  NamedTensors losses = ComputeBoxLosses(maps, scores, boxes, MakeTensor({1, 0}), /*at_peak=*/true);
  EXPECT_NEAR(ToDouble(losses["score"]),
              ComputePositiveLoss(0.1) + ComputeNegativeLoss(0.1, 0) + 2 * others, 1e-5);
  EXPECT_NEAR(ToDouble(losses["giou"]), 1 + 0.25 / 0.75, 1e-6);
  EXPECT_NEAR(ToDouble(losses["l1"]), (0.25 + 0.5) / 2, 1e-6);
  EXPECT_EQ(ToDouble(losses["iou"]), 0);

  // The true centre is between the first two cells, whose boxes begin at (0, 0) and (0.25, 0).
  losses = ComputeBoxLosses(maps, scores, boxes, MakeTensor({1, 0}), /*at_peak=*/false);
  EXPECT_NEAR(ToDouble(losses["giou"]), 1 - (1.0 / 3 + 1.0 / 7 - 2.0 / 9) / 2, 1e-6);
  EXPECT_NEAR(ToDouble(losses["l1"]), (0.125 + 0.25) / 2, 1e-6);
}

TEST(Losses, MotLossesAreWeightedByUncertainty) {
  const nn::Weights weights(MakeTensorStore({{kBevLogVariance, at::full({}, 0.5F)},
                                             {kOffsetLogVariance, at::full({}, -2.0F)}}),
                            {});
  const NamedTensors batch = {{"bev", MakeTensor({1, 0.25})},
                              {"bev_mask", MakeTensor({1, 1})},
                              {"views", MakeTensor({1, 0}, {2, 1})},
                              {"views_mask", MakeTensor({1, 1}, {2, 1})},
                              {"offsets", MakeTensor({0.1, -0.2}, {1, 2})}};
  MotPrediction predicted{MakeTensor({0.7, 0.4}).logit(), MakeTensor({0.5, 0.2}, {2, 1}).logit()};
  const double maps =
      10 * std::exp(-0.5) * (ComputePositiveLoss(0.7) + ComputeNegativeLoss(0.4, 0.25)) + 0.5 +
      (ComputePositiveLoss(0.5) + ComputeNegativeLoss(0.2, 0)) / 2;
  EXPECT_NEAR(ToDouble(ComputeMotLosses(predicted, batch, weights)[kLoss]), maps, 1e-5);
  predicted.offsets = MakeTensor({0.2, 0.1}, {1, 2});
  EXPECT_NEAR(ToDouble(ComputeMotLosses(predicted, batch, weights)[kLoss]),
              maps + std::exp(2) * 0.2 - 2, 1e-5);
}

TEST(Optimiser, LearningRateWarmsUpAndDecays) {
  EXPECT_DOUBLE_EQ(ComputeLearningRateFactor({.steps = 100, .warm_up_fraction = 0.1}, 2), 0.25);
  EXPECT_NEAR(ComputeLearningRateFactor({.steps = 101}, 50), 0.5, 1e-12);
  EXPECT_EQ(ComputeLearningRateFactor({.steps = 50, .decay_at_fraction = 0.8}, 39), 1);
  EXPECT_EQ(ComputeLearningRateFactor({.steps = 50, .decay_at_fraction = 0.8}, 40), 0.1);
}

TEST(Optimiser, IsAdamWOnTheClippedMeanGradient) {
  const Stage stage{.optimisation = {.steps = 9,
                                     .batches_per_step = 2,
                                     .weight_decay = 0.1,
                                     .max_gradient_norm = 1,
                                     .decay_at_fraction = 1},
                    .get_learning_rate = [](const std::string&) { return 0.01; }};
  NamedTensors parameters = {{"w", MakeTensor({2})}, {"running_mean", MakeTensor({5})}}, moments;
  double w = 2, mean = 0, square = 0;
  int step = 0;
  for (const float sum : {0.6F, -8.0F, 0.2F}) {
    ASSERT_TRUE(ApplyAdamWStep(stage, step++,
                               {{{"w", MakeTensor({sum})}}, {{"running_mean", MakeTensor({1})}}},
                               parameters, moments));
    const double gradient = std::clamp(sum / 2.0, -1.0, 1.0);
    mean = 0.9 * mean + 0.1 * gradient;
    square = 0.999 * square + 0.001 * gradient * gradient;
    w = w * (1 - 0.001) -
        0.01 * mean / (1 - pow(0.9, step)) / std::sqrt(square / (1 - pow(0.999, step)));
    EXPECT_NEAR(ToDouble(parameters["w"]), w, 1e-6);
  }
  EXPECT_EQ(ToDouble(parameters["running_mean"]), 6.5);
  EXPECT_FALSE(ApplyAdamWStep(stage, step, {{{"w", MakeTensor({NAN})}}}, parameters, moments));
  EXPECT_NEAR(ToDouble(parameters["w"]), w, 1e-6);
}

}  // namespace
}  // namespace epipole::train
