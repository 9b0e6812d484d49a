#include "bench/goldens.h"

#include <fstream>

#include "core/models/mitracker/mitracker_model.h"
#include "core/nn/weights/safetensors.h"

namespace epipole::bench {

Goldens::Goldens(std::filesystem::path directory)
    : directory_(std::move(directory)),
      cases_(nlohmann::json::parse(std::ifstream(directory_ / "cases.json"))),
      cameras_(
          nlohmann::json::parse(std::ifstream(directory_ / "calibs.json"))["cameras"]["room1"]) {}

at::Tensor Goldens::ReadTensor(const std::string& file, const std::string& name) const {
  const auto store = nn::OpenSafetensors(directory_ / (file + ".safetensors"));
  return store->Read(name, store->FindShape(name).value());
}

kernels::VoxelCamera Goldens::MakeVoxelCamera(int view) const {
  const nlohmann::json& calibration = cameras_.at(std::to_string(view));
  kernels::VoxelCamera camera{.lens = kernels::LensKind::kIdeal,
                              .intrinsics = {{calibration["fx"], 0, calibration["cx"]},
                                             {0, calibration["fy"], calibration["cy"]}}};
  for (int i = 0; i < 3; ++i) {
    double* row = camera.camera_from_voxel[i];
    row[3] = calibration["T"][i][0].get<double>() / 1000;
    for (int axis = 0; axis < 3; ++axis) {
      const double rotation = calibration["R"][i][axis];
      row[axis] = rotation * (axis == 2 ? 1 : 0.04);
      row[3] += rotation * (axis == 2 ? 0.5 : -3.98);
    }
  }
  const nlohmann::json& crop = cases_["tracking"][0]["views"][view - 1]["crop_x0_y0_side"];
  return models::mitracker::ApplyCropToCamera(camera, {{crop[0], crop[2]}, {crop[1], crop[2]}});
}

void Goldens::Compare(const std::string& file, const std::string& name, const at::Tensor& actual) {
  if (!cases_["tensors"][file].contains(name)) return;
  const nlohmann::json& entry = cases_["tensors"][file][name];
  at::Tensor subsampled =
      actual.to(at::kCPU, at::kFloat).reshape(entry["full_shape"].get<nn::Shape>());
  for (int axis = 0; axis < subsampled.dim(); ++axis) {
    subsampled = subsampled.slice(axis, 0, std::nullopt, entry["step"][axis].get<int64_t>());
  }
  const at::Tensor golden = ReadTensor(file, name);
  RecordError(file + "/" + name,
              subsampled.sub(golden).abs().max().div(golden.abs().max()).item<double>());
}

void Goldens::CompareMaps(const std::string& file, const std::string& prefix,
                          const at::Tensor& maps) {
  const at::Tensor by_channel = maps.movedim(3, 1);
  Compare(file, prefix + "score_map", by_channel.narrow(1, 0, 1));
  Compare(file, prefix + "size_map", by_channel.narrow(1, 1, 2));
  Compare(file, prefix + "offset_map", by_channel.narrow(1, 3, 2));
}

std::vector<std::string> Goldens::ListUncomparedTensors(const std::string& file) const {
  std::vector<std::string> names;
  for (const auto& entry : cases_["tensors"][file].items()) {
    if (!errors_.contains(file + "/" + entry.key())) names.push_back(entry.key());
  }
  return names;
}

}  // namespace epipole::bench
