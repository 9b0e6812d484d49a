// Gaussians over a person's x, y and height.
#pragma once

#include <Eigen/Core>
#include <Eigen/LU>
#include <algorithm>

#include "core/geometry/ground_plane.h"

namespace epipole {

inline constexpr double kHeightSigmaM = 0.16;  // Population standard deviation.

struct Gaussian3d {
  Eigen::Vector3d mean;
  Eigen::Matrix3d covariance;
};

// The information form, in which independent measurements are additive.
struct InformationForm {
  Eigen::Matrix3d matrix = Eigen::Matrix3d::Zero();
  Eigen::Vector3d vector = Eigen::Vector3d::Zero();

  static InformationForm FromMoments(const Gaussian3d& gaussian) {
    const Eigen::Matrix3d inverse = gaussian.covariance.inverse();
    return {inverse, inverse * gaussian.mean};
  }
  // Represents the measurement direction . (x, y, height) = value.
  static InformationForm FromLinearMeasurement(const Eigen::Vector3d& direction, double value,
                                               double variance) {
    return {direction * direction.transpose() / variance, direction * value / variance};
  }
  static InformationForm MakeHeightPrior(double sigma_m = kHeightSigmaM) {
    return FromLinearMeasurement(Eigen::Vector3d::UnitZ(), kNominalHeightM, sigma_m * sigma_m);
  }

  Gaussian3d ToMoments() const {
    const Eigen::Matrix3d covariance = matrix.inverse();
    return {covariance * vector, covariance};
  }
  // ToMoments after adding the height prior, which makes the height observable.
  Gaussian3d ToPosterior(double height_sigma_m = kHeightSigmaM) const {
    return (*this + MakeHeightPrior(height_sigma_m)).ToMoments();
  }
  InformationForm operator+(const InformationForm& other) const {
    return {matrix + other.matrix, vector + other.vector};
  }
  InformationForm operator*(double weight) const { return {matrix * weight, vector * weight}; }
};

inline double Sigmoid(double log_odds) { return 1 / (1 + std::exp(-log_odds)); }

inline double Logit(double probability) {
  const double clamped = std::clamp(probability, 0.01, 0.99);
  return std::log(clamped / (1 - clamped));
}

}  // namespace epipole
