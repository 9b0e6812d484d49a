#pragma once

#include <span>
#include <vector>

namespace epipole {

struct AssignmentEdge {
  int row;
  int column;
  double score;  // Finite.
};

// Returns the indices into `edges` of a maximum-score matching. Rows and columns may stay
// unmatched. The run time depends on the number of competing edges, not on the matrix size.
std::vector<int> SolveAssignment(std::span<const AssignmentEdge> edges, int row_count,
                                 int column_count);

// Keeps the `max_count` highest-scoring edges from index `first` on, to bound the solver's work.
void KeepBestEdges(std::vector<AssignmentEdge>& edges, size_t first, size_t max_count);

}  // namespace epipole
