#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <numbers>
#include <random>
#include <utility>

namespace epipole {

// Sampling that is reproducible across standard libraries, unlike the <random> distributions.
class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}
  // Creates an independent stream for each distinct list of `seeds`.
  static Random FromSeeds(std::initializer_list<int64_t> seeds) {
    std::seed_seq sequence(seeds);
    Random random(0);
    random.engine_.seed(sequence);
    return random;
  }

  uint32_t SampleSeed() { return static_cast<uint32_t>(engine_()); }
  double SampleUniform(double low, double high) {
    return std::lerp(low, high, SampleSeed() / 0x1p32);
  }
  double SampleSymmetric(double max_magnitude) {
    return SampleUniform(-max_magnitude, max_magnitude);
  }
  bool SampleBernoulli(double probability) { return SampleUniform(0, 1) < probability; }
  // Uniform in [0, count).
  int64_t SampleIndex(int64_t count) { return static_cast<int64_t>(SampleUniform(0, 1) * count); }
  double SampleNormal() {
    const double radius = std::sqrt(-2 * std::log(1 - SampleUniform(0, 1)));
    return radius * std::cos(SampleSymmetric(std::numbers::pi));
  }

  template <typename Items>
  const auto& SampleElement(const Items& items) {
    return items[SampleIndex(std::ssize(items))];
  }
  template <typename Items>
  void Shuffle(Items& items) {
    for (int64_t remaining = std::ssize(items); remaining > 1; --remaining) {
      std::swap(items[remaining - 1], items[SampleIndex(remaining)]);
    }
  }

 private:
  std::mt19937 engine_;
};

}  // namespace epipole
