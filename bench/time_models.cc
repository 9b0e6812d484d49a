// Times one model's step on random weights, and prints the seconds and the process's peak resident
// megabytes. A step has four views, except MVTrackTrans's, which has Wildtrack's size.
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>

#include "bench/arguments.h"
#include "core/model_registry/detector_self_test.h"
#include "core/model_registry/self_test.h"
#include "core/models/detr/detr_model.h"
#include "core/models/mitracker/mitracker_model.h"
#include "core/models/mvtracktrans/mvtracktrans_model.h"
#include "core/models/random_weights.h"
#include "core/models/sam2/sam2_model.h"
#include "core/nn/runtime/allocator.h"
#include "core/nn/runtime/cpu_limit.h"

namespace epipole::bench {
namespace {

using Kind = models::mitracker::Config::Kind;

constexpr int kViewCount = 4;
constexpr double kMinSeconds = 2;
constexpr size_t kMinStepCount = 3;

std::unique_ptr<models::ObjectModel> LoadObjectModel(const std::string& name,
                                                     const nn::ExecutionOptions& execution,
                                                     const std::shared_ptr<nn::Device>& device) {
  const auto weights = models::MakeRandomWeights();
  if (name == "sam2") return models::LoadSam2(weights, 96, execution.precision, device);
  const std::map<std::string, models::mitracker::Config> configs = {
      {"release", {}},
      {"stage1", {Kind::kStage1}},
      {"paper-base", {Kind::kPaper}},
      {"paper-small", {Kind::kPaper, 384}}};
  if (!configs.contains(name)) throw std::invalid_argument("unknown model " + name);
  return models::LoadMitracker(weights, configs.at(name), execution.precision, device);
}

double MeasureMedianStepSeconds(const auto& self_test) {
  self_test.RunStep();
  std::vector<double> seconds;
  for (double total = 0; total < kMinSeconds || seconds.size() < kMinStepCount;) {
    const auto start = std::chrono::steady_clock::now();
    self_test.RunStep();
    total += seconds.emplace_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

double TimeModel(const std::string& name, const nn::ExecutionOptions& execution) {
  const auto device = std::make_shared<nn::Device>(execution.on_gpu, nn::CountAvailableCpus());
  const auto weights = models::MakeRandomWeights();
  if (name == "detr") {
    return MeasureMedianStepSeconds(models::DetectorSelfTest(
        {.detector = models::LoadDetr(weights, execution.precision, device)}, {kViewCount}));
  }
  if (name == "mvtracktrans") {
    return MeasureMedianStepSeconds(models::DetectorSelfTest(
        {.bev = models::LoadMvTrackTrans(weights, {}, execution.precision, device)},
        {.views = 7, .rows = 120, .columns = 360, .tracks = 25}));
  }
  return MeasureMedianStepSeconds(
      models::ModelSelfTest(*LoadObjectModel(name, execution, device), kViewCount));
}

}  // namespace
}  // namespace epipole::bench

int main(int argc, char** argv) try {
  using namespace epipole::bench;  // NOLINT(google-build-using-namespace)
  if (argc != 4) throw std::invalid_argument("usage: epipole_time_models DEVICE PRECISION MODEL");
  epipole::nn::ConfigureMallocRetention();
  const double seconds = TimeModel(argv[3], ParseExecutionOptions(argv[1], argv[2]));
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << seconds << ' ' << usage.ru_maxrss * 1024 / 1'000'000 << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
