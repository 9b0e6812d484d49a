#!/usr/bin/env bash
# Stands in for ./run in the docs' examples, and makes their long jobs short.
set -euo pipefail

declare -A brief=(
  [synth]="--scenes 2 --frames 8 --width 320 --height 180"
  [object]="--stage1-steps 2 --stage2-steps 1"
  [crowd]="--max-steps 2"
)
[[ $1 == epipole ]] || exec "$EPIPOLE_SOURCE/run" "$@"
shift
# The papers' presets take too long without a GPU even for a step, so only their flags are read.
[[ $* == *"--preset paper"* ]] && exec epipole "$@" --print-config
job=$1
[[ $job == train ]] && job=$2
words=()
while (($#)); do
  if [[ $1 == --* && ${brief[$job]:-} == *"$1 "* ]]; then shift; else words+=("$1"); fi
  shift
done
read -ra more <<<"${brief[$job]:-}"
exec epipole "${words[@]}" "${more[@]}"
