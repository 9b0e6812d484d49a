// Converts matrices to and from repeated fields, in row-major order.
#pragma once

#include <Eigen/Core>

#include "core/base/status.h"
#include "google/protobuf/repeated_field.h"

namespace epipole::conversion {

using RepeatedDouble = google::protobuf::RepeatedField<double>;

template <typename Matrix>
void WriteMatrix(const Matrix& matrix, RepeatedDouble* field) {
  for (int i = 0; i < matrix.size(); ++i) field->Add(matrix(i / matrix.cols(), i % matrix.cols()));
}

template <typename Matrix>
absl::Status ReadMatrix(const RepeatedDouble& field, std::string_view name, Matrix& matrix) {
  if (field.size() != matrix.size()) {
    return InvalidArgument(name, " has ", field.size(), " numbers; it must have ", matrix.size());
  }
  for (int i = 0; i < matrix.size(); ++i) matrix(i / matrix.cols(), i % matrix.cols()) = field[i];
  return matrix.allFinite() ? absl::OkStatus() : InvalidArgument(name, " must hold finite numbers");
}

}  // namespace epipole::conversion
