#include "core/models/sam2/sam2_model.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/upsample_bilinear2d.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/models/candidates.h"
#include "core/models/sam2/image_encoder.h"
#include "core/models/sam2/mask_decoder.h"
#include "core/models/sam2/memory.h"
#include "core/models/sam2/positional_encoding.h"
#include "core/models/tensors.h"
#include "core/nn/layers/kernel_ops.h"

namespace epipole::models {
namespace {

using Requests = std::span<const InferenceRequest>;
using Updates = std::span<const MemoryUpdateRequest>;
using Batch = std::span<const size_t>;           // Indices of items.
using SharedCropRequests = std::vector<size_t>;  // Indices of the requests for one crop.

// Larger batches spill out of a core's cache and gain nothing.
constexpr int kCpuBatchPixels = 6 * 96 * 96;
constexpr int kMaskCell = 4;
// A search has the decoder's alternative masks. A prompt has all of them, and then its own ellipse.
constexpr int kSearchMasks = sam2::kMasks - 1;
constexpr int kPromptMasks = sam2::kMasks + 1;
constexpr auto kResampling = kernels::Resampling::kAveraged;

// Sums the presence logit and the predicted IoU, each relative to its neutral value.
float ComputeCandidateLogOdds(float presence, float predicted_iou) {
  return 0.35F * (std::clamp(presence, -4.0F, 9.0F) - 3) + 4 * (predicted_iou - 0.5F);
}

// Maps batch x bytes to batch x `count` bits, lowest first.
at::Tensor UnpackBits(const at::Tensor& bytes, int64_t count) {
  return bytes.unsqueeze(2)
      .bitwise_right_shift(at::arange(8, bytes.options()))
      .bitwise_and(1)
      .flatten(1)
      .narrow(1, 0, count)
      .to(at::kBool);
}

class Sam2Model final : public ObjectModel {
 public:
  Sam2Model(const nn::Weights& root, int crop_side, std::shared_ptr<nn::Device> device)
      : crop_sides_{crop_side, 2 * crop_side},
        execution_(root.execution()),
        device_(std::move(device)) {
    device_->workers().Run(2, [&](size_t half) {
      if (half == 0) {
        encoder_.emplace(root, crop_sides_);
      } else {
        attention_.emplace(root, crop_sides_);
        decoder_.emplace(root, crop_sides_);
        memory_encoder_.emplace(root);
      }
    });
  }

  ModelSpec spec() const override {
    const int grid = crop_sides_[0] / sam2::kTokenPixels;
    const int token_size = grid * grid * sam2::kMemoryWidth;
    return {token_size, token_size, sam2::kWidth, /*crop_side=*/crop_sides_[0]};
  }

  std::vector<InferenceResult> RunInference(Requests requests) const override {
    // Requests for one crop share the encoder, except on a GPU, where that needs too many graphs.
    std::vector<SharedCropRequests> unique_crops;
    std::map<const uint8_t*, std::vector<size_t>> crops_by_image;
    // Wide crops come first, so that the longest batch does not start last.
    std::map<std::pair<bool, bool>, std::vector<size_t>, std::greater<>> by_key;
    const auto get_batch_key = [&](size_t i) {
      return std::pair(requests[i].is_wide, requests[i].prompt.has_value());
    };
    for (size_t i = 0; i < requests.size(); ++i) {
      std::vector<size_t>& image_crops = crops_by_image[requests[i].crop.pixels];
      const auto duplicate = std::ranges::find_if(image_crops, [&](size_t crop_index) {
        const size_t first = unique_crops[crop_index].front();
        return requests[first].crop == requests[i].crop && get_batch_key(first) == get_batch_key(i);
      });
      if (duplicate != image_crops.end() && !device_->is_asynchronous()) {
        unique_crops[*duplicate].push_back(i);
        continue;
      }
      image_crops.push_back(unique_crops.size());
      by_key[get_batch_key(i)].push_back(unique_crops.size());
      unique_crops.push_back({i});
    }
    std::vector<nn::Device::BatchGroup> groups;
    groups.reserve(by_key.size());
    for (const auto& [key, items] : by_key) groups.push_back({items, GetCpuBatchSize(key.first)});
    std::vector<InferenceResult> results(requests.size());
    device_->RunBatches(
        groups, [&](Batch batch) { RunInferenceBatch(requests, unique_crops, batch, results); });
    return results;
  }

  void EncodeMemory(Updates requests) const override {
    nn::Device::BatchGroup all{std::vector<size_t>(requests.size()), GetCpuBatchSize(false)};
    std::iota(all.items.begin(), all.items.end(), 0);
    device_->RunBatches({&all, 1}, [&](Batch batch) { EncodeMemoryBatch(requests, batch); });
  }

 private:
  enum InferenceInput { kCrops, kHostCrops, kRequestCount, kFeatureAddresses, kConditioning };
  enum InferenceOutput { kCandidateRows, kScoreLogits, kPixels };

  int GetCropSide(bool is_wide) const { return crop_sides_[is_wide ? 1 : 0]; }
  int GetCpuBatchSize(bool is_wide) const {
    return std::max(1, kCpuBatchPixels / (GetCropSide(is_wide) * GetCropSide(is_wide)));
  }

  // A result's features are its crop's tokens, and then kPromptMasks masks of logits.
  int64_t GetTokensSize() const { return GetMaskSize() / 16 * sam2::kWidth; }
  int64_t GetMaskSize() const { return crop_sides_[0] / kMaskCell * (crop_sides_[0] / kMaskCell); }
  int64_t GetFeaturesSize() const { return GetTokensSize() + kPromptMasks * GetMaskSize(); }

  // `in[kConditioning]` holds each request's prompt, or the addresses of its two memories.
  // `crop_indices` has each request's crop.
  nn::Tensors Segment(const nn::Tensors& in, const std::vector<int64_t>& crop_indices,
                      bool prompted) const {
    at::Tensor crops = nn::CropAndNormalise(in[kCrops], in[kHostCrops], kResampling);
    sam2::ImageFeatures image = (*encoder_)(nn::MoveToDevice(crops, execution_));
    const int64_t count = std::ssize(crop_indices);
    if (count > crops.size(0)) {
      for (at::Tensor* tensor : {&crops, &image.tokens, &image.stride_8, &image.stride_4}) {
        *tensor = tensor->index_select(0, WrapAsTensor(crop_indices, {-1}));
      }
    }
    const at::Tensor tokens = image.tokens.to(at::kFloat);
    if (prompted) {
      image.tokens = attention_->AddNoMemoryEmbedding(image.tokens);
    } else {
      const at::Tensor memories = nn::GatherRows(in[kConditioning], spec().reference_size);
      image.tokens = (*attention_)(
          image.tokens,
          nn::MoveToDevice(memories.view({count, -1, sam2::kMemoryWidth}), execution_));
    }
    const auto [masks, iou_logits, presence] =
        (*decoder_)(image, prompted ? in[kConditioning].mul(crops.size(1)) : at::Tensor());

    const auto side = static_cast<int>(masks.size(2));
    const at::Tensor logits =
        prompted
            ? at::cat(
                  {masks.to(at::kFloat), MakeEllipseMasks(in[kConditioning], side).unsqueeze(1)}, 1)
            : masks.narrow(1, 1, kSearchMasks).to(at::kFloat).contiguous();
    if (crops.size(1) == crop_sides_[0]) {
      const at::Tensor unused = at::zeros_like(logits.narrow(1, 0, kPromptMasks - logits.size(1)));
      nn::ScatterRows(at::cat({tokens.flatten(1), logits.flatten(1), unused.flatten(1)}, 1),
                      in[kFeatureAddresses]);
    }
    nn::Tensors out = {nn::ReduceMasks(logits, crops, tokens, in[kRequestCount]),
                       at::cat({iou_logits, presence}, 1).to(at::kFloat)};
    if (prompted) out.push_back(ToRgbBytes(crops));
    return out;
  }

  void RunInferenceBatch(Requests requests, std::span<const SharedCropRequests> unique_crops,
                         Batch batch, std::vector<InferenceResult>& results) const {
    const InferenceRequest& first = requests[unique_crops[batch.front()].front()];
    const bool prompted = first.prompt.has_value();
    std::vector<kernels::Crop> crops;
    std::vector<size_t> indices;  // Without the padding.
    std::vector<int64_t> crop_indices;
    std::vector<float> prompts;
    std::vector<const nn::DeviceArray*> memories;
    std::vector<nn::DeviceArray*> features;
    for (const size_t crop_index : device_->PadToBucketSize(batch)) {
      for (const size_t i : unique_crops[crop_index]) {
        std::shared_ptr<nn::DeviceArray> array;
        if (crops.size() < batch.size()) {
          indices.push_back(i);
          if (!first.is_wide) array = std::make_shared<nn::DeviceArray>(GetFeaturesSize(), nullptr);
          results[i].features = array;
        }
        features.push_back(array.get());
        crop_indices.push_back(std::ssize(crops));
        if (prompted) {
          prompts.append_range(*requests[i].prompt);
        } else {
          memories.push_back(requests[i].memory->reference.get());
          memories.push_back(requests[i].memory->temporal.get());
        }
      }
      crops.push_back(requests[unique_crops[crop_index].front()].crop);
    }
    const int side = GetCropSide(first.is_wide);
    const nn::StagedCrops staged(std::move(crops), kResampling, side, side, *device_);
    nn::ArrayBindings bindings = device_->CreateBindings();
    const nn::Tensors out = device_->Run(
        c10::str(this, " inference"),
        {staged.crops, staged.host_crops, at::full({1}, static_cast<double>(indices.size())),
         bindings.BindOutputs(features, GetFeaturesSize()),
         prompted ? WrapAsTensor(prompts, {-1, 4})
                  : bindings.BindInputs(memories, spec().reference_size)},
        [&](const nn::Tensors& in) { return Segment(in, crop_indices, prompted); }, &bindings);
    for (int64_t sample = 0; sample < std::ssize(indices); ++sample)
      ReadResult(out, sample, requests[indices[sample]], results[indices[sample]]);
  }

  void ReadResult(const nn::Tensors& out, int64_t sample, const InferenceRequest& request,
                  InferenceResult& result) const {
    const kernels::CandidateLayout layout{GetCropSide(request.is_wide) / kMaskCell, sam2::kWidth};
    const auto get_row = [&](int mask) {
      const at::Tensor& rows = out[kCandidateRows];
      return rows.const_data_ptr<int32_t>() + sample * rows.stride(0) + mask * rows.stride(1);
    };
    const float* scores = out[kScoreLogits].const_data_ptr<float>() + sample * (sam2::kMasks + 1);
    const int first_mask = request.prompt ? 0 : 1;
    for (int mask = 0; first_mask + mask < sam2::kMasks; ++mask) {
      for (Candidate& candidate : ParseCandidates(get_row(mask), layout, mask)) {
        candidate.predicted_iou = 1 / (1 + std::exp(-scores[first_mask + mask]));
        result.candidates.push_back(std::move(candidate));
      }
    }
    if (request.prompt) {
      result.candidates.push_back(
          ParseEllipseCandidate(get_row(sam2::kMasks), layout, sam2::kMasks, *request.prompt));
      const at::Tensor pixels = out[kPixels][sample];
      result.pixels.assign(static_cast<const char*>(pixels.const_data_ptr()), pixels.numel());
    }
    for (Candidate& candidate : result.candidates)
      candidate.confidence = ComputeCandidateLogOdds(scores[sam2::kMasks], candidate.predicted_iou);
  }

  enum MemoryInput { kSources, kMaskBits, kSourceIndices, kTemporal, kReferences };

  // A new template, which has a reference address, takes a binary mask.
  void EncodeMasks(const nn::Tensors& in) const {
    const at::Tensor features = nn::GatherRows(in[kSources], GetFeaturesSize());
    const int64_t count = features.size(0);
    const int64_t side = crop_sides_[0] / kMaskCell;
    const at::Tensor source = features.narrow(1, GetTokensSize(), kPromptMasks * GetMaskSize())
                                  .unflatten(1, {kPromptMasks, -1})
                                  .gather(1, in[kSourceIndices].expand({count, 1, GetMaskSize()}))
                                  .squeeze(1);
    const at::Tensor is_erased = source.gt(0).gt(UnpackBits(in[kMaskBits], GetMaskSize()));
    const at::Tensor logits =
        at::upsample_bilinear2d(
            source.masked_fill(is_erased, kErasedLogit).view({count, 1, side, side}),
            {crop_sides_[0], crop_sides_[0]}, false)
            .squeeze(1);
    const at::Tensor probabilities =
        logits.gt(0).to(at::kFloat).where(in[kReferences].ne(0).view({-1, 1, 1}), logits.sigmoid());
    const at::Tensor tokens =
        features.narrow(1, 0, GetTokensSize()).unflatten(1, {-1, sam2::kWidth});
    const at::Tensor memories = (*memory_encoder_)(nn::MoveToDevice(tokens, execution_),
                                                   nn::MoveToDevice(probabilities, execution_))
                                    .to(at::kFloat);
    nn::ScatterRows(memories, in[kTemporal]);
    nn::ScatterRows(memories, in[kReferences]);
  }

  void EncodeMemoryBatch(Updates requests, Batch batch) const {
    std::vector<const nn::DeviceArray*> sources;
    std::vector<uint32_t> mask_words;
    std::vector<int64_t> source_indices;
    std::vector<nn::DeviceArray*> temporal, references;
    for (const size_t i : device_->PadToBucketSize(batch)) {
      const MemoryUpdateRequest& request = requests[i];
      const bool is_padding = sources.size() >= batch.size();
      sources.push_back(request.features.get());
      mask_words.append_range(request.mask.words);
      source_indices.push_back(request.mask.source_index);
      temporal.push_back(is_padding ? nullptr : request.temporal.get());
      references.push_back(is_padding ? nullptr : request.reference.get());
    }
    nn::ArrayBindings bindings = device_->CreateBindings();
    device_->Launch(
        c10::str(this, " encode memory"),
        {bindings.BindInputs(sources, GetFeaturesSize()),
         nn::AsBytes<uint32_t>(mask_words).view({std::ssize(sources), -1}),
         WrapAsTensor(source_indices, {-1, 1, 1}),
         bindings.BindOutputs(temporal, spec().temporal_size),
         bindings.BindOutputs(references, spec().reference_size)},
        [this](const nn::Tensors& in) { EncodeMasks(in); }, bindings);
  }

  std::array<int, 2> crop_sides_;
  nn::ExecutionOptions execution_;
  std::shared_ptr<nn::Device> device_;
  std::optional<sam2::ImageEncoder> encoder_;
  std::optional<sam2::MemoryAttention> attention_;
  std::optional<sam2::MaskDecoder> decoder_;
  std::optional<sam2::MemoryEncoder> memory_encoder_;
};

}  // namespace

bool IsSam2(const nn::TensorStore& store) {
  return store.FindShape("vision_encoder.backbone.pos_embed") ||
         store.FindShape("no_memory_embedding");
}

std::unique_ptr<ObjectModel> LoadSam2(std::shared_ptr<const nn::TensorStore> store, int crop_side,
                                      nn::Precision precision, std::shared_ptr<nn::Device> device) {
  const nn::Weights root(std::move(store), {precision, device->on_gpu()});
  return std::make_unique<Sam2Model>(root, crop_side, std::move(device));
}

}  // namespace epipole::models
