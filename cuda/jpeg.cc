#include <nvjpeg.h>

#include <algorithm>
#include <bit>
#include <map>

#include "cuda/jpeg.h"
#include "cuda/planes.h"
#include "cuda/resources.h"

namespace epipole::kernels {
namespace {

constexpr uint64_t kPoolReleaseThresholdBytes = uint64_t{2} << 30;
// A smaller image decodes faster than a job of the JPEG engine starts.
constexpr int kMinHardwareSide = 64;

// An allocator for nvJPEG's working memory, which grows with the images. nvJPEG's own calls
// cudaFree and cudaFreeHost, and so waits for the whole device. This one keeps freed blocks.
class BlockCache {
 public:
  using AllocateFunction = cudaError_t (*)(void**, size_t);
  explicit BlockCache(AllocateFunction allocate) : allocate_(allocate) {}

  static int Allocate(void* context, void** block, size_t bytes, cudaStream_t) {
    BlockCache& cache = *static_cast<BlockCache*>(context);
    const size_t capacity = std::bit_ceil(bytes);
    const std::lock_guard lock(cache.mutex_);
    if (const auto node = cache.idle_blocks_.extract(capacity)) {
      *block = node.mapped();
      return cudaSuccess;
    }
    if (cache.allocate_(block, capacity) != cudaSuccess) return cudaGetLastError();
    cache.capacities_[*block] = capacity;
    return cudaSuccess;
  }

  static int Free(void* context, void* block, size_t, cudaStream_t stream) try {
    if (block == nullptr) return cudaSuccess;
    if (stream != nullptr) WaitForStream(stream);
    BlockCache& cache = *static_cast<BlockCache*>(context);
    const std::lock_guard lock(cache.mutex_);
    cache.idle_blocks_.emplace(cache.capacities_.at(block), block);
    return cudaSuccess;
  } catch (const std::exception&) {
    return cudaErrorUnknown;
  }

 private:
  AllocateFunction allocate_;
  std::mutex mutex_;
  std::map<void*, size_t> capacities_;
  std::multimap<size_t, void*> idle_blocks_;  // By capacity.
};

// The state that all threads share.
class NvjpegLibrary {
 public:
  static NvjpegLibrary& GetInstance() {
    static NvjpegLibrary& library = *new NvjpegLibrary;
    return library;
  }

  // Null if the GPU lacks the backend.
  nvjpegHandle_t hardware_handle() const { return hardware_handle_; }
  nvjpegHandle_t hybrid_handle() const { return hybrid_handle_; }

  std::shared_ptr<uint8_t> AllocatePixels(const JpegInput& input, cudaStream_t stream) const {
    void* pixels = nullptr;
    ThrowIfFailed(cudaMallocAsync(&pixels, size_t{3} * input.width * input.height, stream));
    return {static_cast<uint8_t*>(pixels),
            [this](uint8_t* memory) { cudaFreeAsync(memory, release_stream_.handle); }};
  }

 private:
  NvjpegLibrary() {
    // Otherwise every frame's memory goes back to the driver, and is mapped again for the next.
    cudaMemPool_t pool = nullptr;
    uint64_t threshold_bytes = kPoolReleaseThresholdBytes;
    ThrowIfFailed(cudaDeviceGetDefaultMemPool(&pool, /*device=*/0));
    ThrowIfFailed(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold_bytes));
  }

  nvjpegHandle_t CreateHandle(nvjpegBackend_t backend) {
    nvjpegHandle_t handle = nullptr;
    const nvjpegStatus_t status = nvjpegCreateExV2(backend, &device_allocator_, &pinned_allocator_,
                                                   NVJPEG_FLAGS_DEFAULT, &handle);
    return status == NVJPEG_STATUS_SUCCESS ? handle : nullptr;
  }

  ImageStream release_stream_;
  BlockCache device_blocks_{cudaMalloc};
  BlockCache pinned_blocks_{cudaMallocHost};
  nvjpegDevAllocatorV2_t device_allocator_{BlockCache::Allocate, BlockCache::Free, &device_blocks_};
  nvjpegPinnedAllocatorV2_t pinned_allocator_{BlockCache::Allocate, BlockCache::Free,
                                              &pinned_blocks_};
  nvjpegHandle_t hardware_handle_ = CreateHandle(NVJPEG_BACKEND_HARDWARE);
  nvjpegHandle_t hybrid_handle_ = CreateHandle(NVJPEG_BACKEND_DEFAULT);
};

// The arguments of nvjpegDecodeBatched.
struct JpegBatch {
  void Add(size_t index, const JpegInput& input, uint8_t* pixels) {
    indices.push_back(index);
    data.push_back(reinterpret_cast<const unsigned char*>(input.bytes.data()));
    lengths.push_back(input.bytes.size());
    destinations.push_back({{pixels}, {size_t{3} * input.width}});
  }

  std::vector<size_t> indices;  // Of the inputs.
  std::vector<const unsigned char*> data;
  std::vector<size_t> lengths;
  std::vector<nvjpegImage_t> destinations;
};

// One thread's state for one backend.
class BatchDecoder {
 public:
  explicit BatchDecoder(nvjpegHandle_t handle)
      : handle_(handle),
        is_ready_(handle != nullptr &&
                  nvjpegJpegStateCreate(handle, &state_) == NVJPEG_STATUS_SUCCESS &&
                  nvjpegJpegStreamCreate(handle, &header_) == NVJPEG_STATUS_SUCCESS) {}

  // The size is checked against nvJPEG's own parse of the header, which determines what it writes.
  bool IsValid(const JpegInput& input) const {
    int component_count = 0;
    nvjpegChromaSubsampling_t subsampling = NVJPEG_CSS_UNKNOWN;
    int widths[NVJPEG_MAX_COMPONENT];
    int heights[NVJPEG_MAX_COMPONENT];
    return is_ready_ && input.bytes.ends_with("\xff\xd9") &&
           nvjpegGetImageInfo(handle_, GetBytes(input), input.bytes.size(), &component_count,
                              &subsampling, widths, heights) == NVJPEG_STATUS_SUCCESS &&
           (component_count == 1 || component_count == 3) && subsampling != NVJPEG_CSS_UNKNOWN &&
           widths[0] == input.width && heights[0] == input.height;
  }

  bool IsSupported(const JpegInput& input) {
    int verdict = -1;  // 0 means supported.
    return is_ready_ &&
           nvjpegJpegStreamParseHeader(handle_, GetBytes(input), input.bytes.size(), header_) ==
               NVJPEG_STATUS_SUCCESS &&
           nvjpegDecodeBatchedSupported(handle_, header_, &verdict) == NVJPEG_STATUS_SUCCESS &&
           verdict == 0;
  }

  // Returns whether the whole batch was enqueued.
  bool Enqueue(JpegBatch& batch, cudaStream_t stream) {
    const int size = static_cast<int>(batch.indices.size());
    if (size == 0) return true;
    const bool is_enqueued =
        (size == batch_size_ ||
         nvjpegDecodeBatchedInitialize(handle_, state_, size, /*max_cpu_threads=*/1,
                                       NVJPEG_OUTPUT_BGRI) == NVJPEG_STATUS_SUCCESS) &&
        nvjpegDecodeBatched(handle_, state_, batch.data.data(), batch.lengths.data(),
                            batch.destinations.data(), stream) == NVJPEG_STATUS_SUCCESS;
    batch_size_ = is_enqueued ? size : 0;  // A failed batch needs a new initialisation.
    return is_enqueued;
  }

 private:
  static const unsigned char* GetBytes(const JpegInput& input) {
    return reinterpret_cast<const unsigned char*>(input.bytes.data());
  }

  nvjpegHandle_t handle_;
  nvjpegJpegState_t state_ = nullptr;
  nvjpegJpegStream_t header_ = nullptr;
  bool is_ready_;
  int batch_size_ = 0;
};

struct NvjpegDecoder {
  ImageStream stream;
  BatchDecoder hardware{NvjpegLibrary::GetInstance().hardware_handle()};
  BatchDecoder hybrid{NvjpegLibrary::GetInstance().hybrid_handle()};
};

}  // namespace

std::vector<JpegOutput> DecodeJpegBatch(std::span<const JpegInput> inputs) {
  const RelaxedCaptureScope scope;
  const Pooled<NvjpegDecoder> decoder;
  const cudaStream_t stream = decoder->stream.handle;
  std::vector<JpegOutput> outputs(inputs.size());
  try {
    JpegBatch hardware_batch, hybrid_batch;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const JpegInput& input = inputs[i];
      if (!decoder->hybrid.IsValid(input)) continue;
      outputs[i].pixels = NvjpegLibrary::GetInstance().AllocatePixels(input, stream);
      const bool suits_hardware = std::min(input.width, input.height) >= kMinHardwareSide &&
                                  decoder->hardware.IsSupported(input);
      (suits_hardware ? hardware_batch : hybrid_batch).Add(i, input, outputs[i].pixels.get());
    }
    // The JPEG engine does not execute in stream order, so the allocations must be complete.
    if (!hardware_batch.indices.empty()) WaitForStream(stream);
    if (!decoder->hardware.Enqueue(hardware_batch, stream)) {
      for (const size_t i : hardware_batch.indices) {
        hybrid_batch.Add(i, inputs[i], outputs[i].pixels.get());
      }
    }
    if (!decoder->hybrid.Enqueue(hybrid_batch, stream)) {
      WaitForStream(stream);
      for (const size_t i : hybrid_batch.indices) outputs[i].pixels = nullptr;
    }
    cudaGetLastError();  // Clears what a failed batch left.

    std::vector<PlaneView> planes;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (outputs[i].pixels == nullptr) continue;
      planes.push_back({outputs[i].pixels.get(), int64_t{3} * inputs[i].width, inputs[i].width,
                        inputs[i].height, 3});
    }
    const std::vector<uint32_t> means = ComputeCellMeansOnGpu(planes, stream);
    const uint32_t* next_means = means.data();
    for (JpegOutput& output : outputs) {
      if (output.pixels == nullptr) continue;
      output.cell_means.assign(next_means, next_means + kCellCount);
      next_means += kCellCount;
    }
  } catch (const std::runtime_error&) {
    WaitForStream(stream);  // The outputs are freed on another stream.
    throw;
  }
  return outputs;
}

}  // namespace epipole::kernels
