// The metrics of a training run, and their report.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace epipole::train {

// Accumulates the means of named metrics. A batch may omit some.
class MetricAccumulator {
 public:
  void Add(const std::string& name, double value) { Add(name, {value, 1}); }
  void Add(const MetricAccumulator& other) {
    for (const auto& [name, sum] : other.sums_) Add(name, sum);
  }
  std::map<std::string, double> ComputeMeans() const {
    std::map<std::string, double> means;
    for (const auto& [name, sum] : sums_) means[name] = sum.total / sum.count;
    return means;
  }

 private:
  struct Sum {
    double total = 0, count = 0;
  };
  void Add(const std::string& name, const Sum& addend) {
    sums_[name].total += addend.total;
    sums_[name].count += addend.count;
  }

  std::map<std::string, Sum> sums_;
};

// The field names are JSON keys in checkpoints.
struct HistoryRecord {
  std::string stage;
  int64_t step = 0;
  bool is_validation = false;
  std::map<std::string, double> means;
};

using History = std::vector<HistoryRecord>;

// Returns an HTML page with a curve for each metric in each stage.
std::string RenderTrainingReport(const std::string& title, const History& history);

// One line, such as "stage 1, step 200, validation: iou 0.61, loss 3.2".
std::string FormatRecord(const HistoryRecord& record);

}  // namespace epipole::train
