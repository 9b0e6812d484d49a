#include "core/nn/cpu/packed_matrix.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>

#include "core/nn/cpu/scratch.h"

namespace epipole::nn {
namespace {

using dnnl::memory;
using Layout = memory::format_tag;
using Type = memory::data_type;

constexpr int64_t kNominalRowCount = 288;

const dnnl::engine& GetEngine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

}  // namespace

class PackedMatrix::Packed {
 public:
  Packed(Type type, const void* weights, const float* bias, int64_t outputs, int64_t inputs)
      : is_float_(type == Type::f32), outputs_(outputs), inputs_(inputs) {
    if (bias != nullptr) {
      bias_ = memory({{1, outputs}, Type::f32, Layout::ab}, GetEngine());
      std::copy_n(bias, outputs, static_cast<float*>(bias_.get_data_handle()));
    }
    memory unpacked({{inputs, outputs}, type, Layout::ba}, GetEngine(), const_cast<void*>(weights));
    weights_ = memory(
        MakeDescriptor(kNominalRowCount, {{inputs, outputs}, type, Layout::any}).weights_desc(),
        GetEngine());
    dnnl::stream stream(GetEngine());
    dnnl::reorder(unpacked, weights_).execute(stream, unpacked, weights_);
    stream.wait();
  }

  void Multiply(const void* in, int64_t rows, void* out) {
    thread_local dnnl::stream stream(GetEngine());
    thread_local ScratchBuffer<uint8_t> scratch;
    const auto& [description, primitive] = GetPrimitive(rows);
    const memory::desc scratchpad = description.scratchpad_desc();
    std::unordered_map<int, memory> arguments = {
        {DNNL_ARG_SRC, memory(description.src_desc(), GetEngine(), const_cast<void*>(in))},
        {DNNL_ARG_WEIGHTS, weights_},
        {DNNL_ARG_DST, memory(description.dst_desc(), GetEngine(), out)},
        {DNNL_ARG_SCRATCHPAD,
         memory(scratchpad, GetEngine(), scratch.Reserve(scratchpad.get_size()))}};
    if (bias_) arguments[DNNL_ARG_BIAS] = bias_;
    primitive.execute(stream, arguments);
    stream.wait();
  }

 private:
  struct CachedPrimitive {
    dnnl::matmul::primitive_desc description;
    dnnl::matmul primitive;
  };

  dnnl::matmul::primitive_desc MakeDescriptor(int64_t rows,
                                              const memory::desc& weight_layout) const {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // Lets threads share a primitive.
    return {GetEngine(),
            memory::desc({rows, inputs_}, is_float_ ? Type::f32 : Type::u8, Layout::ab),
            weight_layout,
            bias_ ? bias_.get_desc() : memory::desc(),
            memory::desc({rows, outputs_}, is_float_ ? Type::f32 : Type::s32, Layout::ab),
            attributes};
  }

  const CachedPrimitive& GetPrimitive(int64_t rows) {
    const std::lock_guard lock(mutex_);
    auto entry = primitives_.find(rows);
    if (entry == primitives_.end()) {
      const auto description = MakeDescriptor(rows, weights_.get_desc());
      entry =
          primitives_.emplace(rows, CachedPrimitive{description, dnnl::matmul(description)}).first;
    }
    return entry->second;
  }

  bool is_float_;
  int64_t outputs_;
  int64_t inputs_;
  memory weights_;
  memory bias_;
  std::mutex mutex_;
  std::map<int64_t, CachedPrimitive> primitives_;
};

PackedMatrix::PackedMatrix(const float* weights, const float* bias, int64_t outputs, int64_t inputs)
    : packed_(std::make_unique<Packed>(Type::f32, weights, bias, outputs, inputs)) {}

PackedMatrix::PackedMatrix(const int8_t* weights, int64_t outputs, int64_t inputs)
    : packed_(std::make_unique<Packed>(Type::s8, weights, nullptr, outputs, inputs)) {}

PackedMatrix::PackedMatrix(PackedMatrix&&) noexcept = default;
PackedMatrix::~PackedMatrix() = default;

void PackedMatrix::Multiply(const void* in, int64_t rows, void* out) const {
  packed_->Multiply(in, rows, out);
}

}  // namespace epipole::nn
