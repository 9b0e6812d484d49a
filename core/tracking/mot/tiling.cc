#include "core/tracking/mot/tiling.h"

#include <Eigen/Geometry>
#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

namespace epipole {
namespace {

using Eigen::Vector2d;

// These sizes are in the detector's pixels.
constexpr double kFullImagePixels = 960 * 544;
constexpr double kMinFullImageSide = 320;
constexpr double kSmallPersonPixels = 44;
constexpr double kMinTiledPersonPixels = 20;
constexpr double kTileWidth = 768;
constexpr double kTileHeight = 384;
constexpr double kTileOverlap = 110;  // Fits any person who is small at the previous scale.
constexpr double kMaxTileScale = 1;
constexpr double kMinTileZoom = 1.4;

constexpr int kTilingSamplesPerAxis = 64;
constexpr int64_t kMaxTiles = 24;
constexpr size_t kMaxCachedCameras = 4096;
constexpr double kTileScanPeriodSeconds = 2;
constexpr double kMinDetectionScore = 0.05;
constexpr double kDuplicateIoU = 0.7;
constexpr double kSamePersonIoU = 0.4;

int ComputeQuarterTurns(const Calibration& camera) {
  const Vector2d up = camera.rotation.col(2).head<2>();  // The world's z axis, in the image.
  if (up.norm() < 0.3) return 0;  // An overhead camera has no upright orientation.
  if (std::abs(up.x()) > std::abs(up.y())) return up.x() > 0 ? 1 : 3;
  return up.y() > 0 ? 2 : 0;
}

// Returns the boxes of people of nominal height within `area`, on a grid of image positions.
std::vector<Box> SamplePersonBoxes(const Camera& camera, const Box& bounds,
                                   const GroundArea& area) {
  std::vector<Box> boxes;
  for (int row = 0; row < kTilingSamplesPerAxis; ++row) {
    for (int column = 0; column < kTilingSamplesPerAxis; ++column) {
      const Vector2d fraction = Vector2d(column + 0.5, row + 0.5) / kTilingSamplesPerAxis;
      const Vector2d pixel = bounds.top_left + bounds.size.cwiseProduct(fraction);
      const auto point = BackProjectToGround(*camera.calibration, pixel);
      if (!point || !area.Contains(*point)) continue;
      if (const auto box = ProjectCylinder(*camera.calibration, *point, kNominalHeightM))
        boxes.push_back(*box);
    }
  }
  return boxes;
}

// Returns evenly spaced, overlapping integer tiles, centred on `region` and within `bounds`.
std::vector<Box> TileRegion(const Eigen::AlignedBox2d& region, const Box& bounds,
                            const Vector2d& max_size, double overlap) {
  const Vector2d size = max_size.cwiseMin(bounds.size).array().floor();
  const Vector2d span = (region.sizes() - size).cwiseMax(0);
  const Eigen::Array2d gaps = (span.array() / (max_size.array() - overlap)).ceil();
  std::vector<Box> tile_regions;
  for (int row = 0; row <= gaps.y(); ++row) {
    for (int column = 0; column <= gaps.x(); ++column) {
      const Eigen::Array2d fraction = Eigen::Array2d(column, row) / gaps.max(1) - 0.5;
      const Vector2d corner = (region.center() - size / 2).array() + fraction * span.array();
      const Vector2d clamped =
          corner.cwiseMax(bounds.top_left).cwiseMin(bounds.BottomRight() - size);
      tile_regions.push_back({clamped.array().floor(), size});
    }
  }
  return tile_regions;
}

// A tile that shows people who are too small at `previous_scale`.
struct ZoomTile {
  bool NeedsScale(const Box& box) const {
    const double size = box.size.maxCoeff();
    return size * previous_scale < kSmallPersonPixels && size * plan.scale >= kMinTiledPersonPixels;
  }
  bool IsNeededByAny(std::span<const Box> boxes) const {
    return std::ranges::any_of(boxes, [&](const Box& box) {
      return NeedsScale(box) && ComputeOverlapRatio(box, plan.region) > 0.8;
    });
  }

  TilePlan plan;
  double previous_scale;
};

// Returns the tiles that a person somewhere in `area` would need, in order of scale.
std::vector<ZoomTile> ComputeZoomTiles(const Camera& camera, const TilePlan& full_image,
                                       const GroundArea& area) {
  const auto& [bounds, full_scale, quarter_turns] = full_image;
  const std::vector<Box> sampled_boxes = SamplePersonBoxes(camera, bounds, area);
  const Vector2d max_size = quarter_turns % 2 == 0 ? Vector2d(kTileWidth, kTileHeight)
                                                   : Vector2d(kTileHeight, kTileWidth);
  std::vector<ZoomTile> tiles;
  for (double scale = full_scale; scale * kMinTileZoom <= kMaxTileScale;) {
    const double previous_scale = std::exchange(scale, std::min(2 * scale, kMaxTileScale));
    ZoomTile tile{{.scale = scale, .quarter_turns = quarter_turns}, previous_scale};
    Eigen::AlignedBox2d region;
    for (const Box& box : sampled_boxes) {
      if (tile.NeedsScale(box)) region.extend(box.top_left).extend(box.BottomRight());
    }
    if (region.isEmpty()) continue;
    for (const Box& tile_region :
         TileRegion(region, bounds, max_size / scale, kTileOverlap / scale)) {
      tile.plan.region = tile_region;
      if (tile.IsNeededByAny(sampled_boxes)) tiles.push_back(tile);
    }
  }
  return tiles;
}

// Caches ComputeZoomTiles for all sessions, in bounded memory. Thread-safe.
class ZoomTileCache {
 public:
  using Tiles = std::shared_ptr<const std::vector<ZoomTile>>;

  Tiles GetOrCompute(const Camera& camera, const TilePlan& full_image, const GroundArea& area) {
    std::vector<double> key = MakeKey(*camera.calibration, full_image.region, area);
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = tiles_.find(key); found != tiles_.end()) return found->second;
    }
    auto tiles =
        std::make_shared<const std::vector<ZoomTile>>(ComputeZoomTiles(camera, full_image, area));
    const std::lock_guard lock(mutex_);
    if (tiles_.size() == kMaxCachedCameras) tiles_.clear();
    return tiles_[std::move(key)] = std::move(tiles);
  }

 private:
  // A valid camera and area have no NaN, which would break the map's ordering.
  static std::vector<double> MakeKey(const Calibration& calibration, const Box& bounds,
                                     const GroundArea& area) {
    const auto& [intrinsics, lens, rotation, translation] = calibration;
    std::vector<double> key = {static_cast<double>(lens.model())};
    key.append_range(lens.coefficients());
    const auto append = [&](const auto&... matrices) {
      (key.append_range(std::span(matrices.data(), matrices.size())), ...);
    };
    append(intrinsics, rotation, translation, bounds.top_left, bounds.size, area.min_corner,
           area.max_corner);
    return key;
  }

  std::mutex mutex_;
  std::map<std::vector<double>, Tiles> tiles_;
};

// Whether `box` touches an edge of `tile_region` that is not an edge of `bounds`.
bool IsTruncatedByTile(const Box& box, const Box& tile_region, const Box& bounds) {
  const double margin = 0.05 * box.size.maxCoeff();
  const Box padded{box.top_left.array() - margin, box.size.array() + 2 * margin};
  return ComputeOverlapRatio(Intersect(padded, bounds), tile_region) < 0.999;
}

// Non-maximum suppression at kDuplicateIoU.
void RemoveDuplicateDetections(std::vector<Detection>& detections) {
  std::ranges::stable_sort(detections, std::greater(), &Detection::score);
  std::vector<Detection> kept;
  for (const Detection& detection : detections) {
    const auto is_duplicate = [&](const Detection& other) {
      return ComputeIoU(other.box, detection.box) > kDuplicateIoU;
    };
    if (std::ranges::none_of(kept, is_duplicate)) kept.push_back(detection);
  }
  detections = std::move(kept);
}

}  // namespace

std::vector<TilePlan> PlanTiles(const Camera& camera, const Box& bounds, const MotState& mot,
                                double step_s) {
  const int quarter_turns = ComputeQuarterTurns(*camera.calibration);
  const double scale_limit = std::clamp(kMinFullImageSide / bounds.size.minCoeff(), 1.0, 2.0);
  const double scale = std::min(std::sqrt(kFullImagePixels / bounds.Area()), scale_limit);
  std::vector<TilePlan> tiles = {{bounds, scale, quarter_turns}};
  if (scale * kMinTileZoom > kMaxTileScale) return tiles;

  static ZoomTileCache cache;
  const ZoomTileCache::Tiles zoom_tiles = cache.GetOrCompute(camera, tiles[0], mot.area);
  if (zoom_tiles->empty()) return tiles;

  std::vector<Box> tracked_boxes;
  for (const GroundTrack& track : mot.tracks) {
    if (const auto box = ProjectCylinder(*camera.calibration, track.Position(), track.height_m)) {
      if (track.existence > 0 || track.misses.steps == 0) tracked_boxes.push_back(*box);
    }
  }
  const auto period = static_cast<int64_t>(std::clamp(kTileScanPeriodSeconds / step_s, 2.0, 120.0));
  for (int64_t i = 0; i < std::ssize(*zoom_tiles); ++i) {
    const ZoomTile& tile = (*zoom_tiles)[i];
    const bool is_scheduled = (mot.step_count + i) % period == 0 || mot.step_count == 0;
    if (is_scheduled || tile.IsNeededByAny(tracked_boxes)) tiles.push_back(tile.plan);
  }
  if (std::ssize(tiles) > kMaxTiles) {  // Schedule the excess in round-robin order.
    const int64_t skipped = mot.step_count * (kMaxTiles - 1) % (std::ssize(tiles) - 1);
    std::rotate(tiles.begin() + 1, tiles.begin() + 1 + skipped, tiles.end());
    tiles.resize(kMaxTiles);
    std::ranges::stable_sort(tiles, {}, &TilePlan::scale);
  }
  return tiles;
}

std::vector<Detection> MergeTiles(std::span<const TilePlan> tiles,
                                  std::span<const models::TileDetections> results) {
  std::vector<Detection> merged;
  for (auto i = std::ssize(tiles) - 1; i >= 0; --i) {
    const Box& tile_region = tiles[i].region;
    std::vector<Detection> tile_detections;
    for (const auto& [edges, score, colour_descriptor] : results[i].boxes) {
      if (!(score >= kMinDetectionScore)) continue;
      const Vector2d top_left(edges[0], edges[1]);
      const Vector2d bottom_right(edges[2], edges[3]);
      const Box box = Intersect({tile_region.top_left + tile_region.size.cwiseProduct(top_left),
                                 tile_region.size.cwiseProduct(bottom_right - top_left)},
                                tile_region);
      if (box.IsEmpty()) continue;
      if (i > 0 && (IsTruncatedByTile(box, tile_region, tiles[0].region) ||
                    box.size.maxCoeff() * tiles[i].scale > kTileOverlap))
        continue;
      tile_detections.push_back({box, score, colour_descriptor});
    }
    RemoveDuplicateDetections(tile_detections);
    // Each box from a higher-resolution tile suppresses at most one box of this tile.
    std::vector<bool> used(merged.size());
    for (const Detection& detection : tile_detections) {
      int best = -1;
      double overlap = kSamePersonIoU;
      for (int other = 0; other < std::ssize(used); ++other) {
        if (used[other] || ComputeIoU(merged[other].box, detection.box) <= overlap) continue;
        overlap = ComputeIoU(merged[other].box, detection.box);
        best = other;
      }
      if (best < 0) {
        merged.push_back(detection);
        continue;
      }
      used[best] = true;
      merged[best].score = std::max(merged[best].score, detection.score);
    }
  }
  return merged;
}

}  // namespace epipole
