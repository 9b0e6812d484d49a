// Times the encoders' matrix products on one core. Each row has the encoder's name and three rates
// in GOP/s: the core's peak over a few shapes, the products alone, and the full layers. A full
// layer adds its bias and, in int8, quantises its input and dequantises its output.
#include <ATen/ops/ones.h>

#include <chrono>
#include <iostream>
#include <vector>

#include "core/nn/cpu/packed_matrix.h"
#include "core/nn/layers/linear.h"
#include "core/nn/runtime/allocator.h"
#include "core/nn/runtime/worker_pool.h"

namespace epipole::bench {
namespace {

constexpr double kSeconds = 0.5;

struct GemmShape {
  int64_t rows, inputs, outputs;
};
using GemmShapes = std::vector<GemmShape>;

// A block that widens its tokens pools them after their first two products.
void AddBlocks(int count, int64_t rows, int64_t inputs, int64_t width, GemmShapes& shapes) {
  for (int i = 0; i < count; ++i, inputs = width) {
    const int64_t unpooled = inputs == width ? rows : 4 * rows;
    if (inputs != width) shapes.push_back({unpooled, inputs, width});
    shapes.insert(shapes.end(), {{unpooled, inputs, 3 * width},
                                 {rows, width, width},
                                 {rows, width, 4 * width},
                                 {rows, 4 * width, width}});
  }
}

GemmShapes ListSam2Shapes(int64_t crops) {
  GemmShapes shapes;
  AddBlocks(1, crops * 576, 96, 96, shapes);
  AddBlocks(2, crops * 144, 96, 192, shapes);
  AddBlocks(7, crops * 36, 192, 384, shapes);
  AddBlocks(1, crops * 9, 384, 768, shapes);
  return shapes;
}

GemmShapes ListMitrackerShapes() {
  GemmShapes shapes;
  AddBlocks(12, 846, 768, 768, shapes);
  return shapes;
}

// Returns the rate of the fastest pass. Each product has its own weights, so they are evicted from
// the cache as a model's are.
double MeasureGigaOps(const GemmShapes& shapes, bool int8, bool full_layers) {
  std::vector<std::function<void()>> calls;
  double operations = 0;
  for (const auto& [rows, inputs, outputs] : shapes) {
    operations += 2.0 * static_cast<double>(rows * inputs * outputs);
    const at::Tensor weight = at::ones({outputs, inputs});
    const at::Tensor in = at::ones({1, rows, inputs});
    if (full_layers) {
      const nn::ExecutionOptions execution{int8 ? nn::Precision::kInt8 : nn::Precision::kFloat32};
      calls.emplace_back(
          [in, layer = nn::Linear(weight, at::ones({outputs}), execution)] { layer(in); });
      continue;
    }
    const auto matrix = std::make_shared<nn::PackedMatrix>(
        int8 ? nn::PackedMatrix(weight.to(at::kChar).const_data_ptr<int8_t>(), outputs, inputs)
             : nn::PackedMatrix(weight.const_data_ptr<float>(), nullptr, outputs, inputs));
    calls.emplace_back([matrix, rows, outputs, in = int8 ? in.to(at::kByte) : in] {
      const at::Tensor out = in.new_empty({rows, outputs}, at::kFloat);
      matrix->Multiply(in.const_data_ptr(), rows, out.data_ptr());
    });
  }
  double best_s = INFINITY;
  for (double total_s = 0; total_s < kSeconds;) {
    const auto start = std::chrono::steady_clock::now();
    for (const auto& call : calls) call();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best_s = std::min(best_s, elapsed.count());
    total_s += best_s == elapsed.count() ? 0 : elapsed.count();
  }
  return operations / best_s / 1e9;
}

void PrintReport(bool int8) {
  double peak = 0;
  for (const GemmShape& shape : GemmShapes{{288, 512, 512}, {288, 1024, 512}, {1024, 1024, 1024}}) {
    peak = std::max(peak, MeasureGigaOps({shape}, int8, /*full_layers=*/false));
  }
  const std::pair<const char*, GemmShapes> encoders[] = {{"sam2, 1 crop", ListSam2Shapes(1)},
                                                         {"sam2, 2 crops", ListSam2Shapes(2)},
                                                         {"sam2, 6 crops", ListSam2Shapes(6)},
                                                         {"MITracker", ListMitrackerShapes()}};
  for (const auto& [name, shapes] : encoders) {
    std::cout << name << (int8 ? ", int8\t" : ", fp32\t") << peak << '\t'
              << MeasureGigaOps(shapes, int8, false) << '\t' << MeasureGigaOps(shapes, int8, true)
              << '\n';
  }
}

}  // namespace
}  // namespace epipole::bench

int main() try {
  epipole::nn::ConfigureMallocRetention();
  for (const bool int8 : {true, false})
    epipole::nn::RunInInferenceMode([&] { epipole::bench::PrintReport(int8); });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
