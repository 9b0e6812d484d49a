// FFmpeg's CUDA devices, through which libavcodec uses NVDEC.
#pragma once

#include "core/media/video/ffmpeg.h"

namespace epipole {

// Returns a new device on the primary context of GPU 0, for AVCodecContext::hw_device_ctx. It has
// its own non-blocking stream, so that cameras wait neither for each other nor for inference.
// Returns null if there is no GPU, or the build has no CUDA.
AVBufferRef* CreateCudaDevice();

// The stream that writes `frame`, which must be of AV_PIX_FMT_CUDA.
void* GetCudaStream(const AVFrame& frame);

}  // namespace epipole
