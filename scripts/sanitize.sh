#!/usr/bin/env bash
# Runs the suites of the server, its scheduler and the client under ASan and UBSan, or under TSan:
# sanitize.sh address|thread [CTEST ARGS...].
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/sanitized_build.sh
source scripts/sanitized_build.sh

if [[ ${1:-} != address && ${1:-} != thread ]]; then
  echo "usage: sanitize.sh address|thread [CTEST ARGS...]" >&2
  exit 2
fi
build_with_sanitizer "$1" epipole_server_tests
PATH=$CONDA_PREFIX/bin:$(ensure_environment "$PWD/cmake/environment-test.yml")/bin:$PATH
export TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1"
TSAN_OPTIONS+=" suppressions=$PWD/tests/support/tsan_suppressions.txt"
ctest --test-dir "build/$1" --output-on-failure --no-tests=error --parallel "$(nproc)" \
  --label-regex server "${@:2}"
