#pragma once

#include <cstddef>
#include <vector>

namespace epipole::nn {

// A reusable buffer for one thread, aligned to a cache line. Growing it discards its contents.
template <typename T>
class ScratchBuffer {
 public:
  T* Reserve(size_t count) {
    const size_t lines = count * sizeof(T) / sizeof(Line) + 1;
    if (lines_.size() < lines) lines_ = std::vector<Line>(lines);
    return reinterpret_cast<T*>(lines_.data());
  }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::vector<Line> lines_;
};

}  // namespace epipole::nn
