#pragma once

#include <cstdint>
#include <vector>

#include "core/models/object_model.h"
#include "core/nn/runtime/precision.h"

namespace epipole::models {

// A synthetic scene: a disc in a 1080p image.
struct SyntheticInput {
  static constexpr int kWidth = 1920;
  static constexpr int kHeight = 1080;
  static constexpr double kDiameter = 100;

  static std::vector<uint8_t> RenderImage();  // BGR.
  // Returns a level camera one layer up that faces this cell, at `ring_fraction` of a full circle.
  static kernels::VoxelCamera MakeRingCamera(double ring_fraction, double distance_m, double cell_m,
                                             double column, double row);
};

// Infinite if the sizes differ or a number is not finite.
double ComputeRelativeError(const std::vector<float>& actual, const std::vector<float>& expected);

// Runs a model on SyntheticInput without a tracker, with cameras around the official volume. Used
// to time a model and to compare two.
class ModelSelfTest {
 public:
  // `model` must outlive this object.
  ModelSelfTest(const ObjectModel& model, int views);

  // Runs inference in every view, then the memory encoder.
  std::vector<InferenceResult> RunStep() const;
  InferenceRequest MakePromptRequest(int view) const;
  InferenceRequest MakeSearchRequest(int view) const;
  // The descriptor of the initial box, which no threshold on the network's output affects.
  const AppearanceDescriptor& GetPromptDescriptor(int view) const {
    return prompt_results_[view].candidates.back().descriptor;
  }

 private:
  InferenceRequest MakeRequest(int view, double side) const;

  const ObjectModel& model_;
  std::vector<uint8_t> image_;
  std::vector<InferenceResult> prompt_results_;
  std::vector<TemplateMemory> memories_;
};

// Returns the largest relative error of the models' features and descriptors in a self-test, or the
// difference of their best scores if that is larger.
double ComputeMaxRelativeError(const ObjectModel& model, const ObjectModel& reference);

// Returns the largest error against float32 that rounding at `precision` explains.
inline double GetErrorTolerance(nn::Precision precision) {
  return precision == nn::Precision::kFloat32 ? 0.01 : 0.2;
}

}  // namespace epipole::models
