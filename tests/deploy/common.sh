# shellcheck shell=bash
# Defines $work (a temporary directory) and $host (a unique loopback address). Kills jobs on exit.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
work=$(mktemp -d)
# shellcheck disable=SC2034
host=127.$((64 + ($$ >> 16))).$((($$ >> 8) & 255)).$(($$ & 255))
trap 'jobs -p | xargs --no-run-if-empty kill -KILL; wait 2>/dev/null; rm -rf "$work"' EXIT

fail() {
  echo "FAILED: $*" >&2
  tail -n 20 "$work"/*.log >&2
  exit 1
}

wait_until() {
  for _ in {1..600}; do
    "$@" &>/dev/null && return
    sleep 0.2
  done
  fail "$*"
}

# expect_good_tracks SCENE RESULTS PROGRAM...
expect_good_tracks() {
  "${@:3}" eval "$1" "$2" --json >"$work/eval.log"
  grep --quiet --extended-regexp '"auc": ?[6-9][0-9]' "$work/eval.log" || fail "the AUC is below 60"
}
