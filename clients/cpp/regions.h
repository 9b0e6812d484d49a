// Sends only the image regions that the server's hints request.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "epipole/v1/service.pb.h"

namespace epipole::client {

// A non-owning view of an image with 8 bits per channel.
struct Picture {
  const uint8_t* pixels = nullptr;
  int width = 0;
  int height = 0;
  v1::PixelFormat format = v1::PIXEL_FORMAT_BGR;
  size_t row_bytes = 0;  // Row stride. 0 if the rows have no padding.

  size_t channels() const { return format == v1::PIXEL_FORMAT_GREY ? 1 : 3; }
  size_t stride() const { return row_bytes > 0 ? row_bytes : width * channels(); }
};

using Pictures = std::map<std::string, Picture>;  // By camera id.
using JpegEncoder = std::function<std::string(const Picture&)>;

struct Region {
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;

  bool operator==(const Region&) const = default;
};

// Copies `region` of `image` into `frame`: as a JPEG if `encode` is set, or else as raw pixels.
void SetImage(const Picture& image, const Region& region, const JpegEncoder& encode,
              v1::Frame& frame);

// Records a session's requests and responses, and selects the regions of the next frame set.
class RegionPlanner {
 public:
  // A lossless frame set is cropped by the hints of the result this many requests earlier, even if
  // a later result has arrived. Its pixels, and so all results, are then independent of the
  // server's speed.
  static constexpr int kHintLag = 3;

  explicit RegionPlanner(bool live) : live_(live) {}

  void RecordRequest(const v1::TrackRequest& request);
  void RecordResponse(const v1::TrackResponse& response);

  // Returns whether the response that PlanRegions needs has arrived.
  bool IsReady() const { return live_ || std::ssize(pending_) < kHintLag; }
  // Returns the regions of the next request by camera id. `frames` holds that request's target and
  // rig changes.
  std::map<std::string, Region> PlanRegions(const Pictures& images, const v1::FrameSet& frames);

 private:
  using Sizes = std::map<std::string, std::pair<int, int>>;
  struct Request {
    Sizes sizes;
    bool replaces_rig = false;
  };
  struct Hints {
    int64_t request = 0;
    int64_t last_valid_request = 0;  // Index of the last request that the hints apply to.
    std::map<std::string, v1::Box> boxes;
    Sizes sizes;  // The image sizes that the server has accepted.
  };

  const Hints* FindCurrentHints() const;

  const bool live_;
  int64_t response_count_ = 0;
  int64_t last_change_ = -1;
  Sizes planned_;
  std::deque<Request> pending_;
  std::deque<Hints> hints_;  // Hints of the latest results, newest first.
};

}  // namespace epipole::client
