// Conversions between masks on the device and candidates on the host.
#pragma once

#include <vector>

#include "core/models/object_model.h"

namespace epipole::models {

// Parses one row of nn::ReduceMasks. `source_index` is the row's index among its crop's masks. The
// scores are left at 0.
std::vector<Candidate> ParseCandidates(const int32_t* row, const kernels::CandidateLayout& layout,
                                       int source_index);

// Maps ... x 4 normalised edges to ... x side x side logits, which are positive in the inscribed
// ellipses. They stand in for the masks of objects that have only a box.
at::Tensor MakeEllipseMasks(const at::Tensor& boxes, int side);
// Parses the row of such a mask. The candidate keeps `box`, even if no cell is in the ellipse.
Candidate ParseEllipseCandidate(const int32_t* row, const kernels::CandidateLayout& layout,
                                int source_index, const NormalisedBox& box);

// Converts normalised crops to RGB bytes.
at::Tensor ToRgbBytes(const at::Tensor& crops);

}  // namespace epipole::models
