// The network interfaces of the multi-object tracker: a detector for images, or a bird's-eye-view
// (BEV) model. Methods are thread-safe and throw on failure.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/models/object_model.h"
#include "core/types/colour_descriptor.h"

namespace epipole::models {

// A crop of an image, and the network's input size for it.
struct Tile {
  kernels::Crop crop;
  int width = 0;
  int height = 0;
  int quarter_turns = 0;  // Anticlockwise, so that people are upright.
};

struct TileDetections {
  struct ScoredBox {
    NormalisedBox box;                                  // Relative to the unrotated crop.
    float score;                                        // The probability that it is a person.
    std::optional<ColourDescriptor> colour_descriptor;  // Of the part that is within the crop.
  };
  std::vector<ScoredBox> boxes;
};

class ObjectDetector {
 public:
  virtual ~ObjectDetector() = default;
  // On the CPU, the result for a tile does not depend on the others.
  virtual std::vector<TileDetections> Detect(std::span<const Tile> tiles) const = 0;
  // Captures the GPU graphs of common requests, so that no session waits for them.
  virtual void WarmUp() const {}
};

// Column and row on the BEV map, where (0, 0) is the corner of the first cell.
using MapPoint = std::array<float, 2>;

// A track's point on the map, and the model's features there.
struct TrackQuery {
  MapPoint point;
  FeatureVector memory;

  bool operator==(const TrackQuery&) const = default;
};

// One step's images from all cameras that have a frame. `views` must not be empty.
struct BevRequest {
  struct View {
    kernels::Crop crop;  // Covers the full image.
    // Projects a map point and a height in metres, passed as ProjectVoxel's column, row and layer.
    kernels::VoxelCamera camera;
  };
  std::vector<View> views;
  int rows = 0;  // Multiples of BevModel::kSideMultiple.
  int columns = 0;
  std::vector<TrackQuery> tracks;  // From the previous step.
};

struct BevResult {
  struct Peak {
    TrackQuery query;
    float score;  // From 0 to 1.
    // For each view of the request, those of the ProjectCylinder box at the nominal height.
    // Meaningless where that box is outside the image. Empty if the model computes none.
    std::vector<ColourDescriptor> colour_descriptors;
  };
  struct Track {
    MapPoint predicted_point;
    FeatureVector memory;  // This step's features at the previous point.
  };
  std::vector<Peak> peaks;
  std::vector<Track> tracks;
};

class BevModel {
 public:
  static constexpr int kSideMultiple = 4;
  struct ModelSpec {
    double cell_m;
    int memory_size;
    int64_t max_default_cells = 60'000;  // Limits an area that the user did not specify.
  };

  virtual ~BevModel() = default;
  virtual ModelSpec spec() const = 0;
  virtual BevResult RunInference(const BevRequest& request) const = 0;
  virtual void WarmUp() const {}  // As ObjectDetector::WarmUp.
};

// At most one is set. With neither, clients must send their own detections.
struct PeopleModel {
  std::shared_ptr<const ObjectDetector> detector;
  std::shared_ptr<const BevModel> bev;
};

}  // namespace epipole::models
