#include <opencv2/core.hpp>

#include "core/nn/layers/kernel_ops.h"
#include "core/train/samples.h"

namespace epipole::train {

cv::Matx33f SampleColourJitter(const Augmentation& augmentation, Random& random) {
  if (random.SampleBernoulli(augmentation.grey))
    return cv::Matx31f::ones() * cv::Matx13f(0.299F, 0.587F, 0.114F);
  std::array order = {0, 1, 2};
  if (random.SampleBernoulli(augmentation.colour_swap)) random.Shuffle(order);
  cv::Matx33f colour = cv::Matx33f::zeros();
  for (int i = 0; i < 3; ++i) colour(i, order[i]) = 1;
  return colour;
}

cv::Matx33f ApplyBrightnessJitter(const cv::Matx33f& colour, const Augmentation& augmentation,
                                  Random& random) {
  return colour * (1 + random.SampleSymmetric(augmentation.brightness));
}

at::Tensor CropAndAugment(const kernels::Crop& crop, kernels::Resampling resampling, cv::Size size,
                          const cv::Matx33f& colour, bool flipped) {
  static nn::Device device(/*on_gpu=*/false, /*threads=*/0);
  const at::Tensor bytes = nn::CropOnHost({&crop, 1}, resampling, size.width, size.height, device);
  cv::Mat pixels(size, CV_8UC3, bytes.data_ptr());
  cv::Mat transformed;
  cv::transform(pixels, transformed, colour);
  if (flipped) {
    cv::flip(transformed, pixels, 1);
  } else {
    transformed.copyTo(pixels);
  }
  return nn::CropAndNormalise({}, bytes, resampling)[0];
}

}  // namespace epipole::train
