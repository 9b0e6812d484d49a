#include "core/models/mvtracktrans/mvtracktrans_model.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/models/mvtracktrans/network.h"
#include "core/models/mvtracktrans/sampling_grid.h"
#include "core/models/tensors.h"
#include "core/nn/layers/kernel_ops.h"
#include "core/nn/layers/person_colours.h"

namespace epipole::models {
namespace mvtracktrans {
namespace {

constexpr auto kViewResampling = kernels::Resampling::kAveraged;
constexpr int64_t kMaxPeaks = 1500;
constexpr float kMinPeakScore = 0.1F;
// Fewer tracks would be no faster on a GPU, and each count needs its own graph.
constexpr size_t kMinGpuTrackCount = 64;

// Padded to a power of two, so that a few graphs and matrix kernels cover every track count.
TrackTensors MakeTrackTensors(const BevRequest& request, size_t min_count) {
  const auto count =
      static_cast<int64_t>(std::bit_ceil(std::max(request.tracks.size(), min_count)));
  const TrackTensors tracks{at::zeros({count, 2}), at::zeros({count, kWidth}), at::zeros({count})};
  for (int64_t i = 0; i < std::ssize(request.tracks); ++i) {
    const auto& [point, memory] = request.tracks[i];
    TORCH_CHECK(std::ssize(memory) == kWidth, "a track's memory has ", memory.size(),
                " values; expected ", kWidth);
    tracks.points.data_ptr<float>()[2 * i] = point[0] / static_cast<float>(request.columns);
    tracks.points.data_ptr<float>()[2 * i + 1] = point[1] / static_cast<float>(request.rows);
    std::ranges::copy(memory, tracks.features.data_ptr<float>() + i * kWidth);
    tracks.valid_mask.data_ptr<float>()[i] = 1;
  }
  return tracks;
}

MapPoint ToMapPoint(const float* fractions, const BevRequest& request) {
  return {fractions[0] * static_cast<float>(request.columns),
          fractions[1] * static_cast<float>(request.rows)};
}

// The start of a peak's ragged output row. One ColourDescriptor for each view follows it.
struct PeakRecord {
  int32_t word_count;  // 1 if the peak is not detected, so that the rest is not downloaded.
  float score;
  float point[2];  // As fractions of the map.
  float memory[kWidth];
};

// The first axis of `colours` is the view, and that of the other tensors is the peak.
at::Tensor PackPeaks(const at::Tensor& is_detected, const at::Tensor& scores,
                     const at::Tensor& points, const at::Tensor& memories,
                     const at::Tensor& colours) {
  const at::Tensor payload =
      at::cat({scores.view(at::kInt), points.view(at::kInt), memories.view(at::kInt),
               colours.transpose(0, 1).flatten(1).view(at::kInt)},
              1);
  return at::cat({is_detected.to(at::kInt).mul(payload.size(1)).add(1), payload}, 1);
}

// `rows` are from PackPeaks, in descending order of score.
std::vector<BevResult::Peak> UnpackPeaks(const at::Tensor& rows, const BevRequest& request) {
  const size_t colour_bytes = request.views.size() * sizeof(ColourDescriptor);
  TORCH_CHECK(rows.size(1) * sizeof(int32_t) == sizeof(PeakRecord) + colour_bytes);
  std::vector<BevResult::Peak> peaks;
  for (int64_t i = 0; i < rows.size(0); ++i) {
    const int32_t* row = rows.const_data_ptr<int32_t>() + i * rows.size(1);
    if (row[0] == 1) break;
    PeakRecord record;
    std::memcpy(&record, row, sizeof(record));
    std::vector<ColourDescriptor> descriptors(request.views.size());
    std::memcpy(static_cast<void*>(descriptors.data()), row + sizeof(record) / sizeof(int32_t),
                colour_bytes);
    peaks.push_back({{ToMapPoint(record.point, request), {record.memory, record.memory + kWidth}},
                     record.score,
                     std::move(descriptors)});
  }
  return peaks;
}

class MvTrackTrans final : public BevModel {
 public:
  MvTrackTrans(const nn::Weights& root, const Config& config, std::shared_ptr<nn::Device> device)
      : config_(config),
        device_(std::move(device)),
        execution_(root.execution()),
        network_(root, config),
        sampling_grids_(config.top_m, *device_) {}

  ModelSpec spec() const override { return {config_.cell_m, kWidth, config_.max_default_cells}; }

  BevResult RunInference(const BevRequest& request) const override {
    BevResult result;
    nn::RunInInferenceMode([&] {
      device_->RunWithOomRetry([&] { result = ReadResult(RunNetwork(request), request); });
    });
    return result;
  }

 private:
  enum Input {
    kCrops,
    kHostCrops,
    kImageSizes,
    kCameras,
    kGridAddresses,
    kTrackPoints,
    kTrackFeatures,
    kTrackMask
  };
  enum Output { kPeaks, kPredictedPoints, kTrackMemories };

  // Calls function(images, index of the first view) for all views, and concatenates the results.
  // The GPU passes `all_images`. The CPU leaves that undefined and crops one view at a time, to
  // save memory.
  static nn::Tensors MapViews(
      const nn::Tensors& in, const at::Tensor& all_images,
      const std::function<nn::Tensors(const at::Tensor&, int64_t)>& function) {
    if (all_images.defined()) return function(all_images, 0);
    const int64_t views = in[kCrops].size(0);
    nn::Tensors outputs;
    for (int64_t view = 0; view < views; ++view) {
      const nn::Tensors parts =
          function(nn::CropAndNormalise(in[kCrops].narrow(0, view, 1),
                                        in[kHostCrops].narrow(0, view, 1), kViewResampling),
                   view);
      for (size_t i = 0; i < parts.size(); ++i) {
        nn::Shape shape = parts[i].sizes().vec();
        shape[0] = views;
        if (view == 0) outputs.push_back(at::empty(shape, parts[i].options()));
        outputs[i].narrow(0, view, 1).copy_(parts[i]);
      }
    }
    return outputs;
  }

  nn::Tensors ComputeOutputs(const nn::Tensors& in, const nn::BevLayout& layout) const {
    const at::Tensor all_images =
        !device_->DividesWork() ? nn::CropAndNormalise(in[kCrops], in[kHostCrops], kViewResampling)
                                : at::Tensor();
    const nn::Tensors view_outputs =
        MapViews(in, all_images, [&](const at::Tensor& images, int64_t) {
          auto [parts, logits, keys, key_mask, features] =
              network_.views(nn::MoveToDevice(images, execution_), *device_);
          parts.insert(parts.end(), {keys, key_mask});
          return parts;
        });
    const nn::VoxelCoordinates grid(in[kGridAddresses],
                                    CountGridVoxels(layout.rows, layout.columns));
    const Memory memory =
        network_.bev(view_outputs, grid, MakePyramid(layout.rows, layout.columns), *device_);

    const Peaks peaks(network_.heatmap(memory, *device_), kMaxPeaks);
    const at::Tensor centres = ComputeCellCentres(layout.rows, layout.columns, grid.device())
                                   .index_select(0, peaks.cells[0]);
    const at::Tensor scores = peaks.scores.view({-1, 1});
    const at::Tensor is_detected = scores.ge(kMinPeakScore);
    // The other peaks get empty boxes, which are not sampled.
    const at::Tensor boxes =
        nn::ProjectPersonBoxes(centres, layout, in[kCameras], in[kImageSizes]).mul(is_detected);
    const at::Tensor colours =
        MapViews(in, all_images, [&](const at::Tensor& images, int64_t first) -> nn::Tensors {
          const int64_t count = images.size(0);
          return {nn::ComputeStripeColours(images, in[kImageSizes].narrow(0, first, count),
                                           boxes.narrow(0, first, count))};
        })[0];

    const at::Tensor& points = in[kTrackPoints];
    const at::Tensor offsets =
        network_.offsets({points, in[kTrackFeatures], in[kTrackMask]}, view_outputs[kLevels],
                         view_outputs[kLevels + 1], memory, *device_);
    const nn::Tensors memories = SampleTrackFeatures(memory, at::cat({centres, points}))
                                     .split_with_sizes({centres.size(0), points.size(0)});
    return {PackPeaks(is_detected, scores, centres, memories[0], colours), points.sub(offsets),
            memories[1]};
  }

  nn::Tensors RunNetwork(const BevRequest& request) const {
    std::vector<kernels::Crop> crops;
    std::vector<kernels::VoxelCamera> cameras;
    nn::Tensors grids;  // Keeps them alive if the cache evicts them.
    for (const BevRequest::View& view : request.views) {
      crops.push_back(view.crop);
      cameras.push_back(view.camera);
      grids.push_back(sampling_grids_.GetOrCompute(request, view));
    }
    const auto [points, track_features, valid_mask] =
        MakeTrackTensors(request, device_->is_asynchronous() ? kMinGpuTrackCount : 1);
    const nn::StagedCrops staged(crops, kViewResampling, static_cast<int>(config_.image_width),
                                 static_cast<int>(config_.image_height), *device_);
    const nn::BevLayout layout{request.rows, request.columns, config_.cell_m};
    return device_->Run(
        c10::str(this, " BEV ", request.rows, "x", request.columns),
        {staged.crops, staged.host_crops, ListSourceSizes(crops),
         nn::AsBytes<kernels::VoxelCamera>(cameras), nn::VoxelCoordinates::ListAddresses(grids),
         points, track_features, valid_mask},
        [&](const nn::Tensors& in) { return ComputeOutputs(in, layout); });
  }

  static BevResult ReadResult(const nn::Tensors& out, const BevRequest& request) {
    BevResult result{UnpackPeaks(out[kPeaks], request)};
    for (int64_t i = 0; i < std::ssize(request.tracks); ++i) {
      const float* memory = out[kTrackMemories].const_data_ptr<float>() + i * kWidth;
      result.tracks.push_back(
          {ToMapPoint(out[kPredictedPoints].const_data_ptr<float>() + 2 * i, request),
           {memory, memory + kWidth}});
    }
    return result;
  }

  Config config_;
  std::shared_ptr<nn::Device> device_;
  nn::ExecutionOptions execution_;
  Network network_;
  mutable SamplingGridCache sampling_grids_;
};

}  // namespace
}  // namespace mvtracktrans

std::unique_ptr<BevModel> LoadMvTrackTrans(std::shared_ptr<const nn::TensorStore> store,
                                           const mvtracktrans::Config& config,
                                           nn::Precision precision,
                                           std::shared_ptr<nn::Device> device) {
  const nn::Weights root(std::move(store), {precision, device->on_gpu()});
  return std::make_unique<mvtracktrans::MvTrackTrans>(root, config, std::move(device));
}

}  // namespace epipole::models
