#include "core/estimation/assignment.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace epipole {
namespace {

double SolveByBruteForce(std::span<const AssignmentEdge> edges, unsigned rows_used,
                         unsigned columns_used) {
  if (edges.empty()) return 0;
  const auto [row, column, score] = edges.front();
  const double without = SolveByBruteForce(edges.subspan(1), rows_used, columns_used);
  if ((rows_used >> row | columns_used >> column) & 1) return without;
  return std::max(without, score + SolveByBruteForce(edges.subspan(1), rows_used | 1U << row,
                                                     columns_used | 1U << column));
}

TEST(Assignment, MatchesBruteForceOptimum) {
  std::minstd_rand random(1);
  const auto sample_index = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 2000; ++trial) {
    const int rows = 1 + sample_index(6), columns = 1 + sample_index(6);
    std::vector<AssignmentEdge> edges(sample_index(20));
    // Integer scores produce ties.
    for (AssignmentEdge& edge : edges) {
      edge = {sample_index(rows), sample_index(columns),
              trial % 2 == 0 ? sample_index(5) - 1 : sample_index(1000) / 7.0 - 9};
    }
    double total = 0;
    std::set<int> rows_used, columns_used;
    for (const int edge_index : SolveAssignment(edges, rows, columns)) {
      total += edges.at(edge_index).score;
      ASSERT_TRUE(rows_used.insert(edges[edge_index].row).second);
      ASSERT_TRUE(columns_used.insert(edges[edge_index].column).second);
    }
    ASSERT_NEAR(total, SolveByBruteForce(edges, 0, 0), 1e-9) << trial;
  }
}

}  // namespace
}  // namespace epipole
