// Reads a job's frame sets, and encodes them as requests.
#pragma once

#include <memory>
#include <optional>

#include "cli/track/track_jobs.h"
#include "clients/cpp/session.h"
#include "core/media/sources/scene_reader.h"
#include "core/media/video/preview_decoder.h"

namespace epipole::cli {

// The source of a job's frame sets: recordings or live cameras.
class FrameSetSource {
 public:
  struct Step {
    int64_t number = 0;
    SceneReader::Images images;  // Empty if no live camera has a new frame yet.
  };

  static absl::StatusOr<std::unique_ptr<FrameSetSource>> Open(const TrackJob& job,
                                                              const TrackFlags& flags);
  virtual ~FrameSetSource() = default;

  virtual const Rig& rig() const = 0;
  virtual bool is_live() const = 0;
  virtual bool IsCameraConnected(size_t /*camera*/) const { return true; }
  virtual int64_t expected_steps() const { return 0; }  // 0 if unknown.

  // Returns nullopt at the end of the input.
  virtual absl::StatusOr<std::optional<Step>> ReadNext() = 0;
  // Makes a live ReadNext return early. May be called on any thread.
  virtual void InterruptRead() {}
  // Returns the messages for the user since the last call.
  virtual std::vector<std::string> TakeWarnings() = 0;
};

// Converts a step's packets, images or detections to a request. With --regions, the frames have no
// pixels until EncodeRegions.
v1::FrameSet EncodeFrames(const FrameSetSource::Step& step, const Rig& rig,
                          const TrackFlags& flags);

// Call after the step's target updates are added to `frames`. Does nothing without --regions.
void EncodeRegions(const FrameSetSource::Step& step, const Rig& rig, const TrackFlags& flags,
                   client::Session& session, v1::FrameSet& frames);

// Returns each camera's pixels, or none. Call for every step, with one decoder for each camera.
std::vector<cv::Mat> DecodePreviews(const FrameSetSource::Step& step,
                                    std::span<PreviewDecoder> decoders);

// Returns null if `quality` is unset.
client::JpegEncoder MakeJpegEncoder(std::optional<int> quality);

}  // namespace epipole::cli
