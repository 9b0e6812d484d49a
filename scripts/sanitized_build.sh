# shellcheck shell=bash
# Builds with Clang and a sanitizer. Sourced, from the project's root.

# shellcheck source=scripts/environment.sh
source scripts/environment.sh

# build_with_sanitizer address|thread TARGETS... builds them in build/address or build/thread.
build_with_sanitizer() {
  local clang build=build/$1
  clang=$(ensure_environment "$PWD/cmake/environment-fuzz.yml")
  CONDA_PREFIX=$(ensure_environment "$PWD/cmake/environment.yml")
  MATIO_PREFIX=$(ensure_environment "$PWD/cmake/environment-matio.yml")
  export CONDA_PREFIX MATIO_PREFIX PATH=$CONDA_PREFIX/bin:$PATH:$clang/bin CCACHE_BASEDIR=$PWD
  local gcc
  gcc=$(dirname "$(g++ -print-libgcc-file-name)")
  if [[ ! -e $build/.environment || $(<"$build/.environment") != "$CONDA_PREFIX $clang" ]]; then
    CXX=$clang/bin/clang++ \
      CXXFLAGS="--no-default-config --gcc-install-dir=$gcc --sysroot=$(g++ -print-sysroot) -idirafter $gcc/include" \
      LDFLAGS="-L$CONDA_PREFIX/lib -Wl,-rpath,$CONDA_PREFIX/lib,-rpath-link,$CONDA_PREFIX/lib,--disable-new-dtags" \
      cmake --preset release -B "$build" --fresh --log-level=WARNING -DEPIPOLE_SANITIZER="$1" \
      -DOpenMP_CXX_FLAGS=-fopenmp=libgomp -DOpenMP_CXX_LIB_NAMES=gomp \
      -DOpenMP_gomp_LIBRARY="$CONDA_PREFIX/lib/libgomp.so"
    echo "$CONDA_PREFIX $clang" >"$build/.environment"
  fi
  ninja -C "$build" -j "$(nproc)" "${@:2}"
}
