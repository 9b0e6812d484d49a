#include "core/models/detr/detr_model.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <bit>
#include <map>
#include <ranges>
#include <tuple>

#include "core/models/detr/network.h"
#include "core/models/tensors.h"
#include "core/nn/layers/kernel_ops.h"
#include "core/nn/layers/person_colours.h"

namespace epipole::models {
namespace {

constexpr auto kTileResampling = kernels::Resampling::kAveraged;
constexpr int kPersonClass = 1;
// DETR is overconfident: many of its boxes that score 0.9 are parts or repeats of others.
constexpr float kOddsDivisor = 7;
// A GPU has one graph for each power of two up to this, and for each tile size.
constexpr size_t kMaxGraphTiles = 8;
// The tracker's tile sizes for a 16:9 image, a 4:3 image and a higher-resolution region.
constexpr std::pair<int, int> kCommonTileSizes[] = {{960, 544}, {832, 640}, {768, 384}};

// Returns how many of `tile_count` tiles a GPU runs next. A padding tile costs about half as much
// as another graph replay, so a batch has at most one.
size_t ChooseGraphTileCount(size_t tile_count) {
  tile_count = std::min(tile_count, kMaxGraphTiles);
  return std::has_single_bit(tile_count + 1) ? tile_count : std::bit_floor(tile_count);
}

// Converts boxes from centre and size to edges, and undoes `quarter_turns` anticlockwise rotations.
at::Tensor ToUnrotatedEdges(const at::Tensor& boxes, int quarter_turns) {
  const at::Tensor centres = boxes.narrow(2, 0, 2);
  const at::Tensor sizes = boxes.narrow(2, 2, 2);
  at::Tensor edges = at::cat({centres.sub(sizes, 0.5), centres.add(sizes, 0.5)}, 2);
  for (int i = 0; i < quarter_turns; ++i) {
    const nn::Tensors edge = edges.unbind(2);
    edges = at::stack({edge[3].neg().add(1), edge[0], edge[1].neg().add(1), edge[2]}, 2);
  }
  return edges;
}

// `outputs` are a batch's scores, box edges and stripe colours.
TileDetections ReadDetections(const nn::Tensors& outputs, int64_t tile) {
  const auto scores = outputs[0].accessor<float, 2>();
  const auto edges = outputs[1].accessor<float, 3>();
  TileDetections detections;
  detections.boxes.reserve(scores.size(1));
  for (int64_t i = 0; i < scores.size(1); ++i) {
    const float raw_score = scores[tile][i];
    const auto edge = edges[tile][i];
    detections.boxes.push_back({{edge[0], edge[1], edge[2], edge[3]},
                                raw_score / (raw_score + (1 - raw_score) * kOddsDivisor),
                                ReadColourDescriptor(outputs[2], tile, i)});
  }
  return detections;
}

class Detr final : public ObjectDetector {
 public:
  Detr(const nn::Weights& root, std::shared_ptr<nn::Device> device)
      : device_(std::move(device)), execution_(root.execution()), network_(root) {}

  std::vector<TileDetections> Detect(std::span<const Tile> tiles) const override {
    // One tile per worker is fastest, so only the remainder is batched and split across workers.
    const size_t unbatched_count = tiles.size() - tiles.size() % device_->workers().size();
    std::map<std::tuple<bool, int, int, int>, nn::Device::BatchGroup> by_size;
    for (size_t i = 0; i < tiles.size(); ++i) {
      const bool unbatched = i < unbatched_count && device_->DividesWork();
      auto& group = by_size[{unbatched, tiles[i].width, tiles[i].height, tiles[i].quarter_turns}];
      group.items.push_back(i);
      group.cpu_batch_size = unbatched ? 1 : 0;
      group.low_priority = unbatched;
    }
    const auto groups = by_size | std::views::values | std::ranges::to<std::vector>();
    std::vector<TileDetections> results(tiles.size());
    device_->RunBatches(groups, [&](std::span<const size_t> batch) {
      while (!batch.empty()) {
        const size_t count = ChooseGraphTileCount(batch.size());
        RunBatch(tiles, batch.first(count), results);
        batch = batch.subspan(count);
      }
    });
    return results;
  }

  void WarmUp() const override {
    static constexpr uint8_t kPixel[3] = {};
    constexpr kernels::Crop kCrop{{0, 1, 0, 1, 1}, {0, 1, 0, 1, 1}, kPixel, sizeof(kPixel)};
    device_->Precapture([&] {
      // The largest batch comes first, so that the other graphs reuse its memory.
      for (size_t count = kMaxGraphTiles; count > 0; count /= 2) {
        for (const auto& [width, height] : kCommonTileSizes)
          Detect(std::vector(count, Tile{kCrop, width, height}));
      }
    });
  }

 private:
  void RunBatch(std::span<const Tile> tiles, std::span<const size_t> batch,
                std::vector<TileDetections>& results) const {
    std::vector<kernels::Crop> crops;
    for (const size_t i : batch) crops.push_back(tiles[i].crop);
    crops.resize(std::bit_ceil(batch.size()), tiles[batch.back()].crop);
    const auto& [crop, width, height, turns] = tiles[batch.front()];
    const nn::StagedCrops staged(crops, kTileResampling, width, height, *device_);
    const nn::Tensors out = device_->Run(
        c10::str(this, " turned ", turns),
        {staged.crops, staged.host_crops, ListSourceSizes(crops)},
        [&](const nn::Tensors& in) -> nn::Tensors {
          const at::Tensor images = nn::CropAndNormalise(in[0], in[1], kTileResampling);
          const at::Tensor upright = turns == 0 ? images : images.rot90(turns, {1, 2});
          const auto [logits, boxes] = network_(nn::MoveToDevice(upright, execution_), *device_);
          const at::Tensor edges = ToUnrotatedEdges(boxes, turns);
          return {logits.softmax(2).select(2, kPersonClass), edges,
                  nn::ComputeStripeColours(images, in[2], edges.clamp(0, 1))};
        });
    for (int64_t i = 0; i < std::ssize(batch); ++i) {
      results[batch[i]] = ReadDetections(out, i);
    }
  }

  std::shared_ptr<nn::Device> device_;
  nn::ExecutionOptions execution_;
  detr::Network network_;
};

}  // namespace

bool IsDetr(const nn::TensorStore& store) {
  return store.FindShape("model.query_position_embeddings.weight").has_value();
}

std::unique_ptr<ObjectDetector> LoadDetr(std::shared_ptr<const nn::TensorStore> store,
                                         nn::Precision precision,
                                         std::shared_ptr<nn::Device> device) {
  const nn::Weights root(std::move(store), {precision, device->on_gpu()});
  return std::make_unique<Detr>(root, std::move(device));
}

}  // namespace epipole::models
