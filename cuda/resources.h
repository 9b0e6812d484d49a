// CUDA resources for threads that run beside others that replay and capture graphs. Nothing here
// uses the legacy default stream or synchronises the device, as cudaFree and cudaFreeHost would.
#pragma once

#include <cuda_runtime_api.h>

#include <mutex>
#include <stdexcept>
#include <vector>

namespace epipole::kernels {

// Also clears the thread's last error, which the next kernel launch would otherwise report.
inline void ThrowIfFailed(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(cudaGetErrorString(error));
}

// While it exists, this thread may allocate and wait although another thread captures a graph.
class RelaxedCaptureScope {
 public:
  RelaxedCaptureScope() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  ~RelaxedCaptureScope() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Holds an instance of T for exclusive use. Instances are recycled, and never destroyed.
template <typename T>
class Pooled {
 public:
  Pooled() {
    std::unique_lock lock(pool_.mutex);
    if (pool_.idle.empty()) {
      lock.unlock();
      instance_ = new T;
    } else {
      instance_ = pool_.idle.back();
      pool_.idle.pop_back();
    }
  }
  Pooled(const Pooled&) = delete;
  ~Pooled() {
    const std::lock_guard lock(pool_.mutex);
    pool_.idle.push_back(instance_);
  }

  T* operator->() const { return instance_; }

 private:
  struct Pool {
    std::mutex mutex;
    std::vector<T*> idle;
  };

  static Pool& GetPool() {
    static Pool* const pool = new Pool;
    return *pool;
  }

  Pool& pool_ = GetPool();
  T* instance_ = nullptr;
};

// Its work has the highest priority, since it is short and every step depends on it.
struct ImageStream {
  ImageStream() {
    int priority = 0;
    ThrowIfFailed(cudaDeviceGetStreamPriorityRange(nullptr, &priority));
    ThrowIfFailed(cudaStreamCreateWithPriority(&handle, cudaStreamNonBlocking, priority));
  }

  cudaStream_t handle = nullptr;
};

// Sleeps until the work on `stream` is complete. cudaStreamSynchronize would spin.
inline void WaitForStream(cudaStream_t stream) {
  struct BlockingEvent {
    BlockingEvent() {
      ThrowIfFailed(
          cudaEventCreateWithFlags(&handle, cudaEventBlockingSync | cudaEventDisableTiming));
    }

    cudaEvent_t handle = nullptr;
  };
  const Pooled<BlockingEvent> event;
  ThrowIfFailed(cudaEventRecord(event->handle, stream));
  ThrowIfFailed(cudaEventSynchronize(event->handle));
}

}  // namespace epipole::kernels
