#include "core/models/candidates.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <cstring>

namespace epipole::models {
namespace {

std::vector<float> ParseUnitVector(const int32_t* words, int size) {
  std::array<int16_t, kernels::kMaxEmbeddingSize> quantised;
  std::memcpy(quantised.data(), words, size * sizeof(int16_t));
  std::vector<float> values(size);
  for (int i = 0; i < size; ++i)
    values[i] = static_cast<float>(quantised[i]) * (1 / kernels::kUnitVectorScale);
  return values;
}

}  // namespace

std::vector<Candidate> ParseCandidates(const int32_t* row, const kernels::CandidateLayout& layout,
                                       int source_index) {
  std::vector<Candidate> candidates((row[0] - 1) / layout.CountCandidateWords());
  const int32_t* words = row + 1;
  for (Candidate& candidate : candidates) {
    std::memcpy(candidate.box.data(), words, sizeof(candidate.box));
    candidate.descriptor = {
        ParseUnitVector(words + kernels::CandidateLayout::kColoursOffset, kernels::kColourBins),
        ParseUnitVector(words + kernels::CandidateLayout::kEmbeddingOffset, layout.embedding_size)};
    candidate.mask = {layout.side,
                      {words + layout.GetMaskOffset(), words + layout.CountCandidateWords()},
                      source_index};
    words += layout.CountCandidateWords();
  }
  if (candidates.size() > 1) candidates.back().is_multi_component = true;
  return candidates;
}

at::Tensor MakeEllipseMasks(const at::Tensor& boxes, int side) {
  const double cell_size = 1.0 / side;
  const at::Tensor low = boxes.narrow(-1, 0, 2).unsqueeze(-1);
  const at::Tensor radii = boxes.narrow(-1, 2, 2).unsqueeze(-1).sub(low).mul(0.5);
  const at::Tensor offsets = at::arange(side, boxes.options())
                                 .add(0.5)
                                 .mul(cell_size)
                                 .sub(low.add(radii))
                                 .div(radii.clamp_min(cell_size));
  const at::Tensor distances =
      offsets.select(-2, 0).unsqueeze(-2).hypot(offsets.select(-2, 1).unsqueeze(-1));
  return distances.sub(1).mul(kErasedLogit).clamp_min(kErasedLogit);
}

Candidate ParseEllipseCandidate(const int32_t* row, const kernels::CandidateLayout& layout,
                                int source_index, const NormalisedBox& box) {
  std::vector<Candidate> candidates = ParseCandidates(row, layout, source_index);
  if (candidates.empty()) {
    candidates.push_back(
        {.mask = {layout.side, std::vector<uint32_t>(layout.CountMaskWords()), source_index},
         .descriptor = {std::vector<float>(kernels::kColourBins),
                        std::vector<float>(layout.embedding_size)}});
  }
  candidates.front().box = box;
  return std::move(candidates.front());
}

at::Tensor ToRgbBytes(const at::Tensor& crops) {
  std::vector<at::Tensor> channels = crops.unbind(3);
  for (int i = 0; i < 3; ++i) {
    channels[i] = channels[i]
                      .mul(255 * kernels::GetChannelSigma(i))
                      .add_(255 * kernels::GetChannelMean(i) + 0.5)
                      .to(at::kByte);
  }
  return at::stack(channels, 3);
}

}  // namespace epipole::models
