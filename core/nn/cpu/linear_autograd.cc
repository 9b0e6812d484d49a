#include "core/nn/cpu/linear_autograd.h"

#include <oneapi/dnnl/dnnl.h>
#include <torch/csrc/autograd/custom_function.h>

namespace epipole::nn {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Multiplies dense matrices, each transposed if its flag is 'T', and adds `bias` to every row.
Tensor MultiplyMatrices(char transpose_a, const Tensor& a, char transpose_b, const Tensor& b,
                        const Tensor& bias = {}) {
  const int64_t rows = a.size(transpose_a == 'T' ? 1 : 0);
  const int64_t depth = a.size(transpose_a == 'T' ? 0 : 1);
  const int64_t columns = b.size(transpose_b == 'T' ? 0 : 1);
  Tensor out = a.new_empty({rows, columns});
  if (bias.defined()) out.copy_(bias);
  TORCH_CHECK(dnnl_sgemm(transpose_a, transpose_b, rows, columns, depth, 1,
                         a.const_data_ptr<float>(), a.size(1), b.const_data_ptr<float>(), b.size(1),
                         bias.defined() ? 1 : 0, out.data_ptr<float>(), columns) == dnnl_success);
  return out;
}

struct LinearFunction : torch::autograd::Function<LinearFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& weight,
                        const Tensor& bias) {
    context->save_for_backward({x, weight});
    return MultiplyMatrices('N', x, 'T', weight, bias);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    const variable_list saved = context->get_saved_variables();
    const Tensor grad_output = grad_outputs[0].contiguous();
    variable_list gradients(3);
    if (context->needs_input_grad(0))
      gradients[0] = MultiplyMatrices('N', grad_output, 'N', saved[1]);
    if (context->needs_input_grad(1))
      gradients[1] = MultiplyMatrices('T', grad_output, 'N', saved[0]);
    if (context->needs_input_grad(2)) gradients[2] = grad_output.sum(0);
    return gradients;
  }
};

}  // namespace

Tensor ApplyLinearWithAutograd(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  at::DimVector shape(x.sizes());
  shape.back() = weight.size(0);
  return LinearFunction::apply(x.reshape({-1, x.size(-1)}).contiguous(), weight.contiguous(), bias)
      .view(shape);
}

}  // namespace epipole::nn
