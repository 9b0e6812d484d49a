// docs/training.md describes these, and the presets give their values.
#pragma once

#include <cstdint>

#include "core/models/mitracker/config.h"
#include "core/models/mvtracktrans/config.h"

namespace epipole::train {

struct Optimisation {
  int64_t steps = 0;
  int batch_size = 1;  // Samples per batch, on one core or the GPU.
  int batches_per_step = 1;
  double learning_rate = 0;
  double backbone_learning_rate = 0;
  double weight_decay = 0;
  double max_gradient_norm = 0;  // 0 disables clipping.
  double drop_rate = 0;
  double warm_up_fraction = 0;   // Fraction of `steps`.
  double decay_at_fraction = 0;  // Rates drop tenfold here. 0 selects cosine decay.
};

// Probabilities, except for `brightness`, which is the maximum relative change.
struct Augmentation {
  double grey = 0;
  double colour_swap = 0;
  double brightness = 0;
  double flip = 0;
};

struct SotOptions {
  models::mitracker::Config network{models::mitracker::Config::Kind::kPaper};
  Optimisation stage1, stage2;
  Augmentation augmentation1, augmentation2;
  int frame_gap = 0;
  int max_views = 0;
  double scale_jitter = 0;
  double centre_jitter = 0;
  double occluded_fraction = 0;
  double giou_weight = 0;
  double l1_weight = 0;
  double bev_weight = 0;
  double bev_sigma = 0;
  double visibility_weight = 0;
  bool boxes_at_peak = true;  // Otherwise at the cells around the true centre.
};

struct MotOptions {
  models::mvtracktrans::Config network;
  Optimisation optimisation;  // Its `steps` is an upper limit, unless 0.
  double epochs = 0;
  Augmentation augmentation;
  double image_jitter = 0;  // As a fraction of the image.
  double bev_jitter = 0;    // In cells.
  int frozen_stages = 0;
  double bev_sigma = 0;
  double view_sigma = 0;
  double pair_fraction = 0;  // Samples that include the previous frame, to train the offsets.
};

}  // namespace epipole::train
