#include "core/model_registry/catalog.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_join.h"

namespace epipole {

const std::vector<CatalogEntry>& GetCatalog() {
  static const HubFile sam2{
      "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5", "model.safetensors",
      "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7", 155908064};
  static const HubFile detr{
      "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", "model.safetensors",
      "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81", 166587896};
  static const std::vector<CatalogEntry> catalog = {
      {"sam2", "SAM 2.1 Hiera-T on 96-pixel crops", "Apache-2.0", sam2, 96},
      {"sam2-fine", "the same on 160-pixel crops: slower, with finer boxes", "Apache-2.0", sam2,
       160},
      {"detr", "people, from DETR ResNet-50 in each view", "Apache-2.0", detr, 0},
  };
  return catalog;
}

const HubFile& GetDinov2Weights(int64_t width) {
  static const HubFile small{
      "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", "model.safetensors",
      "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1", 88249960};
  static const HubFile base{
      "facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415", "model.safetensors",
      "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841", 346345912};
  return width == 384 ? small : base;
}

const HubFile& GetResNet18Weights() {
  static const HubFile file{
      "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", "model.safetensors",
      "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612", 46807446};
  return file;
}

absl::StatusOr<const CatalogEntry*> FindInCatalog(std::string_view name) {
  const auto it = std::ranges::find(GetCatalog(), name, &CatalogEntry::name);
  if (it != GetCatalog().end()) return &*it;
  const auto names = GetCatalog() | std::views::transform(&CatalogEntry::name);
  return InvalidArgument("there is no model '", name, "'; the models are ",
                         absl::StrJoin(names, ", "));
}

}  // namespace epipole
