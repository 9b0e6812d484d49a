#!/usr/bin/env bash
# Runs libFuzzer, with ASan and UBSan: fuzz.sh [SECONDS [FUZZER...]]. The fuzzers are those of
# tests/fuzz, without "_fuzzer". The corpora, and any input that fails, are kept in build/fuzz.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/sanitized_build.sh
source scripts/sanitized_build.sh

# add_seed FUZZER PREFIX FILE... writes one input: the prefix, then the files with separators.
add_seed() {
  local file separator=""
  {
    printf %s "$2"
    for file in "${@:3}"; do
      printf %s "$separator"
      cat "$file"
      separator=$'\n--8<--\n'
    done
  } >"build/fuzz/$1/seed-$2-${3//\//-}"
}

write_seeds() {
  local file cases=tests/data/cases/input released=tests/data/released
  mkdir -p build/fuzz/{calibration,checkpoint,frame,recording,request,snapshot,text_file,video}
  unzip -p tests/data/mitracker/tiny_checkpoint.pth.tar '*/data.pkl' >build/fuzz/checkpoint/seed
  for file in "$cases"/*/cam2.{h264,mp4,mts,ts}; do add_seed recording "" "$file"; done
  add_seed calibration 0 $cases/frozen_camera/cameras.json
  add_seed calibration 2 $cases/anipose_crop_offset_config/{calibration,config}.toml
  add_seed calibration 2 $cases/caliscope_legacy_config/config.toml
  add_seed calibration 3 $cases/colmap_simple_fisheye/{cameras,images}.txt
  add_seed calibration 5 $cases/dlt_coefficients/wand_dltCoefs.csv
  add_seed calibration 7 $cases/dannce_mat_files/calibration/hires_cam{1,2}_params.mat
  for file in "$cases"/{detections_*,vehicle_*}/cam1.txt; do add_seed text_file 0 "$file"; done
  add_seed text_file 1 $released/people.csv
  add_seed text_file 2 $released/people.jsonl
  add_seed text_file 3 $cases/dlt_coefficients/init.json
}

fuzzers=("${@:2}")
((${#fuzzers[@]})) || fuzzers=(calibration checkpoint frame recording request snapshot text_file video)
build_with_sanitizer address "${fuzzers[@]/%/_fuzzer}"
write_seeds
# Leaks are checked only at exit, because a check after each input dominates the run time.
for name in "${fuzzers[@]}"; do
  "build/address/${name}_fuzzer" -max_total_time="${1:-60}" -max_len=65536 -timeout=20 \
    -detect_leaks=0 -print_funcs=0 \
    -artifact_prefix="build/fuzz/$name-" "build/fuzz/$name"
done
