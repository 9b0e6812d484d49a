#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/base/status.h"
#include "core/model_registry/catalog.h"
#include "core/models/object_model.h"
#include "core/models/people_model.h"
#include "core/nn/runtime/device.h"
#include "core/nn/runtime/precision.h"

namespace epipole {

// Always loaded. It has no network: clients supply the detections.
inline constexpr std::string_view kDetectionsModel = "detections";

enum class TrackingMode { kObjects, kPeople };

struct LoadedModel {
  using ObjectNetwork = std::shared_ptr<const models::ObjectModel>;

  std::string name;
  std::string description;
  nn::Precision precision;
  std::variant<ObjectNetwork, models::PeopleModel> network;
  // Models with equal digests have compatible template features, in any precision.
  std::string digest;
  std::shared_ptr<nn::Device> device;

  TrackingMode mode() const {
    return std::holds_alternative<ObjectNetwork>(network) ? TrackingMode::kObjects
                                                          : TrackingMode::kPeople;
  }
  // These throw in the other mode.
  const ObjectNetwork& object_model() const { return std::get<ObjectNetwork>(network); }
  const models::PeopleModel& people_model() const { return std::get<models::PeopleModel>(network); }

  // False for kDetectionsModel, which takes no images.
  bool HasNetwork() const;
  // Runs the network on a synthetic input. Throws if the device fails.
  void RunSelfTest() const;
};

struct ModelLoadOptions {
  std::optional<nn::Precision> precision;  // If empty, each model's default.
  int threads;
  std::function<absl::StatusOr<std::filesystem::path>(const HubFile&)> fetch;
  std::shared_ptr<nn::Executor> executor;  // Null for the CPU.
};

// Each of `names` is a catalog name or the path of a weight file. The models share one device; on a
// GPU, each is checked against its CPU output. kDetectionsModel is added if absent.
absl::StatusOr<std::vector<LoadedModel>> LoadModels(std::span<const std::string> names,
                                                    const ModelLoadOptions& options);

}  // namespace epipole
