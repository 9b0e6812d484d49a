#include <nlohmann/json.hpp>

#include "core/nn/weights/safetensors.h"
#include "core/train/trainer.h"

namespace epipole::train {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HistoryRecord, stage, step, is_validation, means)

namespace {

using Shapes = std::map<std::string, nn::Shape>;

Shapes GetShapes(const NamedTensors& tensors) {
  Shapes shapes;
  for (const auto& [name, tensor] : tensors) shapes[name] = tensor.sizes().vec();
  return shapes;
}

}  // namespace

std::shared_ptr<const nn::TensorStore> MakeTensorStore(NamedTensors tensors) {
  return nn::MakeCallbackStore(
      [tensors = std::move(tensors)](const std::string& name, const nn::Shape& /*shape*/) {
        return tensors.at(name).detach().to(at::kCPU, /*non_blocking=*/false, /*copy=*/true);
      });
}

NamedTensors ReadTensors(const nn::TensorStore& store, const Shapes& tensors, bool on_gpu) {
  NamedTensors loaded;
  for (const auto& [name, shape] : tensors) {
    loaded[name] = store.Read(name, shape)
                       .to(on_gpu ? at::kCUDA : at::kCPU)
                       .clone(at::MemoryFormat::Contiguous);
  }
  return loaded;
}

void WriteCheckpoint(const RunState& state, const std::filesystem::path& file) {
  NamedTensors all = state.parameters;
  all.insert(state.moments.begin(), state.moments.end());
  const nlohmann::json metadata = {{"stage", state.stage},
                                   {"step", state.step},
                                   {"moments", GetShapes(state.moments)},
                                   {"history", state.history}};
  nn::WriteSafetensors(*MakeTensorStore(all), GetShapes(all), file, metadata.dump());
}

RunState ReadCheckpoint(const std::filesystem::path& file, const Shapes& tensors, bool on_gpu) try {
  const auto store = nn::OpenSafetensors(file);
  const auto metadata = nlohmann::json::parse(nn::ReadSafetensorsNote(file));
  return {metadata.at("stage").get<int>(), metadata.at("step").get<int64_t>(),
          ReadTensors(*store, tensors, on_gpu),
          ReadTensors(*store, metadata.at("moments").get<Shapes>(), on_gpu),
          metadata.at("history").get<History>()};
} catch (const nlohmann::json::exception&) {
  throw std::invalid_argument(file.string() + ": is not a checkpoint, or is corrupt");
}

}  // namespace epipole::train
