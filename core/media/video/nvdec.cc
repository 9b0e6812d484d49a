#include "core/media/video/nvdec.h"

#ifdef EPIPOLE_WITH_CUDA
#include <cuda.h>
#include <cuda_runtime_api.h>

extern "C" {
#include <libavutil/hwcontext_cuda.h>
}
#endif

namespace epipole {

AVBufferRef* CreateCudaDevice() {
  AVBufferRef* reference = nullptr;
#ifdef EPIPOLE_WITH_CUDA
  // cudaSetDevice makes the primary context current. AV_CUDA_USE_PRIMARY_CONTEXT would fail if that
  // context is active with other flags than FFmpeg's.
  cudaStream_t stream = nullptr;
  int priority = 0;  // The highest, so that a picture's short copy does not wait behind inference.
  if (cudaSetDevice(0) != cudaSuccess ||
      av_hwdevice_ctx_create(&reference, AV_HWDEVICE_TYPE_CUDA, nullptr, nullptr,
                             AV_CUDA_USE_CURRENT_CONTEXT) < 0 ||
      cudaDeviceGetStreamPriorityRange(nullptr, &priority) != cudaSuccess ||
      cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority) != cudaSuccess) {
    av_buffer_unref(&reference);
    return nullptr;
  }
  auto* device = reinterpret_cast<AVHWDeviceContext*>(reference->data);
  static_cast<AVCUDADeviceContext*>(device->hwctx)->stream = stream;
  device->user_opaque = stream;
  device->free = [](AVHWDeviceContext* freed) {
    cudaStreamDestroy(static_cast<cudaStream_t>(freed->user_opaque));
  };
#endif
  return reference;
}

void* GetCudaStream(const AVFrame& frame) {
  return reinterpret_cast<AVHWFramesContext*>(frame.hw_frames_ctx->data)->device_ctx->user_opaque;
}

}  // namespace epipole
