// The object tracker's network interface: candidate boxes and masks for one target in one crop.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/nn/runtime/device_array.h"
#include "cuda/lift.h"
#include "cuda/mask_reduction.h"

namespace epipole::models {

// Left, top, right and bottom, as fractions of the crop.
using NormalisedBox = std::array<float, 4>;

// A model's encoding of a target. Opaque outside the model.
using FeatureVector = std::vector<float>;

// Such an encoding, which stays on the device. Immutable, so a copy of the state shares it.
using FeatureHandle = std::shared_ptr<const nn::DeviceArray>;

// The model's memory of one target in one view. Both handles are null without a template.
struct TemplateMemory {
  FeatureHandle reference;  // From the initial box; never changes.
  FeatureHandle temporal;   // From the latest high-confidence measurement.

  bool operator==(const TemplateMemory& other) const;  // Compares the values.
};

// For a model that fuses the views of a target.
struct MultiViewGroup {
  const void* id = nullptr;     // Equal for requests that are fused. Null for an unfused request.
  kernels::VoxelCamera camera;  // The model fills in the crop.
  bool return_bev_heatmap = false;
  FeatureHandle context;  // For an unfused request: its group's context, if any.
};

// Locates the target that `memory` encodes or, if `memory` is null, segments `prompt`.
struct InferenceRequest {
  kernels::Crop crop;
  bool is_wide = false;  // The crop is enlarged, for redetection.
  const TemplateMemory* memory = nullptr;
  std::optional<NormalisedBox> prompt;
  MultiViewGroup view_group;
};

// The logit of a cell that certainly does not show the object.
inline constexpr float kErasedLogit = -8;

// The cells that an object covers, of `side` x `side` in the crop. The logits stay on the device.
struct Mask {
  int side = 0;
  std::vector<uint32_t> words;  // One bit for each cell, in row-major order.
  int source_index = 0;         // Of the model's mask that contains these cells.

  int CountCells() const { return side * side; }
  bool Contains(int cell) const { return (words[cell / 32] >> cell % 32 & 1) != 0; }
  void Erase(int cell) { words[cell / 32] &= ~(1U << cell % 32); }
  bool operator==(const Mask&) const = default;
};

// A colour histogram and an embedding, which separate a target from distractors of other colours.
// Both have unit length; the embedding is empty if the model has none.
struct AppearanceDescriptor {
  std::vector<float> colours;  // Square roots of a histogram of kernels::kColourBins.
  std::vector<float> embedding;

  bool operator==(const AppearanceDescriptor&) const = default;
};

struct Candidate {
  NormalisedBox box;
  float predicted_iou = 0;  // The model's own score, in [0, 1].
  float confidence = 0;     // Log-odds that it is the target, by the model's scores alone.
  Mask mask;
  bool is_multi_component = false;  // One partly occluded object, or several objects.
  AppearanceDescriptor descriptor;
};

struct InferenceResult {
  std::vector<Candidate> candidates;  // With a prompt, the last is the prompt itself.
  FeatureHandle features;             // For EncodeMemory. Null for a wide crop.
  FeatureHandle context;              // The fused features of a group, or null.
  std::vector<uint8_t> bev_heatmap;   // Row-major; in the first result of a group.
  std::string pixels;                 // With a prompt: the full square crop, as RGB bytes.
};

// Encodes a candidate into pending arrays, of the sizes in the ModelSpec.
struct MemoryUpdateRequest {
  FeatureHandle features;
  Mask mask;
  std::shared_ptr<nn::DeviceArray> temporal;
  std::shared_ptr<nn::DeviceArray> reference;  // Null unless the candidate is a new template.
};

// Methods are thread-safe and throw on failure. On the CPU, the result of a request or a group does
// not depend on the rest of its batch.
class ObjectModel {
 public:
  // For a model that was trained on square crops. Centring each crop on the previous first
  // candidate reproduces its authors' tracker.
  struct SquareCropSpec {
    double prompt_factor;  // Crop side divided by box side.
    double search_factor;
  };
  enum class VoxelGridKind {
    kNone,
    kOfficial,  // Trained on 8 x 8 x 3 m around the origin, without lens distortion.
    kFittedToRig,
  };
  struct ModelSpec {
    int reference_size;
    int temporal_size;
    int embedding_size;
    // The side, in pixels, to which the model downsamples a non-wide crop of any shape. 0 if it
    // requires exactly the specified region, at full resolution.
    int crop_side = 0;
    std::optional<SquareCropSpec> square_crops;
    VoxelGridKind voxel_grid = VoxelGridKind::kNone;
  };

  virtual ~ObjectModel() = default;
  virtual ModelSpec spec() const = 0;
  virtual std::vector<InferenceResult> RunInference(
      std::span<const InferenceRequest> requests) const = 0;
  // On a GPU, returns without waiting for the arrays to be written.
  virtual void EncodeMemory(std::span<const MemoryUpdateRequest> requests) const = 0;
};

// A candidate that was associated with the target, and the memory that receives its encoding.
struct MemoryUpdate {
  const InferenceResult* result;  // Not of a wide request.
  Mask mask;
  TemplateMemory* memory;
  bool is_reference = false;
};

// Replaces the memories' handles, with one call to the model. It waits for the device only to
// download new templates, which are the first backups of their chains.
void UpdateMemories(const ObjectModel& model, std::vector<MemoryUpdate> updates);

}  // namespace epipole::models
