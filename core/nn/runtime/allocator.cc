#include "core/nn/runtime/allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/util/Exception.h>
#include <malloc.h>

#include <cstdlib>

namespace epipole::nn {
namespace {

// glibc's aligned allocations bypass its per-thread cache and fragment the heap, which costs 5% of
// a step. This allocator aligns within a malloc block, and stores the block's address just before
// the data.
class TensorAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::kCPU};
    auto* block = static_cast<char*>(std::malloc(bytes + kAlignment));
    TORCH_CHECK_WITH(OutOfMemoryError, block != nullptr, "cannot allocate ", bytes, " bytes");
    void* data = block + kAlignment - reinterpret_cast<uintptr_t>(block) % kAlignment;
    static_cast<void**>(data)[-1] = block;
    return {data, data, &Free, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static constexpr size_t kAlignment = 64;

  static void Free(void* data) {
    if (data != nullptr) std::free(static_cast<void**>(data)[-1]);
  }
};

}  // namespace

void ConfigureMallocRetention() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  mallopt(M_TOP_PAD, 64 << 20);  // Prevents unmapping a thread's heap whenever it is empty.
  mallopt(M_ARENA_MAX, 4);
  static auto* const allocator = new TensorAllocator;  // Tensors may outlive any static object.
  c10::SetCPUAllocator(allocator, /*priority=*/1);
}

void TrimHeap() { malloc_trim(0); }

}  // namespace epipole::nn
