#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace epipole::kernels {

struct JpegInput {
  std::string_view bytes;
  int width, height;
};

struct JpegOutput {
  // Dense BGR rows in device memory. Release them only after the kernels that read them have run.
  // Null if the end marker is missing, the size is not the input's, or nvJPEG fails on the batch.
  std::shared_ptr<uint8_t> pixels;
  std::vector<uint32_t> cell_means;
};

// Decodes with nvJPEG, synchronously: one batch for the GPU's JPEG engine, if it has one, and one
// for the JPEGs that the engine does not support. Thread-safe. Throws if CUDA fails.
std::vector<JpegOutput> DecodeJpegBatch(std::span<const JpegInput> inputs);

}  // namespace epipole::kernels
