#!/usr/bin/env bash
# Compiles the GPU path without a GPU or a CUDA build of LibTorch: cuda/ for every architecture, and
# the C++ sources that only a CUDA build compiles in full. Run it after `./run` has built `epipole`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# shellcheck source=scripts/environment.sh
source scripts/environment.sh
tools=$(ensure_environment "$PWD/cmake/environment-kernels.yml")
libraries=$(ensure_environment "$PWD/cmake/environment.yml")
export PATH=$tools/bin:$PATH CXX=g++ CUDAHOSTCXX=g++ CUDACXX=$tools/bin/nvcc
cmake -S cuda -B build/kernels -G Ninja --fresh --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_PREFIX_PATH="$tools" -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
cmake --build build/kernels

# LibTorch's CPU package has the CUDA headers too, except one that CMake generates. The sources form
# one translation unit, so those headers are parsed once.
{
  printf '%s\n' core/nn/runtime/cuda_*.cc
  grep -rl --include='*.cc' EPIPOLE_WITH_CUDA core server cli bench
} | sed 's/.*/#include "&"/' |
  "$libraries/bin/g++" -x c++ - -std=c++23 -fsyntax-only -I. -DNDEBUG -DEPIPOLE_WITH_CUDA \
    -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE -Werror -Wall -Wextra -Wno-missing-field-initializers \
    -Wno-sign-compare -isystem build/release/generated -isystem "$tools/targets/x86_64-linux/include" \
    -isystem"$libraries"/include/{eigen3,opencv5,torch/csrc/api/include}
