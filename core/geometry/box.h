#pragma once

#include <Eigen/Core>

namespace epipole {

// An image rectangle. `top_left` is measured from the image's top-left corner, so {0, 0, width,
// height} is the full image. Points follow OpenCV instead, where (0, 0) is the centre of the first
// pixel; Centre and FromCentre convert.
struct Box {
  Eigen::Vector2d top_left = Eigen::Vector2d::Zero();
  Eigen::Vector2d size = Eigen::Vector2d::Zero();

  static Box FromXywh(double x, double y, double width, double height) {
    return {{x, y}, {width, height}};
  }
  static Box FromCentre(const Eigen::Vector2d& centre, const Eigen::Vector2d& size) {
    return {(centre - size / 2).array() + 0.5, size};
  }

  Eigen::Vector2d Centre() const { return (top_left + size / 2).array() - 0.5; }
  Eigen::Vector2d BottomRight() const { return top_left + size; }
  double Area() const { return size.prod(); }
  // The side of a square of the same area: the unit of most distances in the tracker.
  double SqrtArea() const { return std::sqrt(Area()); }
  bool IsEmpty() const { return !(size.minCoeff() > 0); }

  bool operator==(const Box&) const = default;
};

inline Box Intersect(const Box& a, const Box& b) {
  const Eigen::Vector2d top_left = a.top_left.cwiseMax(b.top_left);
  return {top_left, (a.BottomRight().cwiseMin(b.BottomRight()) - top_left).cwiseMax(0)};
}

inline Box ComputeEnclosingBox(const Box& a, const Box& b) {
  const Eigen::Vector2d top_left = a.top_left.cwiseMin(b.top_left);
  return {top_left, a.BottomRight().cwiseMax(b.BottomRight()) - top_left};
}

// Returns the fraction of the area of `box` that lies within `other`.
inline double ComputeOverlapRatio(const Box& box, const Box& other) {
  return box.IsEmpty() ? 0 : Intersect(box, other).Area() / box.Area();
}

inline double ComputeIoU(const Box& a, const Box& b) {
  const double intersection_area = Intersect(a, b).Area();
  return intersection_area > 0 ? intersection_area / (a.Area() + b.Area() - intersection_area) : 0;
}

}  // namespace epipole
