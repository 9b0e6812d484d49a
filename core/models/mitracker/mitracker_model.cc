#include "core/models/mitracker/mitracker_model.h"

#include <ATen/ops/full.h>
#include <ATen/ops/upsample_bilinear2d.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "core/models/candidates.h"
#include "core/models/mitracker/network.h"
#include "core/models/tensors.h"
#include "core/nn/layers/kernel_ops.h"
#include "cuda/peaks.h"

namespace epipole::models {
namespace mitracker {

kernels::VoxelCamera ApplyCropToCamera(kernels::VoxelCamera camera, const kernels::Crop& crop,
                                       const Hyperparameters& sizes) {
  camera.crop_start[0] = RoundStart(crop.x);
  camera.crop_start[1] = RoundStart(crop.y);
  camera.crop_scale = static_cast<float>(sizes.SearchSide() / crop.x.length);
  const double cell = 1.0 * kernels::kGridSide / sizes.bev_side;
  for (auto& row : camera.camera_from_voxel) {
    row[3] += (row[0] + row[1]) * (cell - 1) / 2;
    row[0] *= cell;
    row[1] *= cell;
  }
  return camera;
}

namespace {

using Requests = std::span<const InferenceRequest>;
using Updates = std::span<const MemoryUpdateRequest>;
using Batch = std::span<const size_t>;  // Request indices.

constexpr auto kOfficialResampling = kernels::Resampling::kBilinear;
constexpr int kColourCell = 7;

// The source of a request's BEV token.
enum class BevTokenSource { kFused, kGiven, kNone };

// Maps a CenterNet peak of 0.27 to even odds, and one of 0.5 to enough for a memory update.
float ComputePeakLogOdds(float score, std::optional<float> visibility) {
  const float score_log_odds = std::clamp(2 + 2 * std::log(score / (1 - score)), -6.0F, 6.0F);
  return visibility ? (score_log_odds + std::clamp(*visibility, -8.0F, 6.0F)) / 2 : score_log_odds;
}

at::Tensor ResizeToDefaultGrid(const at::Tensor& scores) {
  return at::upsample_bilinear2d(scores.unsqueeze(0), {kernels::kGridSide, kernels::kGridSide},
                                 false);
}

class MitrackerModel final : public ObjectModel {
 public:
  MitrackerModel(const nn::Weights& root, const Config& config, std::shared_ptr<nn::Device> device)
      : config_(config),
        template_side_(config.hyperparameters.TemplateSide()),
        search_side_(config.hyperparameters.SearchSide()),
        device_(std::move(device)) {
    nn::RunInInferenceMode([&] {
      network_.emplace(root, config, *device_);
      if (config.kind != Config::Kind::kRelease) return;
      empty_context_ = std::make_shared<nn::DeviceArray>(
          ToVector(network_->ComputeEmptyBevToken(*device_).to(at::kCPU, at::kFloat)));
    });
  }

  ModelSpec spec() const override {
    const auto temporal_size = static_cast<int>(config_.TemporalTokenCount() * config_.width);
    const VoxelGridKind volume =
        config_.IsPaper() ? VoxelGridKind::kFittedToRig : VoxelGridKind::kOfficial;
    return {template_side_ * template_side_ * 3,
            config_.PropagatesTokens() ? temporal_size : 0,
            0,
            0,
            SquareCropSpec{Config::kTemplateFactor, config_.hyperparameters.search_factor},
            config_.FusesViews() ? volume : VoxelGridKind::kNone};
  }

  std::vector<InferenceResult> RunInference(Requests requests) const override {
    std::map<const void*, std::vector<size_t>> groups;
    std::map<BevTokenSource, nn::Device::BatchGroup> unfused;
    nn::Device::BatchGroup prompts{.cpu_batch_size = 1};
    for (size_t i = 0; i < requests.size(); ++i) {
      if (requests[i].prompt) {
        prompts.items.push_back(i);
      } else if (requests[i].view_group.id != nullptr && config_.FusesViews()) {
        groups[requests[i].view_group.id].push_back(i);
      } else {
        unfused[GetContext(requests[i]) ? BevTokenSource::kGiven : BevTokenSource::kNone]
            .items.push_back(i);
      }
    }

    // One batch fills every core, and a second would only double the memory.
    std::unique_lock cpu_lock(cpu_mutex_, std::defer_lock);
    if (!device_->is_asynchronous()) cpu_lock.lock();
    std::vector<InferenceResult> results(requests.size());
    device_->RunBatches({&prompts, 1},
                        [&](Batch batch) { CropTemplates(requests, batch, results); });
    for (const auto& group : groups) {
      device_->RunWithOomRetry(
          [&] { RunSearch(requests, group.second, BevTokenSource::kFused, results); });
    }
    for (const auto& entry : unfused) {
      device_->RunBatches({&entry.second, 1},
                          [&](Batch batch) { RunSearch(requests, batch, entry.first, results); });
    }
    return results;
  }

  void EncodeMemory(Updates requests) const override {
    for (const auto& [features, mask, temporal, reference] : requests) {
      if (reference) reference->Assign(*features);
      if (!reference && config_.PropagatesTokens()) {
        temporal->Assign(*features);
      } else {
        temporal->Assign(nn::DeviceArray(FeatureVector(temporal->size())));
      }
    }
  }

 private:
  enum Input {
    kCrops,
    kHostCrops,
    kRequestCount,
    kFeatureAddresses,
    kPrompts,
    kTemplateAddresses = kPrompts,
    kTokenAddresses,    // Empty unless the network propagates tokens.
    kContextAddresses,  // Written if the views are fused, and read if the token is given.
    kCameras,
  };
  enum Output { kCandidateRows, kPixels, kPeaks = kPixels, kVisibility, kHeatmap };

  const FeatureHandle& GetContext(const InferenceRequest& request) const {
    return request.view_group.context ? request.view_group.context : empty_context_;
  }

  // Gives each result of `batch` pending features. Returns them, padded with null to `count`.
  static std::vector<nn::DeviceArray*> CreateFeatures(Batch batch, size_t count, size_t size,
                                                      std::vector<InferenceResult>& results) {
    std::vector<nn::DeviceArray*> arrays(count);
    for (size_t i = 0; i < batch.size(); ++i) {
      const auto array = std::make_shared<nn::DeviceArray>(size, nullptr);
      results[batch[i]].features = array;
      arrays[i] = array.get();
    }
    return arrays;
  }

  nn::StagedCrops StageCrops(Requests requests, Batch batch, int side) const {
    std::vector<kernels::Crop> crops;
    for (const size_t i : batch) crops.push_back(requests[i].crop);
    return {std::move(crops), kOfficialResampling, side, side, *device_};
  }

  // A template is stored as pixels, since its tokens attend to each new search crop.
  void CropTemplates(Requests requests, Batch batch, std::vector<InferenceResult>& results) const {
    const kernels::CandidateLayout layout{template_side_ / kColourCell};
    const std::vector<size_t> items = device_->PadToBucketSize(batch);
    std::vector<float> prompts;
    for (const size_t i : items) prompts.append_range(*requests[i].prompt);
    const nn::StagedCrops staged = StageCrops(requests, items, template_side_);
    const int size = spec().reference_size;
    nn::ArrayBindings bindings = device_->CreateBindings();
    const nn::Tensors out = device_->Run(
        "templates",
        {staged.crops, staged.host_crops, at::full({1}, static_cast<double>(batch.size())),
         bindings.BindOutputs(CreateFeatures(batch, items.size(), size, results), size),
         WrapAsTensor(prompts, {-1, 1, 4})},
        [&](const nn::Tensors& in) -> nn::Tensors {
          const at::Tensor crops =
              nn::CropAndNormalise(in[kCrops], in[kHostCrops], kOfficialResampling);
          nn::ScatterRows(crops, in[kFeatureAddresses]);
          const at::Tensor masks = MakeEllipseMasks(in[kPrompts], layout.side);
          return {nn::ReduceMasks(masks, crops, {}, in[kRequestCount]), ToRgbBytes(crops)};
        },
        &bindings);
    for (int64_t i = 0; i < std::ssize(batch); ++i) {
      InferenceResult& result = results[batch[i]];
      result.candidates = {ParseEllipseCandidate(out[kCandidateRows][i].const_data_ptr<int32_t>(),
                                                 layout, 0, *requests[batch[i]].prompt)};
      result.pixels.assign(static_cast<const char*>(out[kPixels][i].const_data_ptr()), size);
    }
  }

  void RunSearch(Requests requests, Batch batch, BevTokenSource source,
                 std::vector<InferenceResult>& results) const {
    const bool is_fused = source == BevTokenSource::kFused;
    // A repeated view would count twice in the volume.
    const std::vector<size_t> items =
        is_fused ? std::vector(batch.begin(), batch.end()) : device_->PadToBucketSize(batch);
    std::vector<const nn::DeviceArray*> templates, previous_tokens, contexts;
    std::vector<kernels::VoxelCamera> cameras;
    for (const size_t i : items) {
      const InferenceRequest& request = requests[i];
      templates.push_back(request.memory->reference.get());
      if (config_.PropagatesTokens()) previous_tokens.push_back(request.memory->temporal.get());
      if (source == BevTokenSource::kGiven) contexts.push_back(GetContext(request).get());
      if (!is_fused) continue;
      cameras.push_back(
          ApplyCropToCamera(request.view_group.camera, request.crop, config_.hyperparameters));
    }
    const size_t tokens_size = config_.TemporalTokenCount() * config_.width;
    const auto context =
        is_fused ? std::make_shared<nn::DeviceArray>(config_.width, nullptr) : nullptr;
    const nn::StagedCrops staged = StageCrops(requests, items, search_side_);
    nn::ArrayBindings bindings = device_->CreateBindings();
    const nn::Tensors inputs = {
        staged.crops,
        staged.host_crops,
        at::full({1}, static_cast<double>(batch.size())),
        bindings.BindOutputs(CreateFeatures(batch, items.size(), tokens_size, results),
                             tokens_size),
        bindings.BindInputs(templates, spec().reference_size),
        bindings.BindInputs(previous_tokens, tokens_size),
        is_fused ? bindings.BindOutputs(std::array{context.get()}, config_.width)
                 : bindings.BindInputs(contexts, config_.width),
        nn::AsBytes<kernels::VoxelCamera>(cameras)};

    const bool return_heatmap = is_fused && requests[batch[0]].view_group.return_bev_heatmap;
    const nn::Tensors out = device_->Run(
        c10::str(this, " ", static_cast<int>(source), return_heatmap), inputs,
        [&](const nn::Tensors& in) { return Forward(in, source, return_heatmap); }, &bindings);
    for (int64_t i = 0; i < std::ssize(batch); ++i) {
      results[batch[i]].candidates = ReadCandidates(out, i);
      results[batch[i]].context = context;
    }
    if (!return_heatmap) return;
    const auto* scores = out[kHeatmap].const_data_ptr<uint8_t>();
    results[batch[0]].bev_heatmap.assign(scores, scores + out[kHeatmap].numel());
  }

  nn::Tensors Forward(const nn::Tensors& in, BevTokenSource source, bool return_heatmap) const {
    const at::Tensor crops = nn::CropAndNormalise(in[kCrops], in[kHostCrops], kOfficialResampling);
    const nn::Shape tokens_shape = {crops.size(0), config_.TemporalTokenCount(), config_.width};
    const Network::Outputs out = (*network_)(
        {nn::GatherRows(in[kTemplateAddresses], spec().reference_size)
             .view({-1, template_side_, template_side_, 3}),
         crops,
         config_.PropagatesTokens()
             ? nn::GatherRows(in[kTokenAddresses], spec().temporal_size).view(tokens_shape)
             : crops.new_zeros(tokens_shape),
         source == BevTokenSource::kFused ? in[kCameras] : at::Tensor(),
         source == BevTokenSource::kGiven ? nn::GatherRows(in[kContextAddresses], config_.width)
                                          : at::Tensor(),
         return_heatmap},
        *device_);
    nn::ScatterRows(out.temporal_tokens, in[kFeatureAddresses]);
    if (source == BevTokenSource::kFused)
      nn::ScatterRows(out.bev_token.reshape({1, -1}), in[kContextAddresses]);

    const at::Tensor peaks = nn::FindPeaks(out.maps);
    const at::Tensor masks = MakeEllipseMasks(peaks.narrow(2, 1, 4), search_side_ / kColourCell)
                                 .masked_fill_(peaks.narrow(2, 0, 1).le(0).unsqueeze(3), 0);
    const at::Tensor empty = crops.new_empty(0);
    return {
        nn::ReduceMasks(masks, crops, {}, in[kRequestCount]), peaks,
        out.visibility.defined() ? out.visibility : empty,
        return_heatmap
            ? ResizeToDefaultGrid(out.bev_heatmap.to(at::kFloat)).mul(255).round_().to(at::kByte)
            : empty};
  }

  std::vector<Candidate> ReadCandidates(const nn::Tensors& out, int64_t view) const {
    const kernels::CandidateLayout layout{search_side_ / kColourCell};
    std::optional<float> visibility;
    if (out[kVisibility].numel() > 0) visibility = out[kVisibility].const_data_ptr<float>()[view];
    std::vector<Candidate> candidates;
    for (int64_t i = view * kernels::kPeaks; i < (view + 1) * kernels::kPeaks; ++i) {
      const auto [score, left, top, right, bottom] =
          static_cast<const kernels::Peak*>(out[kPeaks].const_data_ptr())[i];
      const NormalisedBox box = {left, top, right, bottom};
      if (!(score > 0) || !std::isfinite(left + top + right + bottom) ||
          (!candidates.empty() && box == candidates.front().box)) {
        continue;
      }
      Candidate& candidate = candidates.emplace_back(ParseEllipseCandidate(
          out[kCandidateRows].const_data_ptr<int32_t>() + i * layout.CountRowWords(), layout, 0,
          box));
      candidate.predicted_iou = score;
      candidate.confidence = ComputePeakLogOdds(score, visibility);
    }
    return candidates;
  }

  Config config_;
  int template_side_, search_side_;
  std::shared_ptr<nn::Device> device_;
  std::optional<Network> network_;
  FeatureHandle empty_context_;  // The release's BEV token for a view without a calibration.
  mutable std::mutex cpu_mutex_;
};

}  // namespace
}  // namespace mitracker

std::unique_ptr<ObjectModel> LoadMitracker(std::shared_ptr<const nn::TensorStore> store,
                                           const mitracker::Config& config, nn::Precision precision,
                                           std::shared_ptr<nn::Device> device) {
  const nn::Weights root(std::move(store), {precision, device->on_gpu()});
  return std::make_unique<mitracker::MitrackerModel>(root, config, std::move(device));
}

}  // namespace epipole::models
