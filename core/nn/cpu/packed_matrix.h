#pragma once

#include <cstdint>
#include <memory>

namespace epipole::nn {

// A weight matrix, packed once for oneDNN.
class PackedMatrix {
 public:
  // `weights` is outputs x inputs, row-major. `bias` may be null.
  PackedMatrix(const float* weights, const float* bias, int64_t outputs, int64_t inputs);
  PackedMatrix(const int8_t* weights, int64_t outputs, int64_t inputs);
  PackedMatrix(PackedMatrix&&) noexcept;
  ~PackedMatrix();

  // out = in * weights^T + bias: from and to float or, with 8-bit weights, from uint8_t to int32_t.
  // Thread-safe.
  void Multiply(const void* in, int64_t rows, void* out) const;

 private:
  class Packed;
  std::unique_ptr<Packed> packed_;
};

}  // namespace epipole::nn
