// Pseudo-labels from a teacher tracker, for training a faster network.
#pragma once

#include <span>

#include "core/models/people_model.h"
#include "core/train/dataset.h"

namespace epipole::train {

// The field names are JSON keys in the run directory.
struct TrackPoint {
  int64_t frame;
  std::string person;
  double x, y;
  bool seen;  // False if the position is only a prediction.
};

// Returns the teacher's track points in frame order.
absl::StatusOr<std::vector<TrackPoint>> RunTeacher(const models::PeopleModel& teacher,
                                                   const FrameStore& frame_store,
                                                   const ProgressCallback& on_frame);

absl::Status WriteTrackPoints(std::span<const TrackPoint> points,
                              const std::filesystem::path& file);
absl::StatusOr<std::vector<TrackPoint>> ReadTrackPoints(const std::filesystem::path& file);

// Interpolates each track's short gaps and smooths it. Rarely detected tracks, and the frames just
// before and after a track, become ignore points.
void SmoothPseudoLabels(std::span<const TrackPoint> points, int64_t frame_count, double fps,
                        Sequence& sequence);

}  // namespace epipole::train
