#include <ATen/Context.h>
#include <ATen/native/ConvUtils.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <deque>
#include <map>
#include <set>
#include <thread>

#include "core/nn/runtime/cuda_graph.h"

namespace epipole::nn {
namespace {

constexpr size_t kMaxGraphsPerStream = 96;
// With more, launches would not wait for each other, and so would never be batched.
constexpr size_t kMaxLaunchesInFlight = 2;
// A crop's kernels are small, so a large GPU needs several batches at once to be fully used.
constexpr int kMultiprocessorsPerStream = 32;
constexpr int kMinStreamCount = 2;
constexpr int kMaxStreamCount = 4;
constexpr auto kDownloadPollPeriod = std::chrono::microseconds(50);

thread_local std::optional<size_t> required_stream_index;  // Set by ForEachStream.

// Marks the work that is enqueued on `stream` at its construction.
class CudaEvent final : public Event {
 public:
  explicit CudaEvent(cudaStream_t stream) {
    // A waiting thread sleeps instead of spinning.
    C10_CUDA_CHECK(
        cudaEventCreateWithFlags(&event_, cudaEventBlockingSync | cudaEventDisableTiming));
    C10_CUDA_CHECK(cudaEventRecord(event_, stream));
  }
  ~CudaEvent() override { cudaEventDestroy(event_); }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  bool IsFinished() const {
    const cudaError_t status = cudaEventQuery(event_);
    if (status != cudaErrorNotReady) C10_CUDA_CHECK(status);
    if (status == cudaErrorNotReady) std::ignore = cudaGetLastError();
    return status == cudaSuccess;
  }
  void Wait() const { C10_CUDA_CHECK(cudaEventSynchronize(event_)); }
  void BlockStream(cudaStream_t stream) const {
    C10_CUDA_CHECK(cudaStreamWaitEvent(stream, event_));
  }

 private:
  cudaEvent_t event_ = nullptr;
};

void BlockStreamUntilWritten(cudaStream_t stream, std::span<const DeviceBlock> blocks) {
  std::set<const Event*> events = {nullptr};
  for (const DeviceBlock& block : blocks) {
    if (events.insert(block.write_event.get()).second)
      static_cast<const CudaEvent&>(*block.write_event).BlockStream(stream);
  }
}

struct StreamContext {
  struct CachedGraph {
    std::unique_ptr<CapturedGraph> graph;
    int64_t last_use = 0;
  };
  struct PendingLaunch {
    std::shared_ptr<const CudaEvent> event;
    std::vector<DeviceBlock> blocks;
  };

  bool is_in_use = false;
  at::cuda::CUDAStream stream = at::cuda::getStreamFromPool();
  // One stream's graphs run sequentially and keep no live tensor in the pool, so they can share it.
  at::cuda::MempoolId_t pool;
  std::map<std::string, CachedGraph> graphs;
  int64_t use_count = 0;
  std::deque<PendingLaunch> launches;
};

Executor::Properties ChooseProperties() {
  int multiprocessor_count = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&multiprocessor_count, cudaDevAttrMultiProcessorCount,
                                        c10::cuda::current_device()));
  return {.is_cuda = true,
          .stream_count = std::clamp(multiprocessor_count / kMultiprocessorsPerStream,
                                     kMinStreamCount, kMaxStreamCount),
          .max_batch = std::clamp(std::bit_floor<unsigned>(multiprocessor_count), 16U, 128U)};
}

// Replays a CUDA graph for each call. A capture occupies only its own stream.
class CudaExecutor final : public Executor {
 public:
  explicit CudaExecutor(const Properties& properties) : properties_(properties) {}

  Properties GetProperties() const override { return properties_; }

  Tensors Run(const Call& call) override {
    const auto context = AcquireStream(required_stream_index);
    const c10::cuda::CUDAStreamGuard guard(context->stream);
    const CapturedGraph& graph = LaunchGraph(*context, call);
    CudaEvent(context->stream).Wait();
    return graph.ReadOutputs();
  }

  std::shared_ptr<const Event> Launch(const Call& call) override {
    const auto context = AcquireStream(properties_.stream_count);
    const c10::cuda::CUDAStreamGuard guard(context->stream);
    LaunchGraph(*context, call);
    auto& launches = context->launches;
    launches.emplace_back(std::make_shared<CudaEvent>(context->stream),
                          std::vector(std::from_range, call.blocks));
    if (launches.size() > kMaxLaunchesInFlight) launches.front().event->Wait();
    while (launches.size() > 1 && launches.front().event->IsFinished()) launches.pop_front();
    return launches.back().event;
  }

  void ForEachStream(const std::function<void()>& work) override {
    const auto reset_index = c10::make_scope_exit([] { required_stream_index.reset(); });
    for (int index = 0; index < properties_.stream_count; ++index) {
      required_stream_index = index;
      work();
    }
    const std::lock_guard capturing(capture_mutex_);
    c10::cuda::CUDACachingAllocator::emptyCache();  // The memory of the warm-up runs.
  }

  void ReleaseGraphs() override {
    for (size_t index = 0; index < contexts_.size(); ++index) {
      const auto context = AcquireStream(index);
      context->stream.synchronize();
      const std::lock_guard capturing(capture_mutex_);
      context->graphs.clear();
    }
    const std::lock_guard capturing(capture_mutex_);
    c10::cuda::CUDACachingAllocator::emptyCache();
  }

  // A block is freed only after the calls that use it have finished, so any stream may reuse it.
  std::shared_ptr<float> Allocate(size_t size) override {
    return {static_cast<float*>(c10::cuda::CUDACachingAllocator::raw_alloc_with_stream(
                size * sizeof(float), upload_stream_)),
            c10::cuda::CUDACachingAllocator::raw_delete};
  }

  at::Tensor Upload(const at::Tensor& tensor) override {
    const c10::cuda::CUDAStreamGuard guard(upload_stream_);
    return AllocatePinned(tensor.sizes(), tensor.scalar_type())
        .copy_(tensor)
        .to(at::Device(at::kCUDA), tensor.scalar_type(), /*non_blocking=*/true);
  }

  std::vector<std::vector<float>> Download(std::span<const DeviceBlock> blocks,
                                           Deadline deadline) override {
    if (const auto event = overdue_download_.load(); event && deadline)
      TORCH_CHECK(event->IsFinished(), "an earlier download from the GPU has not finished");
    int64_t total_size = 0;
    for (const DeviceBlock& block : blocks) total_size += static_cast<int64_t>(block.size);
    const at::Tensor staging = AllocatePinned({total_size}, at::kFloat);
    const c10::cuda::CUDAStreamGuard guard(download_stream_);
    BlockStreamUntilWritten(download_stream_, blocks);
    auto* destination = staging.data_ptr<float>();
    for (const DeviceBlock& block : blocks) {
      C10_CUDA_CHECK(cudaMemcpyAsync(destination, block.data.get(), block.size * sizeof(float),
                                     cudaMemcpyDeviceToHost, download_stream_));
      destination += block.size;
    }
    WaitForDownload(staging, deadline);

    std::vector<std::vector<float>> values;
    values.reserve(blocks.size());
    const float* source = staging.const_data_ptr<float>();
    for (const DeviceBlock& block : blocks) {
      values.emplace_back(source, source + block.size);
      source += block.size;
    }
    return values;
  }

 private:
  // Waits for the stream of `index` or, if that is empty, for any stream of Run.
  std::shared_ptr<StreamContext> AcquireStream(std::optional<size_t> index) {
    const auto candidates = index ? std::span(contexts_).subspan(*index, 1)
                                  : std::span(contexts_).first(properties_.stream_count);
    std::unique_lock lock(contexts_mutex_);
    auto context = candidates.end();
    context_released_.wait(lock, [&] {
      context = std::ranges::find(candidates, false, &StreamContext::is_in_use);
      return context != candidates.end();
    });
    context->is_in_use = true;
    return {&*context, [this](StreamContext* released) {
              const std::lock_guard release_lock(contexts_mutex_);
              released->is_in_use = false;
              context_released_.notify_all();
            }};
  }

  CapturedGraph& LaunchGraph(StreamContext& context, const Call& call) {
    CudaEvent(upload_stream_).BlockStream(context.stream);
    BlockStreamUntilWritten(context.stream, call.blocks);
    const std::string key = MakeGraphKey(call);
    auto entry = context.graphs.find(key);
    if (entry == context.graphs.end())
      entry = context.graphs.emplace(key, CaptureGraph(context, call)).first;
    entry->second.last_use = ++context.use_count;
    entry->second.graph->Launch(call.inputs);
    return *entry->second.graph;
  }

  std::unique_ptr<CapturedGraph> CaptureGraph(StreamContext& context, const Call& call) {
    const std::lock_guard capturing(capture_mutex_);
    // After LibTorch 2.11, ~CUDAGraph frees the cuBLAS workspace that the other graphs still use.
    if (context.graphs.size() == kMaxGraphsPerStream) {
      context.stream.synchronize();
      context.graphs.erase(std::ranges::min_element(
          context.graphs, {}, [](const auto& entry) { return entry.second.last_use; }));
    }
    // A memory pool is destroyed with its last graph.
    if (context.graphs.empty()) context.pool = at::cuda::graph_pool_handle();
    // The weights were uploaded on the default stream.
    at::cuda::getDefaultCUDAStream().synchronize();
    try {
      return std::make_unique<CapturedGraph>(call.inputs, call.function, context.pool);
    } catch (const std::exception& error) {
      // The warm-up may still be accessing the call's blocks.
      std::ignore = cudaStreamSynchronize(context.stream);
      // The pinned memory allocator may still be attached to the pool, and would reject it.
      context.pool = at::cuda::graph_pool_handle();
      // CUDA allocates a graph's own memory, so LibTorch does not report this as OutOfMemoryError.
      const auto* cuda_error = dynamic_cast<const c10::AcceleratorError*>(&error);
      const bool out_of_memory =
          cuda_error && cuda_error->get_error_code() == cudaErrorMemoryAllocation;
      TORCH_CHECK_WITH(OutOfMemoryError, !out_of_memory, error.what());
      throw;
    }
  }

  void WaitForDownload(const at::Tensor& staging, Deadline deadline) {
    const auto event = std::make_shared<const CudaEvent>(download_stream_);
    if (!deadline) return event->Wait();
    while (!event->IsFinished()) {
      if (std::chrono::steady_clock::now() > *deadline) {
        overdue_download_ = event;
        const std::lock_guard lock(contexts_mutex_);
        abandoned_buffers_.push_back(staging);
        TORCH_CHECK(false, "a download from the GPU timed out");
      }
      std::this_thread::sleep_for(kDownloadPollPeriod);
    }
  }

  const Properties properties_;
  std::mutex capture_mutex_;  // LibTorch captures one graph at a time.
  std::mutex contexts_mutex_;
  std::condition_variable context_released_;
  // The streams of Run, and then the stream of Launch.
  std::vector<StreamContext> contexts_ = std::vector<StreamContext>(properties_.stream_count + 1);
  const at::cuda::CUDAStream upload_stream_ = at::cuda::getStreamFromPool();
  const at::cuda::CUDAStream download_stream_ = at::cuda::getStreamFromPool();
  // While it is unfinished, the GPU hangs, and further downloads fail without waiting.
  std::atomic<std::shared_ptr<const CudaEvent>> overdue_download_;
  Tensors abandoned_buffers_;  // The GPU may still write them.
};

}  // namespace

std::shared_ptr<Executor> CreateCudaExecutor(int stream_count, int max_batch) {
  if (c10::cuda::device_count() == 0)
    throw std::invalid_argument("CUDA finds no GPU on this machine");
  at::globalContext().lazyInitDevice(at::kCUDA);
  at::globalContext().setBenchmarkCuDNN(true);
  at::native::_cudnn_set_conv_benchmark_empty_cache(false);  // That would stall every stream.
  at::globalContext().setAllowTF32CuDNN(false);              // fp32 means what it says.
  // cuDNN's attention compiles a plan for each shape (pytorch issue 155958).
  at::globalContext().setSDPUseCuDNN(false);
  Executor::Properties properties = ChooseProperties();
  if (stream_count > 0) properties.stream_count = stream_count;
  if (max_batch > 0) properties.max_batch = max_batch;
  return std::make_shared<CudaExecutor>(properties);
}

}  // namespace epipole::nn
