#!/usr/bin/env bash
# Runs every linter: lint.sh BUILD_DIR [FILES...]. FILES narrow clang-tidy, the slow one.
set -euo pipefail

root=$(dirname "${BASH_SOURCE[0]}")/..
build=$1
shift
tidy_files=()
for file in "$@"; do tidy_files+=("$(realpath --relative-to="$root" "$file")"); done
cd "$root"

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

sources '*.cc' '*.cu' '*.h' | xargs clang-format --dry-run --Werror
sources '*.cc' '*.cu' '*.h' | xargs python3 scripts/check_layers.py
sources run .ci/run '*.sh' | xargs shellcheck --external-sources
buf lint proto
buf format --diff --exit-code proto
ruff check --quiet .
ruff format --quiet --check .
sources '*.py' ':!tests/' ':!clients/' ':!bench/matrix/' | xargs --no-run-if-empty mypy

# The client is checked against the real types of its libraries, and of its generated messages.
# shellcheck source=scripts/environment.sh
source scripts/environment.sh
python=$(ensure_environment cmake/environment-python.yml)/bin/python
"$python" clients/python/hatch_build.py
sources 'clients/*.py' 'bench/matrix/*.py' | xargs mypy --strict --native-parser --python-version 3.14 \
  --python-executable "$python"

# The excluded sources need the headers of CUDA: name them, with EPIPOLE_CUDA=1.
((${#tidy_files[@]})) || mapfile -t tidy_files < <(sources '*.cc' ':!core/nn/runtime/cuda_*' ':!cuda/')
clang_flags=("--gcc-install-dir=$(dirname "$(g++ -print-libgcc-file-name)")"
  "--sysroot=$(g++ -print-sysroot)" "-isystem$CONDA_PREFIX/include")

# Half of clang-tidy's time would go to third-party headers, so they are precompiled. The standard
# library keeps its function bodies, which checks follow to find moves and exceptions. The other
# libraries keep only their declarations, so that their templates are not instantiated.
pch_directory=$(mktemp -d)
trap 'rm -r "$pch_directory"' EXIT
# precompile_headers NAME HEADERS [FLAGS...]
precompile_headers() {
  xargs printf '#include <%s>\n' <<<"$2" >"$pch_directory/$1.h"
  clang --no-default-config -x c++-header -std=c++23 -DNDEBUG -fpch-instantiate-templates \
    "${clang_flags[@]}" -isystem"$CONDA_PREFIX"/include/{eigen3,opencv5} "${@:3}" \
    "$pch_directory/$1.h" -o "$pch_directory/$1.pch"
}
precompile_headers standard "algorithm chrono deque filesystem fstream functional future iostream map
  memory optional random ranges set thread variant vector"
precompile_headers libraries "absl/status/statusor.h absl/strings/str_format.h absl/strings/str_join.h
  absl/strings/str_split.h absl/synchronization/mutex.h ATen/core/Tensor.h Eigen/Geometry Eigen/LU
  gmock/gmock.h google/protobuf/message.h grpcpp/grpcpp.h opencv2/core.hpp" \
  -include-pch "$pch_directory/standard.pch" -Xclang -skip-function-bodies -DEIGEN_DONT_VECTORIZE
# The targets' optimisation flags differ from those of the precompiled headers.
clang_flags+=(-include-pch "$pch_directory/libraries.pch" -Xclang -fno-validate-pch)

# Each file is checked in the batch that it is compiled in, if any.
mapfile -t batches < <(grep -oP '"file": "\K.*/unity_\d+_cxx\.cxx' "$build/compile_commands.json")
for file in "${tidy_files[@]}"; do
  grep -lF "\"$file\"" "${batches[@]}" /dev/null || echo "$file"
done | sort -u | xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy --quiet -p "$build" \
  "${clang_flags[@]/#/--extra-arg=}"
echo "lint: clean"
