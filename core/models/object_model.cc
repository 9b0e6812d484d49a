#include "core/models/object_model.h"

namespace epipole::models {

bool TemplateMemory::operator==(const TemplateMemory& other) const {
  const auto are_equal = [](const FeatureHandle& a, const FeatureHandle& b) {
    return a == b || (a && b && a->GetValues() == b->GetValues());
  };
  return are_equal(reference, other.reference) && are_equal(temporal, other.temporal);
}

void UpdateMemories(const ObjectModel& model, std::vector<MemoryUpdate> updates) {
  const ObjectModel::ModelSpec spec = model.spec();
  std::vector<MemoryUpdateRequest> requests;
  std::vector<const nn::DeviceArray*> new_templates;
  requests.reserve(updates.size());
  for (auto& [result, mask, memory, is_reference] : updates) {
    MemoryUpdateRequest& request = requests.emplace_back(result->features, std::move(mask));
    memory->temporal = request.temporal = std::make_shared<nn::DeviceArray>(
        spec.temporal_size, is_reference ? nullptr : memory->temporal.get());
    if (!is_reference) continue;
    memory->reference = request.reference =
        std::make_shared<nn::DeviceArray>(spec.reference_size, nullptr);
    new_templates.insert(new_templates.end(), {request.reference.get(), request.temporal.get()});
  }
  model.EncodeMemory(requests);
  nn::DeviceArray::Download(new_templates);
  // Throws if the encoding failed.
  for (const nn::DeviceArray* array : new_templates) array->GetValues();
}

}  // namespace epipole::models
