#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace epipole::checkpoint {

inline constexpr size_t kMaxPickleBytes = 64 << 20;

// Sizes, offsets and strides are in elements. The tensor is validated to lie within its storage.
struct TensorLayout {
  std::string storage_type;  // Such as FloatStorage.
  std::string storage_key;   // Letters and digits.
  int64_t storage_size;
  int64_t offset;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

// Returns the tensors that torch.save's data.pkl lists under `net` or, without that key, at its
// root. Throws std::invalid_argument.
std::map<std::string, TensorLayout> IndexTensors(std::string_view pickle);

}  // namespace epipole::checkpoint
