#include <cstdlib>
#include <stdexcept>

#include "core/model_registry/checkpoint/tensor_index.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    const std::string_view pickle(reinterpret_cast<const char*>(data), size);
    for (const auto& [name, layout] : epipole::checkpoint::IndexTensors(pickle)) {
      __int128 last_offset = layout.offset;
      bool empty = false;
      for (size_t i = 0; i < layout.shape.size(); ++i) {
        last_offset += static_cast<__int128>(layout.shape[i] - 1) * layout.strides.at(i);
        empty |= layout.shape[i] == 0;
      }
      if (!empty && (last_offset < 0 || last_offset >= layout.storage_size)) std::abort();
    }
    return 0;
  } catch (const std::invalid_argument&) {
    return 0;
  }
}
