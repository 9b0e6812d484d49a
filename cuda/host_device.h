#pragma once

// Marks arithmetic that the CPU's loops and the GPU's kernels share.
#ifdef __CUDACC__
#define EPIPOLE_HOST_DEVICE __host__ __device__ inline
#else
// Forced inlining compiles the function for the vector width of the calling loop.
#define EPIPOLE_HOST_DEVICE [[gnu::always_inline]] inline
#endif

namespace epipole::kernels {

template <typename T>
EPIPOLE_HOST_DEVICE T Clamp(T value, T min_value, T max_value) {
  return value < min_value ? min_value : (value > max_value ? max_value : value);
}

// These three are atomic on the GPU, where many threads update one value. The CPU's loops are
// sequential.
template <typename T, typename Value>
EPIPOLE_HOST_DEVICE void Accumulate(T* sum, Value value) {
#ifdef __CUDA_ARCH__
  atomicAdd(sum, static_cast<T>(value));
#else
  *sum += static_cast<T>(value);
#endif
}

// Returns the previous value, as does StoreMaximum.
EPIPOLE_HOST_DEVICE int StoreMinimum(int* minimum, int value) {
#ifdef __CUDA_ARCH__
  return atomicMin(minimum, value);
#else
  const int previous = *minimum;
  *minimum = value < previous ? value : previous;
  return previous;
#endif
}

EPIPOLE_HOST_DEVICE int StoreMaximum(int* maximum, int value) {
#ifdef __CUDA_ARCH__
  return atomicMax(maximum, value);
#else
  const int previous = *maximum;
  *maximum = value > previous ? value : previous;
  return previous;
#endif
}

// The threads that cooperate on one item: a block on the GPU, and the calling thread on the CPU.
struct ThreadGroup {
#ifdef __CUDA_ARCH__
  EPIPOLE_HOST_DEVICE static int GetIndex() { return static_cast<int>(threadIdx.x); }
  EPIPOLE_HOST_DEVICE static int GetSize() { return static_cast<int>(blockDim.x); }
  EPIPOLE_HOST_DEVICE static void Synchronise() { __syncthreads(); }
#else
  EPIPOLE_HOST_DEVICE static int GetIndex() { return 0; }
  EPIPOLE_HOST_DEVICE static int GetSize() { return 1; }
  EPIPOLE_HOST_DEVICE static void Synchronise() {}
#endif
};

}  // namespace epipole::kernels
