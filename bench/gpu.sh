#!/usr/bin/env bash
# Checks the whole program on a GPU host that has pip's CUDA PyTorch, but no network or build tools.
#
#   bench/gpu.sh pack [OPTION...] OUTPUT_DIRECTORY [SCENE...]   on a build machine
#   bash OUTPUT_DIRECTORY/gpu.sh check [--help]                 on the host
#
#   --part-mib N      the size of each part of the libraries, weights and scenes; 60 by default
#   --no-training     omits the backbones that training starts from, and so the group `train`
#   --programs-only   replaces only programs.tar.xz and gpu.sh, in an existing OUTPUT_DIRECTORY
#   EPIPOLE_CUDA_ARCHITECTURES=90 in the environment compiles the kernels for an H100 alone.
#
# docs/gpu.md lists what each half requires.
set -euo pipefail
shopt -s nullglob

# The host must have this version of PyTorch, and a driver for the same major version of CUDA.
torch_version=2.11.0
nvjpeg_version=13.0.4.44
sam2_url=${HF_ENDPOINT:-https://huggingface.co}/facebook/sam2.1-hiera-tiny/resolve/de431c4043854a71d8101e17995dfe596bf101a5
programs=(epipole epipole_parity epipole_mot_parity epipole_jpeg_parity epipole_time_models)
script=$(readlink -f "${BASH_SOURCE[0]}")

exit_with_error() {
  echo "gpu.sh: $1" >&2
  exit 2
}

# Unpacks the headers and libraries of PyTorch and nvJPEG into $wheels.
install_wheels() {
  [[ ! -e $wheels/.complete ]] || return 0
  rm -rf "$wheels"
  python3 -m pip download --quiet --no-deps --only-binary=:all: --python-version 3.12 \
    --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 --dest "$wheels" \
    "torch==$torch_version" "nvidia-nvjpeg==$nvjpeg_version"
  unzip -q "$wheels"/nvidia_nvjpeg-*.whl 'nvidia/*' -d "$wheels"
  # The wheel's other headers would shadow the environment's oneDNN and Protobuf.
  unzip -q "$wheels"/torch-*.whl 'torch/lib/*' 'torch/share/*' torch/version.py \
    torch/include/{ATen,c10,caffe2,kineto,tensorpipe,torch}/'*' -d "$wheels"
  rm "$wheels"/*.whl
  touch "$wheels/.complete"
}

build_programs() {
  local nvcc host_compiler options
  nvcc=$(type -P "${CUDACXX:-nvcc}") || exit_with_error "nvcc is not on PATH; set CUDACXX"
  # nvcc does not support the environment's GCC 16, which compiles everything but cuda/.
  host_compiler=${CUDAHOSTCXX:-$(type -P g++-{15,14,13,12} | head -n 1 || true)}
  [[ $host_compiler ]] || exit_with_error "nvcc needs GCC 12 to 15; set CUDAHOSTCXX"
  # PyTorch's libraries depend on CUDA libraries that only the host has.
  options=(
    -DTorch_DIR="$wheels/torch/share/cmake/Torch" -DCaffe2_DIR="$wheels/torch/share/cmake/Caffe2"
    -DCMAKE_CUDA_COMPILER="$nvcc" -DCMAKE_CUDA_HOST_COMPILER="$host_compiler"
    -DCUDA_nvjpeg_LIBRARY="$wheels/nvidia/cu13/lib/libnvjpeg.so.13"
    -DNVJPEG_INCLUDE="$wheels/nvidia/cu13/include"
    "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined" -DCMAKE_SKIP_BUILD_RPATH=ON
    ${EPIPOLE_CUDA_ARCHITECTURES:+"-DEPIPOLE_CUDA_ARCHITECTURES=$EPIPOLE_CUDA_ARCHITECTURES"}
  )
  if [[ ! -e $build/.environment || $(<"$build/.environment") != "$CONDA_PREFIX ${options[*]}" ]]; then
    CXX=g++ cmake -S "$root" --preset release -B "$build" --fresh --log-level=ERROR "${options[@]}"
    echo "$CONDA_PREFIX ${options[*]}" >"$build/.environment"
  fi
  ninja -C "$build" -j "$(nproc)" "${programs[@]}"
}

# Fills $stage/programs with what changes with the source: the programs and the scripts.
stage_programs() {
  local program
  for program in "${programs[@]}"; do
    install -D --strip "$build/$program" "$stage/programs/bin/$program"
    cmake -P /dev/stdin >/dev/null \
      <<<"file(RPATH_SET FILE [[$stage/programs/bin/$program]] NEW_RPATH \$ORIGIN/../lib)"
  done
  mkdir "$stage/programs/bench"
  ln -s "$root"/bench/{gpu_checks,{gpu_check,eager_baseline,detr_eager,mvtracktrans_eager,sam2_peer}.py} \
    "$stage/programs/bench/"
}

# Archives the libraries that the programs need and the host does not have.
stage_libraries() {
  local libraries archive
  # Unlike ldd's output, the loader's trace has every name of a library that has several (BLAS).
  libraries=$(
    LD_LIBRARY_PATH=$wheels/torch/lib:$wheels/nvidia/cu13/lib:$CONDA_PREFIX/lib:$build/matio/lib LD_DEBUG=libs \
      ldd "$stage"/programs/bin/* 2>&1 | sed -n 's/.*trying file=//p' |
      grep -F -e "$CONDA_PREFIX/" -e "$wheels/nvidia/" -e "$build/matio/" | sort -u |
      while read -r library; do [[ ! -f $library ]] || realpath --no-symlinks "$library"; done | sort -u
  )
  # Both prefixes are named after their content, so the list of paths identifies the archive.
  archive=$build/libraries-$(sha256sum <<<"$libraries" | head -c 12).tar.xz
  if [[ ! -e $archive ]]; then
    tar --create --dereference --absolute-names --transform 's|.*/|lib/|' \
      --files-from - <<<"$libraries" | xz -1 --threads=0 >"$archive.part"
    mv "$archive.part" "$archive"
  fi
  ln -s "$archive" "$stage/data/libraries.tar.xz"
  basename "$archive" | tee "$stage/data/libraries.id" >"$stage/programs/bin/libraries.id"
}

# Links the weights of REPOSITORY into the bundle. If they are not cached, runs `epipole ARGUMENT...`.
stage_repository() {
  local models=$cache_directory/models repository=$1
  local files=("$models/$repository"/*/*.safetensors)
  ((${#files[@]} > 0)) || "$root/run" epipole "${@:2}" >/dev/null
  mkdir -p "$stage/data/share/epipole/models/${repository%/*}"
  ln -s "$models/$repository" "$stage/data/share/epipole/models/$repository"
}

stage_weights() {
  stage_repository facebook/sam2.1-hiera-tiny models download sam2
  stage_repository facebook/detr-resnet-50 models download detr
  # sam2_peer.py loads the same weights with `transformers`.
  curl --fail --silent --show-error --location --create-dirs --remote-name-all \
    --output-dir "$stage/data/sam2-configuration" \
    "$sam2_url"/{,preprocessor_,processor_,video_preprocessor_}config.json
  if $with_training; then
    stage_repository facebook/dinov2-small models init paper-small --output "$stage/dinov2.safetensors"
    stage_repository timm/resnet18.a1_in1k models init mvtracktrans --output "$stage/resnet.safetensors"
  fi
}

# Renders short scenes in H.264 and H.265, with B-frames. The host has no `ffmpeg` command.
stage_video_scenes() {
  local scenes=$build/video-scenes video
  if [[ ! -d $scenes ]]; then
    rm -rf "$scenes.part"
    mkdir "$scenes.part"
    "$root/run" epipole synth "$scenes.part/objects-h264" --frames 30 --cameras 3 >/dev/null
    "$root/run" epipole synth "$scenes.part/people-h264" --frames 15 --cameras 3 --people >/dev/null
    cp --recursive "$scenes.part"/objects-{h264,h265}
    for video in "$scenes.part"/objects-h264/*.mp4; do
      ffmpeg -loglevel error -y -i "$video" -codec:v libx265 -preset veryfast -crf 20 \
        -x265-params log-level=none "$scenes.part/objects-h265/${video##*/}"
    done
    mv "$scenes.part" "$scenes"
  fi
  ln -s "$scenes" "$stage/data/"
}

pack_bundle() {
  local part_mib=60 with_training=true programs_only=false output scene
  while [[ ${1:-} == --* ]]; do
    case $1 in
      --part-mib)
        part_mib=${2:-}
        [[ $part_mib =~ ^[1-9][0-9]*$ ]] || exit_with_error "--part-mib is '$part_mib'; expected an integer > 0"
        shift
        ;;
      --no-training) with_training=false ;;
      --programs-only) programs_only=true ;;
      *) exit_with_error "pack has no option $1" ;;
    esac
    shift
  done
  (($# > 0)) || exit_with_error "pack needs an OUTPUT_DIRECTORY"
  output=$(realpath -m "$1")
  shift
  if $programs_only; then
    [[ -f $output/programs.tar.xz ]] || exit_with_error "--programs-only needs a bundle in $output"
    (($# == 0)) || exit_with_error "--programs-only takes no SCENE"
  else
    [[ ! -e $output ]] || exit_with_error "$output already exists"
  fi

  root=$(dirname "$(dirname "$script")")
  build=$root/build/gpu stage=$root/build/gpu/stage
  rm -rf "$stage"
  mkdir -p "$stage"/data/{scenes,goldens}
  for scene in "$@"; do
    [[ -f $scene/init.json || -f $scene/people.json ]] ||
      exit_with_error "$scene has neither init.json nor people.json"
    ln -s "$(realpath "$scene")" "$stage/data/scenes/"
  done
  ln -s "$root"/tests/data/{mitracker,mvtracktrans.safetensors} "$stage/data/goldens/"

  # shellcheck source=scripts/environment.sh
  source "$root/scripts/environment.sh"
  wheels=$cache_directory/torch-$torch_version-nvjpeg-$nvjpeg_version
  install_wheels
  CONDA_PREFIX=$(ensure_environment "$root/cmake/environment.yml")
  MATIO_PREFIX=$(ensure_environment "$root/cmake/environment-matio.yml")
  export CONDA_PREFIX MATIO_PREFIX PATH=$CONDA_PREFIX/bin:$PATH CCACHE_BASEDIR=$root
  if ! $programs_only; then
    stage_weights
    stage_video_scenes
  fi
  build_programs >&2
  stage_programs
  stage_libraries

  mkdir -p "$output"
  if ! $programs_only; then
    tar --create --dereference --directory "$stage/data" . |
      split --bytes "${part_mib}M" --numeric-suffixes --suffix-length 3 - "$output/part-"
    (cd "$output" && sha256sum part-* >SHA256SUMS)
  fi
  tar --create --dereference --exclude __pycache__ --directory "$stage/programs" bin bench |
    xz -1 >"$output/programs.tar.xz"
  cp "$script" "$output/gpu.sh"
  du --summarize --human-readable "$output/programs.tar.xz" "$output"
}

# The host may lack xz.
extract_xz_archive() {
  python3 -m tarfile --filter data --extract "$1" "$2"
}

check_host() {
  local parts bundle
  parts=$(dirname "$script") bundle=$(dirname "$script")/unpacked
  [[ -f $parts/SHA256SUMS && -f $parts/programs.tar.xz ]] ||
    exit_with_error "$parts lacks SHA256SUMS or programs.tar.xz; run the copy that pack wrote"
  if ! cmp --silent {"$parts","$bundle"}/SHA256SUMS; then
    (cd "$parts" && sha256sum --check --quiet SHA256SUMS) || exit_with_error "a part is missing or corrupt"
    rm -rf "$bundle"
    mkdir "$bundle"
    cat "$parts"/part-* | tar --extract --no-same-owner --directory "$bundle"
    extract_xz_archive "$bundle/libraries.tar.xz" "$bundle"
    cp "$parts/SHA256SUMS" "$bundle"
  fi
  if ! cmp --silent {"$parts","$bundle"}/programs.tar.xz; then
    rm -rf "${bundle:?}"/{bin,bench,programs.tar.xz}
    extract_xz_archive "$parts/programs.tar.xz" "$bundle"
    cp "$parts/programs.tar.xz" "$bundle"
  fi
  cmp --silent "$bundle"/{,bin/}libraries.id ||
    exit_with_error "programs.tar.xz needs other libraries than the parts have; pack a whole bundle"
  exec python3 "$bundle/bench/gpu_check.py" --torch-version "$torch_version" "$@"
}

case ${1:-} in
  pack) pack_bundle "${@:2}" ;;
  check) check_host "${@:2}" ;;
  *) exit_with_error "usage: gpu.sh pack [--part-mib N] [--no-training] [--programs-only] OUTPUT_DIRECTORY [SCENE...] | check [--help]" ;;
esac
