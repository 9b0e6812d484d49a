#include "core/model_registry/model_registry.h"

#include <algorithm>
#include <map>

#include "core/base/limits.h"
#include "core/base/sha256.h"
#include "core/model_registry/checkpoint/weight_file.h"
#include "core/model_registry/detector_self_test.h"
#include "core/model_registry/self_test.h"
#include "core/models/detr/detr_model.h"
#include "core/models/mitracker/mitracker_model.h"
#include "core/models/mvtracktrans/mvtracktrans_model.h"
#include "core/models/sam2/sam2_model.h"
#include "core/nn/runtime/gpu_probe.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using models::mitracker::Config;

enum class ModelFamily { kSam2, kMitracker, kDetr, kMvTrackTrans, kNone };

// A model that is not yet loaded on a device.
struct ModelSource {
  std::string name;
  std::string description;
  ModelFamily family;
  std::shared_ptr<const nn::TensorStore> weights;
  std::string sha256;
  int sam2_crop_side = 0;

  LoadedModel Load(nn::Precision precision, const std::shared_ptr<nn::Device>& device) const {
    const std::string digest = absl::StrCat(sha256, "/", sam2_crop_side);
    LoadedModel model{name, description, precision, models::PeopleModel(), digest, device};
    if (family == ModelFamily::kSam2) {
      model.network = models::LoadSam2(weights, sam2_crop_side, precision, device);
    } else if (family == ModelFamily::kMitracker) {
      model.network =
          models::LoadMitracker(weights, Config::FromWeights(*weights), precision, device);
    } else if (family == ModelFamily::kDetr) {
      model.network = models::PeopleModel{.detector = models::LoadDetr(weights, precision, device)};
    } else if (family == ModelFamily::kMvTrackTrans) {
      const auto config = models::mvtracktrans::Config::FromWeights(*weights);
      model.network =
          models::PeopleModel{.bev = models::LoadMvTrackTrans(weights, *config, precision, device)};
    }
    return model;
  }

  // MITracker defaults to float32, in which it matches its official release.
  nn::Precision GetDefaultPrecision(bool on_gpu) const {
    if (on_gpu)
      return nn::ProbeGpu().supports_bfloat16 ? nn::Precision::kBfloat16 : nn::Precision::kFloat32;
    return family == ModelFamily::kMitracker ? nn::Precision::kFloat32
                                             : nn::GetFastestCpuPrecision();
  }
};

ModelSource ReadModelSource(const fs::path& path) {
  fs::path name = fs::canonical(path).stem();
  if (name.extension() == ".pth") name = name.stem();
  const auto weights = OpenWeightFile(path);
  const auto make_source = [&](std::string description, ModelFamily family, int crop_side = 0) {
    return ModelSource{name.string(), std::move(description),  family,
                       weights,       ComputeFileSha256(path), crop_side};
  };
  if (models::IsSam2(*weights)) {
    return make_source("SAM 2.1 Hiera-T", ModelFamily::kSam2, GetCatalog().front().crop_side);
  }
  if (models::IsDetr(*weights)) return make_source("DETR ResNet-50", ModelFamily::kDetr);
  if (models::mvtracktrans::Config::FromWeights(*weights))
    return make_source("MVTrackTrans", ModelFamily::kMvTrackTrans);
  return make_source(Config::FromWeights(*weights).GetName(), ModelFamily::kMitracker);
}

absl::Status CheckAgainstCpu(const ModelSource& source, const LoadedModel& model, int threads) {
  const LoadedModel reference =
      source.Load(nn::Precision::kFloat32, std::make_shared<nn::Device>(/*on_gpu=*/false, threads));
  const double error =
      model.mode() == TrackingMode::kPeople
          ? models::ComputeMaxRelativeError(model.people_model(), reference.people_model())
          : models::ComputeMaxRelativeError(*model.object_model(), *reference.object_model());
  if (error <= models::GetErrorTolerance(model.precision)) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("model '", model.name, "' differs from the CPU's by ",
                                          error, " on this GPU; use --device cpu"));
}

}  // namespace

bool LoadedModel::HasNetwork() const {
  return mode() == TrackingMode::kObjects || people_model().detector || people_model().bev;
}

void LoadedModel::RunSelfTest() const {
  if (mode() == TrackingMode::kPeople) {
    models::DetectorSelfTest(people_model(), {}).RunStep();
  } else {
    models::ModelSelfTest(*object_model(), 1).RunStep();
  }
}

absl::StatusOr<std::vector<LoadedModel>> LoadModels(std::span<const std::string> names,
                                                    const ModelLoadOptions& options) try {
  const auto device = std::make_shared<nn::Device>(options.executor, options.threads);
  std::map<std::string, fs::path> fetched_paths;  // By SHA-256.
  std::vector<LoadedModel> loaded;
  std::vector<std::string> all_names(names.begin(), names.end());
  if (!std::ranges::contains(all_names, kDetectionsModel)) all_names.emplace_back(kDetectionsModel);
  for (const std::string& name : all_names) {
    ModelSource source;
    if (name == kDetectionsModel) {
      source = {name, "people, from the client's own detections", ModelFamily::kNone};
    } else if (const auto entry = FindInCatalog(name); entry.ok()) {
      const auto& [entry_name, description, licence, weights, crop_side] = **entry;
      if (!fetched_paths.contains(weights.sha256)) {
        ASSIGN_OR_RETURN(fetched_paths[weights.sha256], options.fetch(weights));
      }
      const ModelFamily family = crop_side > 0 ? ModelFamily::kSam2 : ModelFamily::kDetr;
      const auto store = OpenWeightFile(fetched_paths[weights.sha256]);
      source = {name, description, family, store, weights.sha256, crop_side};
    } else if (fs::exists(name)) {
      source = ReadModelSource(name);
    } else {
      return InvalidArgument(entry.status().message(), ", or a file of weights that exists");
    }
    RETURN_IF_ERROR(AnnotateStatus(name, ValidateId("model", source.name)));
    if (std::ranges::contains(loaded, source.name, &LoadedModel::name)) {
      return InvalidArgument("two models have the name '", source.name, "'");
    }
    const nn::Precision precision =
        options.precision.value_or(source.GetDefaultPrecision(device->on_gpu()));
    loaded.push_back(source.Load(precision, device));
    if (device->on_gpu()) RETURN_IF_ERROR(CheckAgainstCpu(source, loaded.back(), options.threads));
  }
  return loaded;
} catch (const std::invalid_argument& error) {
  return InvalidArgument(error.what());
}

}  // namespace epipole
