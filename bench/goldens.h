#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "core/nn/weights/tensor_store.h"
#include "cuda/crop.h"
#include "cuda/lift.h"

namespace epipole::bench {

// Reads MITracker's golden files and records the errors of tensors against them.
class Goldens {
 public:
  explicit Goldens(std::filesystem::path directory);

  at::Tensor ReadTensor(const std::string& file, const std::string& name) const;
  // Returns the camera of `view` (1-based) at the first step.
  kernels::VoxelCamera MakeVoxelCamera(int view) const;
  const nlohmann::json& cases() const { return cases_; }

  // Records max|actual - golden| / max|golden| if `file` has the tensor `name`. `actual` is not
  // subsampled, and has the golden tensor's axis order.
  void Compare(const std::string& file, const std::string& name, const at::Tensor& actual);
  // Calls Compare for the head's three maps, whose names begin with `prefix`.
  void CompareMaps(const std::string& file, const std::string& prefix, const at::Tensor& maps);
  // Records the error of a check that has no golden tensor.
  void RecordError(const std::string& name, double error) { errors_[name] = error; }

  const std::map<std::string, double>& errors() const { return errors_; }
  std::vector<std::string> ListUncomparedTensors(const std::string& file) const;

 private:
  std::filesystem::path directory_;
  nlohmann::json cases_;
  nlohmann::json cameras_;
  std::map<std::string, double> errors_;
};

}  // namespace epipole::bench
