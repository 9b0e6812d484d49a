#include "core/estimation/assignment.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace epipole {
namespace {

constexpr double kUnreachedDistance = std::numeric_limits<double>::infinity();

// Shortest augmenting paths with column prices. Each row has a dummy column with score 0, which
// represents leaving it unmatched.
class AssignmentSolver {
 public:
  AssignmentSolver(std::span<const AssignmentEdge> edges, int row_count, int column_count)
      : row_offsets_(row_count + 1),
        edges_(edges.size() + row_count),
        assigned_edges_(row_count, -1),
        columns_(column_count + row_count) {
    for (const AssignmentEdge& input_edge : edges) ++row_offsets_[input_edge.row];
    for (int row = 0; row < row_count; ++row) ++row_offsets_[row];
    std::inclusive_scan(row_offsets_.begin(), row_offsets_.end(), row_offsets_.begin());
    for (int row = 0; row < row_count; ++row)
      edges_[--row_offsets_[row]] = {{row, column_count + row, 0}, -1};
    for (int i = 0; i < std::ssize(edges); ++i)
      edges_[--row_offsets_[edges[i].row]] = {edges[i], i};
  }

  std::vector<int> Solve() {
    for (int row = 0; row < std::ssize(assigned_edges_); ++row) AugmentRow(row);
    std::vector<int> selected;
    for (const int edge : assigned_edges_) {
      if (edges_[edge].input_index >= 0) selected.push_back(edges_[edge].input_index);
    }
    return selected;
  }

 private:
  struct Edge : AssignmentEdge {
    int input_index;
  };
  struct Column {
    double price = 0;
    int assigned_row = -1;
    double distance = kUnreachedDistance;
    int predecessor_edge = -1;
    bool settled = false;
  };

  double ComputeReducedCost(int edge) const {
    return columns_[edges_[edge].column].price - edges_[edge].score;
  }

  void RelaxEdges(int row, double distance) {
    for (int edge = row_offsets_[row]; edge < row_offsets_[row + 1]; ++edge) {
      const int index = edges_[edge].column;
      Column& column = columns_[index];
      if (column.settled || distance + ComputeReducedCost(edge) >= column.distance) continue;
      if (column.distance == kUnreachedDistance) reached_.push_back(index);
      column.distance = distance + ComputeReducedCost(edge);
      column.predecessor_edge = edge;
      heap_.emplace_back(-column.distance, index);
      std::ranges::push_heap(heap_);
    }
  }

  void AugmentRow(int row) {
    RelaxEdges(row, 0);
    Column* end = nullptr;
    while (true) {
      std::ranges::pop_heap(heap_);
      end = &columns_[heap_.back().second];
      heap_.pop_back();
      if (std::exchange(end->settled, true)) continue;
      if (end->assigned_row < 0) break;
      RelaxEdges(end->assigned_row,
                 end->distance - ComputeReducedCost(assigned_edges_[end->assigned_row]));
    }
    for (int edge = end->predecessor_edge; edge >= 0;) {
      columns_[edges_[edge].column].assigned_row = edges_[edge].row;
      const int previous_edge = std::exchange(assigned_edges_[edges_[edge].row], edge);
      edge = previous_edge < 0 ? -1 : columns_[edges_[previous_edge].column].predecessor_edge;
    }
    const double length = end->distance;
    for (const int index : reached_) {
      Column& column = columns_[index];
      column = {column.price + (column.settled ? length - column.distance : 0),
                column.assigned_row};
    }
    reached_.clear();
    heap_.clear();
  }

  std::vector<int> row_offsets_;  // Index of each row's first edge.
  std::vector<Edge> edges_;
  std::vector<int> assigned_edges_;  // Indexed by row.
  std::vector<Column> columns_;
  std::vector<int> reached_;
  std::vector<std::pair<double, int>> heap_;
};

}  // namespace

std::vector<int> SolveAssignment(std::span<const AssignmentEdge> edges, int row_count,
                                 int column_count) {
  return AssignmentSolver(edges, row_count, column_count).Solve();
}

void KeepBestEdges(std::vector<AssignmentEdge>& edges, size_t first, size_t max_count) {
  if (edges.size() <= first + max_count) return;
  const std::span candidates = std::span(edges).subspan(first);
  std::ranges::nth_element(candidates, candidates.begin() + static_cast<ptrdiff_t>(max_count),
                           std::greater(), &AssignmentEdge::score);
  edges.resize(first + max_count);
}

}  // namespace epipole
