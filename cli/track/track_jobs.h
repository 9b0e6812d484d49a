// The flags of `track`, and its jobs: one for each scene.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/common/backend.h"
#include "cli/common/model_flags.h"
#include "cli/common/scene_flags.h"
#include "core/tracking/track_lifecycle.h"

namespace epipole::cli {

struct TrackFlags {
  std::vector<std::string> inputs;
  CalibrationFlags calibration;
  std::vector<std::string> offsets;
  std::vector<std::string> camera_certificates;
  std::optional<std::filesystem::path> init;
  std::vector<std::string> boxes;
  bool people = false;
  std::vector<double> area;
  SplitFlag split;
  bool restart = false;
  ModelFlags model;
  bool no_consensus = false;
  int views_per_step = 0;
  bool ground_scores = false;
  TrackLifecycle lifecycle;
  ServerFlags servers;
  std::optional<int> jpeg_quality;
  std::optional<std::filesystem::path> output;
  std::optional<std::filesystem::path> export_directory;
  std::optional<std::filesystem::path> render;
  std::string ui;  // HOST:PORT, or empty.
};

struct TrackJob {
  LabelledScene labelled;  // Has labels only if they are needed.
  bool is_multi_scene = false;
  int64_t first_frame = 0;
  int64_t last_frame = INT64_MAX;
  std::optional<GroundArea> area;
  std::optional<std::filesystem::path> output;
};

// Validates the input before any weights are loaded, creates the output directories, and sets the
// flags that depend on the input.
absl::StatusOr<std::vector<TrackJob>> PlanJobs(TrackFlags& flags);

// Runs `jobs` in order on one backend, and stops at the first failure.
absl::Status RunJobs(const TrackFlags& flags, const std::vector<TrackJob>& jobs);

}  // namespace epipole::cli
