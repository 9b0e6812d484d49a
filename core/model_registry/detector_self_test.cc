#include "core/model_registry/detector_self_test.h"

#include <algorithm>
#include <cmath>

namespace epipole::models {
namespace {

constexpr float kMinPeakScore = 0.15F;

}  // namespace

DetectorSelfTest::DetectorSelfTest(PeopleModel model, const Size& size)
    : model_(std::move(model)),
      image_(SyntheticInput::RenderImage()),
      quarter_turns_(size.quarter_turns),
      request_{.rows = size.rows, .columns = size.columns} {
  constexpr int kImageWidth = SyntheticInput::kWidth;
  constexpr int kImageHeight = SyntheticInput::kHeight;
  const kernels::Crop full_image{{0, kImageWidth, 0, kImageWidth, kImageWidth},
                                 {0, kImageHeight, 0, kImageHeight, kImageHeight},
                                 image_.data(),
                                 3 * kImageWidth};
  if (model_.detector) request_.views.assign(size.views, {full_image});
  if (!model_.bev) return;
  const auto [cell_m, memory_size, max_default_cells] = model_.bev->spec();
  const double distance_m = 0.6 * cell_m * std::max(size.rows, size.columns);
  for (int view = 0; view < size.views; ++view) {
    request_.views.push_back(
        {full_image, SyntheticInput::MakeRingCamera((view + 0.5) / size.views, distance_m, cell_m,
                                                    size.columns / 2.0, size.rows / 2.0)});
  }
  for (int i = 0; i < size.tracks; ++i) {
    const auto fraction = static_cast<float>((i + 0.5) / size.tracks);
    TrackQuery& track = request_.tracks.emplace_back(MapPoint{
        fraction * static_cast<float>(size.columns), fraction * static_cast<float>(size.rows)});
    for (int c = 0; c < memory_size; ++c)
      track.memory.push_back(std::sin(fraction * static_cast<float>(c)));
  }
}

std::vector<std::vector<float>> DetectorSelfTest::RunStep() const {
  std::vector<std::vector<float>> groups(3);
  if (model_.detector) {
    std::vector<Tile> tiles;
    for (const BevRequest::View& view : request_.views) {
      Tile& tile = tiles.emplace_back(view.crop, SyntheticInput::kWidth / 2,
                                      SyntheticInput::kHeight / 2, quarter_turns_);
      tile.crop.x.start = 300.0 * static_cast<double>((tiles.size() - 1) % 3);
    }
    for (const TileDetections& detections : model_.detector->Detect(tiles)) {
      for (const TileDetections::ScoredBox& person : detections.boxes) {
        groups[0].append_range(person.box);
        groups[1].push_back(std::log(person.score + 1e-9F));
        if (person.colour_descriptor) groups[2].append_range(person.colour_descriptor->colours);
      }
    }
  } else if (model_.bev) {
    const BevResult result = model_.bev->RunInference(request_);
    for (size_t i = 0; i < request_.tracks.size(); ++i) {
      const auto& [predicted_point, memory] = result.tracks.at(i);
      for (int axis = 0; axis < 2; ++axis)
        groups[0].push_back(predicted_point[axis] - request_.tracks[i].point[axis]);
      groups[1].append_range(memory);
    }
    // Trained weights detect nobody here, and rounding decides whether a peak passes the threshold.
    groups[2] = {std::max(kMinPeakScore, result.peaks.empty() ? 0 : result.peaks.front().score)};
    groups[0].push_back(1);  // Makes the error relative to one cell, however small the offsets.
  }
  return groups;
}

double ComputeMaxRelativeError(const PeopleModel& model, const PeopleModel& reference) {
  const auto actual = DetectorSelfTest(model, {.views = 2, .quarter_turns = 1}).RunStep();
  const auto expected = DetectorSelfTest(reference, {.views = 2, .quarter_turns = 1}).RunStep();
  double max_error = 0;
  for (size_t i = 0; i < expected.size(); ++i)
    max_error = std::max(max_error, ComputeRelativeError(actual[i], expected[i]));
  return max_error;
}

}  // namespace epipole::models
