// Reduces a segmentation mask to candidates: the box, colour histogram, embedding and cells of each
// large connected component and, since an occluder can split an object, of their union.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "cuda/crop.h"

namespace epipole::kernels {

inline constexpr int kColourLevels = 4;
// For the object's upper and lower half.
inline constexpr int kColourBins = 2 * kColourLevels * kColourLevels * kColourLevels;
inline constexpr int kMaxEmbeddingSize = 256;
inline constexpr int kMaxComponents = 3;
inline constexpr int kCellsPerToken = 4;  // Along each axis.
inline constexpr int kMaxMaskSide = 128;
// The elements of a unit vector are int16 multiples of its inverse, two to a word.
inline constexpr float kUnitVectorScale = 32767;

// The ragged row of int32 words that one mask is reduced to: its length, and then each candidate's
// box (four floats), colour histogram, embedding and bit mask. Larger components come first. If
// there are several, their union follows.
struct CandidateLayout {
  static constexpr int kColoursOffset = 4;
  static constexpr int kEmbeddingOffset = kColoursOffset + kColourBins / 2;

  int side;
  int embedding_size;  // Even, and 0 for none.

  EPIPOLE_HOST_DEVICE int CountCells() const { return side * side; }
  EPIPOLE_HOST_DEVICE int CountMaskWords() const { return (CountCells() + 31) / 32; }
  EPIPOLE_HOST_DEVICE int GetMaskOffset() const { return kEmbeddingOffset + embedding_size / 2; }
  EPIPOLE_HOST_DEVICE int CountCandidateWords() const { return GetMaskOffset() + CountMaskWords(); }
  EPIPOLE_HOST_DEVICE int CountRowWords() const {
    return 1 + (kMaxComponents + 1) * CountCandidateWords();
  }
};

struct MaskReductionArgs {
  CandidateLayout layout;
  int masks_per_crop;
  int crop_side;
  const float* crop_count;  // The rows of later crops, which are padding, are left empty.
  const float* logits;      // crops x masks_per_crop x side x side
  const float* crops;       // crops x crop_side x crop_side x RGB, normalised
  const float* tokens;      // crops x (side / kCellsPerToken)^2 x embedding_size
  int* scratch;             // Two values for each logit.
  int32_t* rows;            // One for each mask.
};

// The values that the threads of one mask share.
struct MaskAccumulators {
  int component_keys[kMaxComponents];
  int edge_bits[4];  // Floats of at least 0, which are ordered as their bits are.
  float colours[kColourBins];
  float embedding[kMaxEmbeddingSize];
  float squared_norms[2];
};

// Reduces one mask with the threads of a ThreadGroup.
class MaskReducer {
 public:
  EPIPOLE_HOST_DEVICE MaskReducer(const MaskReductionArgs& args, int mask_index,
                                  MaskAccumulators& shared)
      : args_(args),
        shared_(shared),
        side_(args.layout.side),
        cell_count_(args.layout.CountCells()),
        crop_index_(mask_index / args.masks_per_crop),
        logits_(args.logits + int64_t{mask_index} * cell_count_),
        labels_(args.scratch + int64_t{2} * mask_index * cell_count_),
        counts_(labels_ + cell_count_),
        row_(args.rows + int64_t{mask_index} * args.layout.CountRowWords()) {}

  EPIPOLE_HOST_DEVICE void Run() {
    int component_count = 0;
    if (static_cast<float>(crop_index_) < *args_.crop_count) {
      LabelComponents();
      component_count = RankComponents();
    }
    const int candidate_count = component_count + (component_count > 1 ? 1 : 0);
    const int candidate_words = args_.layout.CountCandidateWords();
    for (int i = 0; i < candidate_count; ++i) {
      WriteCandidate(i < component_count ? 1 << i : ~0, row_ + 1 + i * candidate_words);
    }
    if (ThreadGroup::GetIndex() == 0) row_[0] = 1 + candidate_count * candidate_words;
  }

 private:
  static constexpr float kMinFractionOfLargest = 0.15F;
  static constexpr float kBandSharpness = 2;
  static constexpr int kCellMask = 0xffff;

  template <typename To, typename From>
  EPIPOLE_HOST_DEVICE static To CastBits(From value) {
    To result;
    memcpy(&result, &value, sizeof(result));
    return result;
  }

  // Calls `function` for each index below `count`, and then synchronises the threads.
  template <typename Function>
  EPIPOLE_HOST_DEVICE static void ForEach(int count, const Function& function) {
    for (int i = ThreadGroup::GetIndex(); i < count; i += ThreadGroup::GetSize()) function(i);
    ThreadGroup::Synchronise();
  }

  EPIPOLE_HOST_DEVICE int FindRoot(int cell) const {
    const volatile int* labels = labels_;
    while (labels[cell] != cell) cell = labels[cell];
    return cell;
  }

  // A lock-free union, which keeps the lowest cell of a component as its root.
  EPIPOLE_HOST_DEVICE void MergeComponents(int a, int b) {
    for (a = FindRoot(a), b = FindRoot(b); a != b; a = FindRoot(a), b = FindRoot(b)) {
      const int low = a < b ? a : b;
      const int high = a < b ? b : a;
      a = StoreMinimum(labels_ + high, low);
      b = low;
    }
  }

  // Sets each cell's label to the root of its 8-connected component, or to -1, and each root's
  // count to the component's size.
  EPIPOLE_HOST_DEVICE void LabelComponents() {
    ForEach(cell_count_, [&](int cell) {
      labels_[cell] = logits_[cell] > 0 ? cell : -1;
      counts_[cell] = 0;
      if (cell < kMaxComponents) shared_.component_keys[cell] = 0;
    });
    ForEach(cell_count_, [&](int cell) {
      if (!(logits_[cell] > 0)) return;
      const int column = cell % side_;
      if (column > 0 && logits_[cell - 1] > 0) MergeComponents(cell, cell - 1);
      for (int dx = -1; dx <= 1 && cell >= side_; ++dx) {
        if (column + dx >= 0 && column + dx < side_ && logits_[cell - side_ + dx] > 0)
          MergeComponents(cell, cell - side_ + dx);
      }
    });
    ForEach(cell_count_, [&](int cell) {
      if (!(logits_[cell] > 0)) return;
      labels_[cell] = FindRoot(cell);
      Accumulate(counts_ + labels_[cell], 1);
    });
  }

  // Replaces each label by a bit for its component's rank in size, or by 0 if the component is not
  // selected. Returns the number of selected components.
  EPIPOLE_HOST_DEVICE int RankComponents() {
    int* keys = shared_.component_keys;
    int count = 0;
    for (; count < kMaxComponents; ++count) {
      ForEach(cell_count_, [&](int cell) {
        const int key = counts_[cell] << 16 | (kCellMask - cell);
        if (counts_[cell] > 0 && (count == 0 || key < keys[count - 1]))
          StoreMaximum(keys + count, key);
      });
      const auto size = static_cast<float>(keys[count] >> 16);
      if (size == 0 || size < kMinFractionOfLargest * static_cast<float>(keys[0] >> 16)) break;
    }
    ForEach(cell_count_, [&](int cell) {
      int bits = 0;
      for (int i = 0; i < count; ++i)
        bits |= labels_[cell] == kCellMask - (keys[i] & kCellMask) ? 1 << i : 0;
      labels_[cell] = bits;
    });
    return count;
  }

  // Extends the box to the logits' zero crossings around `cell`, which gives sub-cell precision.
  EPIPOLE_HOST_DEVICE void ExtendBox(int cell) {
    for (int edge = 0; edge < 4; ++edge) {
      const int direction = edge < 2 ? -1 : 1;
      const int position = edge % 2 == 0 ? cell % side_ : cell / side_;
      float crossing = 0.5F;
      if (position + direction >= 0 && position + direction < side_) {
        const float neighbour = logits_[cell + direction * (edge % 2 == 0 ? 1 : side_)];
        if (neighbour > 0) continue;
        const float fraction = logits_[cell] / (logits_[cell] - neighbour);
        if (fraction <= 1) crossing = fraction;  // Otherwise a logit is not finite.
      }
      const int bits = CastBits<int>(
          (static_cast<float>(position) + 0.5F + static_cast<float>(direction) * crossing) *
          (1 / static_cast<float>(side_)));
      edge < 2 ? StoreMinimum(shared_.edge_bits + edge, bits)
               : StoreMaximum(shared_.edge_bits + edge, bits);
    }
  }

  // Distributes the cell's middle pixel trilinearly over eight bins, for robustness to small
  // changes of illumination, and between the upper and the lower half by its row in the box.
  EPIPOLE_HOST_DEVICE void AddColour(int cell) {
    const int cell_pixels = args_.crop_side / side_;
    const int row = cell / side_;
    const int64_t y = int64_t{crop_index_} * args_.crop_side + row * cell_pixels + cell_pixels / 2;
    const float* pixel =
        args_.crops + 3 * (y * args_.crop_side + cell % side_ * cell_pixels + cell_pixels / 2);
    float rgb[3];
    for (int i = 0; i < 3; ++i)
      rgb[i] = 255 * Clamp(pixel[i] * GetChannelSigma(i) + GetChannelMean(i), 0.0F, 1.0F);
    const float brightness = (rgb[0] + rgb[1] + rgb[2]) / 3;
    const float chroma_scale = 1.5F / (brightness + 40);
    float position[3] = {sqrtf(brightness / 255), 0.5F + (rgb[0] - brightness) * chroma_scale,
                         0.5F + (rgb[2] - brightness) * chroma_scale};
    for (float& value : position) value = Clamp(value, 0.0F, 0.9999F) * (kColourLevels - 1);

    const auto top = CastBits<float>(shared_.edge_bits[1]);
    const float relative_row =
        ((static_cast<float>(row) + 0.5F) / static_cast<float>(side_) - top) /
        (CastBits<float>(shared_.edge_bits[3]) - top + 1e-8F);
    const float lower_fraction = Clamp(0.5F + kBandSharpness * (relative_row - 0.5F), 0.0F, 1.0F);
    for (int corner = 0; corner < 8; ++corner) {
      int bin = 0;
      float weight = 1;
      for (int axis = 0; axis < 3; ++axis) {
        const int level = static_cast<int>(position[axis]) + (corner >> axis & 1);
        bin = bin * kColourLevels + level;
        weight *= 1 - fabsf(position[axis] - static_cast<float>(level));
      }
      Accumulate(shared_.colours + 2 * bin, weight * (1 - lower_fraction));
      Accumulate(shared_.colours + 2 * bin + 1, weight * lower_fraction);
    }
  }

  // Adds each token, weighted by its cells in the candidate, which are in `counts_`.
  EPIPOLE_HOST_DEVICE void SumTokens(int token_count) {
    const int size = args_.layout.embedding_size;
    for (int token = 0; token < token_count; ++token) {
      const auto weight = static_cast<float>(counts_[token]);
      if (weight == 0) continue;
      const float* values = args_.tokens + (int64_t{crop_index_} * token_count + token) * size;
      for (int i = ThreadGroup::GetIndex(); i < size; i += ThreadGroup::GetSize())
        shared_.embedding[i] += weight * values[i];
    }
    ThreadGroup::Synchronise();
  }

  EPIPOLE_HOST_DEVICE static void WriteUnitVector(const float* values, int size,
                                                  float* squared_norm, int32_t* words) {
    ForEach(size, [&](int i) { Accumulate(squared_norm, values[i] * values[i]); });
    const float scale = kUnitVectorScale / sqrtf(*squared_norm + 1e-24F);
    ForEach(size / 2, [&](int i) {
      uint32_t word = 0;
      for (int half = 0; half < 2; ++half) {
        const float value = rintf(values[2 * i + half] * scale);
        const int quantised = fabsf(value) <= kUnitVectorScale ? static_cast<int>(value) : 0;
        word |= (static_cast<uint32_t>(quantised) & 0xffffU) << (16 * half);
      }
      words[i] = static_cast<int32_t>(word);
    });
  }

  // The candidate has the cells whose labels share a bit with `rank_bits`.
  EPIPOLE_HOST_DEVICE void WriteCandidate(int rank_bits, int32_t* words) {
    const CandidateLayout& layout = args_.layout;
    const int grid = layout.embedding_size > 0 ? side_ / kCellsPerToken : 0;
    ForEach(grid * grid, [&](int token) { counts_[token] = 0; });
    ForEach(kMaxEmbeddingSize, [&](int i) {
      shared_.embedding[i] = 0;
      if (i < kColourBins) shared_.colours[i] = 0;
      if (i < 4) shared_.edge_bits[i] = CastBits<int>(i < 2 ? 1.0F : 0.0F);
      if (i < 2) shared_.squared_norms[i] = 0;
    });
    ForEach(cell_count_, [&](int cell) {
      if ((labels_[cell] & rank_bits) == 0) return;
      ExtendBox(cell);
      const int token = cell / side_ / kCellsPerToken * grid + cell % side_ / kCellsPerToken;
      if (grid > 0) Accumulate(counts_ + token, 1);
    });
    ForEach(cell_count_, [&](int cell) {
      if ((labels_[cell] & rank_bits) != 0) AddColour(cell);
    });
    SumTokens(grid * grid);
    ForEach(kColourBins, [&](int i) {
      shared_.colours[i] = sqrtf(shared_.colours[i]);
      if (i < 4) words[i] = shared_.edge_bits[i];
    });
    WriteUnitVector(shared_.colours, kColourBins, shared_.squared_norms,
                    words + CandidateLayout::kColoursOffset);
    WriteUnitVector(shared_.embedding, layout.embedding_size, shared_.squared_norms + 1,
                    words + CandidateLayout::kEmbeddingOffset);
    ForEach(layout.CountMaskWords(), [&](int word) {
      uint32_t bits = 0;
      for (int bit = 0; bit < 32 && 32 * word + bit < cell_count_; ++bit)
        bits |= (labels_[32 * word + bit] & rank_bits) != 0 ? 1U << bit : 0;
      words[layout.GetMaskOffset() + word] = static_cast<int32_t>(bits);
    });
  }

  const MaskReductionArgs& args_;
  MaskAccumulators& shared_;
  const int side_;
  const int cell_count_;
  const int crop_index_;
  const float* const logits_;
  int* const labels_;
  int* const counts_;
  int32_t* const row_;
};

}  // namespace epipole::kernels
