#include "core/models/mvtracktrans/config.h"

#include <ATen/ops/tensor.h>

#include "core/models/config_validation.h"

namespace epipole::models::mvtracktrans {

std::optional<Config> Config::FromWeights(const nn::TensorStore& store) {
  if (!store.FindShape(kTensorName)) return std::nullopt;
  const at::Tensor tensor = store.Read(kTensorName, {8});
  const float* values = tensor.const_data_ptr<float>();
  const Config config{DecodeCount(values[0]),  DecodeCount(values[1]), DecodeLength(values[2]),
                      DecodeLength(values[3]), DecodeCount(values[4]), DecodeCount(values[5]),
                      DecodeCount(values[6]),  DecodeCount(values[7])};
  config.Validate();
  return config;
}

void Config::Validate() const {
  CheckHyperparameter("picture-width", image_width, 64, 4096, 16);
  CheckHyperparameter("picture-height", image_height, 64, 4096, 16);
  CheckHyperparameter("cell-m", cell_m, 0.01, 10);
  CheckHyperparameter("top-m", top_m, 0.01, 10);
  CheckHyperparameter("usual-cells", max_default_cells, 256, 200'000);
  CheckHyperparameter("encoder-layers", encoder_layers, 1, 24);
  CheckHyperparameter("interaction-layers", interaction_layers, 1, 24);
  CheckHyperparameter("decoder-layers", decoder_layers, 1, 24);
}

at::Tensor Config::ToTensor() const {
  return at::tensor({1.0 * image_width, 1.0 * image_height, cell_m, top_m, 1.0 * max_default_cells,
                     1.0 * encoder_layers, 1.0 * interaction_layers, 1.0 * decoder_layers})
      .to(at::kFloat);
}

}  // namespace epipole::models::mvtracktrans
