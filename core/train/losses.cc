#include "core/train/losses.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>

#include "core/eval/clear_mot.h"
#include "core/models/mitracker/network.h"
#include "core/models/mvtracktrans/network.h"
#include "core/tracking/mot/bev_grid.h"
#include "core/train/samples.h"

namespace epipole::train {
namespace {

namespace mv = models::mvtracktrans;

constexpr double kBevLossWeight = 10;
constexpr double kGateM = 0.5;
constexpr int64_t kMaxModaPeaks = 500;

std::optional<double> ComputeModa(const at::Tensor& logits, const NamedTensors& batch,
                                  double cell_m) {
  const int64_t rows = logits.size(1), columns = logits.size(2);
  const auto to_metres = [&](const at::Tensor& fractions) {
    GroundPoints points;
    for (const at::Tensor& fraction : fractions.cpu().unbind()) {
      points.emplace_back(absl::StrCat(points.size()),
                          cell_m * Eigen::Vector2d(fraction[0].item<double>() * columns,
                                                   fraction[1].item<double>() * rows));
    }
    return points;
  };
  if (batch.at("points").numel() == 0) return std::nullopt;
  const mv::Peaks peaks(logits.masked_fill(batch.at("bev_mask").eq(0), -20), kMaxModaPeaks);
  const at::Tensor detected = peaks.cells.masked_select(peaks.scores.gt(BevGrid::kEvenOddsScore));
  ClearMotAccumulator accuracy(kGateM);
  accuracy.Add(
      to_metres(batch.at("points")),
      to_metres(mv::ComputeCellCentres(rows, columns, logits.device()).index_select(0, detected)));
  return accuracy.ComputeMota();
}

}  // namespace

at::Tensor ComputeFocalLoss(const at::Tensor& probabilities, const at::Tensor& ground_truth,
                            const at::Tensor& loss_mask) {
  const at::Tensor p = probabilities.clamp(1e-4, 1 - 1e-4);
  const at::Tensor q = p.neg().add(1);
  at::Tensor peaks = ground_truth.eq(1).to(at::kFloat);
  at::Tensor negative_weights = ground_truth.neg().add(1).pow(4);
  if (loss_mask.defined()) {
    peaks = peaks.mul(loss_mask);
    negative_weights = negative_weights.mul(loss_mask);
  }
  const at::Tensor cells =
      peaks.mul(q.square()).mul(p.log()).add(negative_weights.mul(p.square()).mul(q.log()));
  return cells.sum().neg().div(peaks.sum().clamp_min(1));
}

Overlaps::Overlaps(const at::Tensor& a, const at::Tensor& b) {
  const auto top_left = [](const at::Tensor& box) { return box.narrow(-1, 0, 2); };
  const auto bottom_right = [](const at::Tensor& box) { return box.narrow(-1, 2, 2); };
  const auto area = [](const at::Tensor& from, const at::Tensor& to) {
    const at::Tensor size = to.sub(from).clamp_min(0);
    return size.select(-1, 0).mul(size.select(-1, 1));
  };
  const at::Tensor intersection =
      area(top_left(a).maximum(top_left(b)), bottom_right(a).minimum(bottom_right(b)));
  const at::Tensor union_area =
      area(top_left(a), bottom_right(a)).add(area(top_left(b), bottom_right(b))).sub(intersection);
  const at::Tensor enclosing_area =
      area(top_left(a).minimum(top_left(b)), bottom_right(a).maximum(bottom_right(b)));
  iou = intersection.div(union_area);
  giou = iou.sub(enclosing_area.sub(union_area).div(enclosing_area));
}

at::Tensor WeightByUncertainty(const at::Tensor& loss, const at::Tensor& log_variance) {
  return log_variance.neg().exp().mul(loss).add(log_variance);
}

void DrawGaussian(const at::Tensor& map, int64_t column, int64_t row, double sigma,
                  int64_t radius) {
  auto cells = map.accessor<float, 2>();
  for (int64_t y = std::max<int64_t>(0, row - radius); y <= std::min(map.size(0) - 1, row + radius);
       ++y) {
    for (int64_t x = std::max<int64_t>(0, column - radius);
         x <= std::min(map.size(1) - 1, column + radius); ++x) {
      const auto squared = static_cast<double>((x - column) * (x - column) + (y - row) * (y - row));
      cells[y][x] =
          std::max(cells[y][x], static_cast<float>(std::exp(-squared / (2 * sigma * sigma))));
    }
  }
}

// This is always the smallest root of the rule's three quadratics. Trackers divide it by 2 rather
// than 2a, and their published results depend on that.
int64_t ComputeCornerNetRadius(double width, double height) {
  constexpr double kOverlap = 0.7;
  const double a = 4 * kOverlap;
  const double b = -2 * kOverlap * (width + height);
  const double c = (kOverlap - 1) * width * height;
  return static_cast<int64_t>((b + std::sqrt(b * b - 4 * a * c)) / 2);
}

NamedTensors ComputeBoxLosses(const at::Tensor& maps, const at::Tensor& scores,
                              const at::Tensor& boxes, const at::Tensor& visible, bool at_peak) {
  const int64_t grid = maps.size(1);
  const at::Tensor cells = maps.flatten(1, 2);
  const at::Tensor indices = at::arange(grid, maps.options());
  const at::Tensor positions =
      at::stack({indices.expand({grid, -1}), indices.unsqueeze(1).expand({-1, grid})}, 2)
          .flatten(0, 1);
  const at::Tensor centres = positions.add(cells.narrow(2, 3, 2)).div(grid);
  const at::Tensor half = cells.narrow(2, 1, 2).div(2);
  const at::Tensor predicted = at::cat({centres.sub(half), centres.add(half)}, 2);
  const at::Tensor ground_truth = boxes.unsqueeze(1);

  const at::Tensor probabilities = cells.select(2, 0);
  const at::Tensor peak =
      at::zeros_like(probabilities).scatter_(1, probabilities.argmax(1, true), 1);
  const at::Tensor centre = ground_truth.narrow(2, 0, 2)
                                .add(ground_truth.narrow(2, 2, 2))
                                .mul(grid / 2.0)
                                .clamp(0, grid - 1);
  const at::Tensor bilinear = positions.sub(centre).abs().neg().add(1).clamp_min(0).prod(2);
  const auto weighted_mean = [&](const at::Tensor& values, const at::Tensor& cell_weights) {
    return values.mul(cell_weights).sum(1).mul(visible).sum().div(visible.sum().clamp_min(1));
  };
  const at::Tensor& box_weights = at_peak ? peak : bilinear;
  const Overlaps overlaps(predicted, ground_truth);
  return {{"score", ComputeFocalLoss(maps.select(3, 0), scores)},
          {"giou", weighted_mean(overlaps.giou.neg().add(1), box_weights)},
          {"l1", weighted_mean(predicted.sub(ground_truth).abs().mean(2), box_weights)},
          {"iou", weighted_mean(overlaps.iou, peak)}};
}

NamedTensors ComputeSotBatchLosses(const SotOptions& options, const nn::Weights& weights,
                                   const NamedTensors& batch, nn::Device& device) {
  using models::mitracker::Network;
  using namespace std::string_literals;
  const models::mitracker::Config& config = options.network;
  const Network network(weights, config, device);
  Network::Inputs inputs{.templates = batch.at("templates"),
                         .return_bev_heatmap = options.bev_weight > 0,
                         .return_unrefined = true};
  inputs.previous_tokens = inputs.templates.new_zeros(
      {inputs.templates.size(0), config.TemporalTokenCount(), config.width});
  const bool fused = batch.contains("groups");
  for (int64_t i = 0; fused && i < batch.at("groups").numel(); ++i)
    inputs.group_sizes.push_back(batch.at("groups")[i].item<int64_t>());

  NamedTensors sums;
  const auto add = [&](const std::string& name, const at::Tensor& value) {
    sums[name] = sums.contains(name) ? sums[name].add(value) : value;
  };
  const auto add_loss = [&](const std::string& name, const at::Tensor& value, double weight) {
    add(name, value.div(kSearchFrames));
    if (weight > 0) add(kLoss, value.mul(weight));
  };
  const std::map<std::string, double> box_weights = {
      {"score", 1}, {"giou", options.giou_weight}, {"l1", options.l1_weight}, {"iou", 0}};
  for (int64_t frame = 0; frame < kSearchFrames; ++frame) {
    const auto get_input = [&](const char* name) { return batch.at(name)[frame]; };
    inputs.searches = get_input("searches");
    if (fused) inputs.cameras = get_input("cameras");
    const Network::Outputs out = network(inputs, device);
    for (const auto& [prefix, maps, visibility] :
         {std::tuple(""s, out.maps, out.visibility),
          std::tuple("unrefined "s, out.unrefined_maps, out.unrefined_visibility)}) {
      if (!maps.defined()) continue;
      for (const auto& [name, value] :
           ComputeBoxLosses(maps, get_input("scores"), get_input("boxes"), get_input("visible"),
                            options.boxes_at_peak)) {
        add_loss(prefix + name, value, box_weights.at(name));
      }
      add_loss(
          prefix + "visibility",
          at::binary_cross_entropy_with_logits(visibility.to(at::kFloat), get_input("visible")),
          options.visibility_weight);
    }
    if (out.bev_heatmap.defined())
      add_loss("bev",
               ComputeFocalLoss(out.bev_heatmap, get_input("bev"), get_input("has_position")),
               options.bev_weight);
    // As in inference, only a view in which the target is visible updates its temporal tokens.
    if (config.PropagatesTokens())
      inputs.previous_tokens =
          out.temporal_tokens.detach().mul(get_input("visible").view({-1, 1, 1}));
  }
  return sums;
}

NamedTensors ComputeMotLosses(const MotPrediction& predicted, const NamedTensors& batch,
                              const nn::Weights& weights) {
  const at::Tensor bev_loss =
      ComputeFocalLoss(predicted.bev_logits.sigmoid(), batch.at("bev"), batch.at("bev_mask"));
  const at::Tensor views =
      ComputeFocalLoss(predicted.view_logits.sigmoid(), batch.at("views"), batch.at("views_mask"));
  at::Tensor total =
      WeightByUncertainty(bev_loss.mul(kBevLossWeight), weights.Read(kBevLogVariance, {}))
          .add(views.div(predicted.view_logits.size(0)));
  NamedTensors losses = {{"ground", bev_loss}, {"views", views}};
  if (predicted.offsets.defined()) {
    losses["offsets"] = predicted.offsets.sub(batch.at("offsets")).abs().mean();
    total = total.add(WeightByUncertainty(losses["offsets"], weights.Read(kOffsetLogVariance, {})));
  }
  losses[kLoss] = total;
  return losses;
}

NamedTensors ComputeMotBatchLosses(const MotOptions& options, const nn::Weights& weights,
                                   const NamedTensors& batch, nn::Device& device) {
  const mv::Network network(weights, options.network);
  const at::Tensor& ground_truth = batch.at("bev");
  const kernels::Pyramid pyramid = mv::MakePyramid(static_cast<int>(ground_truth.size(1)),
                                                   static_cast<int>(ground_truth.size(2)));
  const auto encode_frame = [&](const std::string& prefix) {
    auto views = network.views(weights.MoveToDevice(batch.at(prefix + "images")), device);
    const mv::Memory memory =
        network.bev(views.levels, batch.at(prefix + "sampling_grids"), pyramid, device);
    return std::pair(std::move(views), memory);
  };
  const auto [views, memory] = encode_frame("");
  MotPrediction predicted{network.heatmap(memory, device), views.logits};
  if (batch.contains("offsets")) {
    const at::Tensor& points = batch.at("previous_points");
    const auto sample_track_features = [&] {
      const c10::NoGradGuard no_grad;
      return mv::SampleTrackFeatures(encode_frame("previous_").second, points);
    };
    const at::Tensor keys = views.features.flatten(0, 2).index_select(0, batch.at("key_cells"));
    predicted.offsets =
        network.offsets({points, sample_track_features(), points.new_ones(points.size(0))}, keys,
                        points.new_ones(keys.size(0)), memory, device);
  }
  NamedTensors metrics = ComputeMotLosses(predicted, batch, weights);
  if (nn::TrainingModeGuard::IsActive()) return metrics;
  if (const auto moda = ComputeModa(predicted.bev_logits, batch, options.network.cell_m))
    metrics["moda"] = at::full({}, *moda, at::kFloat);
  return metrics;
}

}  // namespace epipole::train
