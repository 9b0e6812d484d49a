#include <cublasLt.h>

#include <memory>
#include <stdexcept>
#include <string>

#include "cuda/fused_matmul.h"
#include "cuda/scalars.h"

namespace epipole::kernels {
namespace {

void CheckCublas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string("cuBLASLt failed: ") + cublasLtGetStatusString(status));
}

// Returns the descriptor from create(&descriptor, arguments...), with `destroy` as its deleter.
template <typename Descriptor, typename Create, typename... Arguments>
auto CreateDescriptor(Create create, cublasStatus_t (*destroy)(Descriptor*),
                      Arguments... arguments) {
  Descriptor* descriptor = nullptr;
  CheckCublas(create(&descriptor, arguments...));
  return std::unique_ptr<Descriptor, decltype(destroy)>(descriptor, destroy);
}

// A process uses one GPU, and a handle is thread-safe.
cublasLtHandle_t GetCublasHandle() {
  static const cublasLtHandle_t handle = [] {
    cublasLtHandle_t created = nullptr;
    CheckCublas(cublasLtCreate(&created));
    return created;
  }();
  return handle;
}

}  // namespace

// cuBLAS is column-major, so this computes out^T = weight x^T + residual^T.
bool LaunchFusedMatmul(const FusedMatmulArgs& args, cudaStream_t stream) {
  const auto operation = CreateDescriptor(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy,
                                          CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto set_attribute = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    CheckCublas(cublasLtMatmulDescSetAttribute(operation.get(), name, &value, sizeof(value)));
  };
  set_attribute(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set_attribute(CUBLASLT_MATMUL_DESC_EPILOGUE,
                args.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
  set_attribute(CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias);

  const auto create_layout = [&](int64_t rows, int64_t columns) {
    return CreateDescriptor(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy,
                            args.is_bfloat16 ? CUDA_R_16BF : CUDA_R_32F, rows, columns, rows);
  };
  const auto weight = create_layout(args.inputs, args.outputs);
  const auto x = create_layout(args.inputs, args.rows);
  const auto out = create_layout(args.outputs, args.rows);

  const auto preference =
      CreateDescriptor(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  const auto set_preference = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    CheckCublas(
        cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof(value)));
  };
  set_preference(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{args.workspace_bytes});
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set_preference(name, uint32_t{kVectorAlignment});
  }

  cublasLtMatmulHeuristicResult_t heuristic{};
  int result_count = 0;
  cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      GetCublasHandle(), operation.get(), weight.get(), x.get(), out.get(), out.get(),
      preference.get(), 1, &heuristic, &result_count);
  if (status != CUBLAS_STATUS_SUCCESS || result_count == 0) return false;

  const float alpha = 1;
  const float beta = args.residual != nullptr ? 1 : 0;
  status = cublasLtMatmul(GetCublasHandle(), operation.get(), &alpha, args.weight, weight.get(),
                          args.x, x.get(), &beta,
                          args.residual != nullptr ? args.residual : args.out, out.get(), args.out,
                          out.get(), &heuristic.algo, args.workspace, args.workspace_bytes, stream);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  CheckCublas(status);
  return true;
}

}  // namespace epipole::kernels
