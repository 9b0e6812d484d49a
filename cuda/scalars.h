// The element types of activations, and loads and stores of adjacent elements. Arithmetic is in
// float32 for both types.
#pragma once

#include <cstdint>
#include <cstring>

#include "cuda/host_device.h"

// Keeps the arrays that a loop indexes in the GPU's registers.
#ifdef __CUDA_ARCH__
#define EPIPOLE_UNROLL _Pragma("unroll")
#else
#define EPIPOLE_UNROLL
#endif

namespace epipole::kernels {

inline constexpr int kChannelUnit = 8;  // Every width is a multiple.
inline constexpr int kVectorAlignment = 16;

// Has the layout of LibTorch's type, which nvcc's sources do not include.
struct Bfloat16 {
  Bfloat16() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): rounds to the nearest value, with ties to even.
  EPIPOLE_HOST_DEVICE Bfloat16(float value) {
    uint32_t word;
    memcpy(&word, &value, sizeof(word));
    const bool is_nan = (word & 0x7FFFFFFF) > 0x7F800000;
    bits = static_cast<uint16_t>(is_nan ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16);
  }
  EPIPOLE_HOST_DEVICE operator float() const {  // NOLINT(google-explicit-constructor)
    const uint32_t word = uint32_t{bits} << 16;
    float value;
    memcpy(&value, &word, sizeof(value));
    return value;
  }

  uint16_t bits;
};

template <typename Scalar, int kCount>
struct alignas(sizeof(Scalar) * kCount < kVectorAlignment ? sizeof(Scalar) * kCount
                                                          : kVectorAlignment) ScalarVector {
  EPIPOLE_HOST_DEVICE float operator[](int index) const { return values[index]; }

  Scalar values[kCount];
};

// Returns an indexable object with the first `kCount` elements of `source`. The GPU reads them with
// vector instructions, so `source` must be aligned as a ScalarVector.
template <int kCount, typename Scalar>
EPIPOLE_HOST_DEVICE auto LoadScalars(const Scalar* source) {
#ifdef __CUDACC__
  return *reinterpret_cast<const ScalarVector<Scalar, kCount>*>(source);
#else
  return source;
#endif
}

// `destination` must be aligned as for LoadScalars.
template <int kCount, typename Scalar>
EPIPOLE_HOST_DEVICE void StoreScalars(const float* values, Scalar* destination) {
#ifdef __CUDACC__
  ScalarVector<Scalar, kCount> vector;
  for (int i = 0; i < kCount; ++i) vector.values[i] = values[i];
  *reinterpret_cast<ScalarVector<Scalar, kCount>*>(destination) = vector;
#else
  for (int i = 0; i < kCount; ++i) destination[i] = values[i];
#endif
}

}  // namespace epipole::kernels
