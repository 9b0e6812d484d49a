#!/usr/bin/env bash
# Does the main job from a fresh clone, called from another directory. The clone gets the uncommitted
# changes to tracked files, so that its objects come from ccache and its build only links.
# shellcheck source=tests/deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/common.sh"

if [[ ! -e .git ]]; then
  echo "skipped: this is not a git checkout"
  exit 77
fi
git clone --quiet "file://$PWD" "$work/clone"
git diff --binary HEAD | git -C "$work/clone" apply --index --allow-empty
initial_status=$(git -C "$work/clone" status --porcelain)
mkdir "$work/elsewhere"
cd "$work/elsewhere"
../clone/run epipole synth scene --frames 10 --occluders 0 2>../build.log || fail "it does not build"
../clone/run epipole track scene --output tracks.csv 2>../track.log
expect_good_tracks scene tracks.csv ../clone/run epipole
[[ $(git -C ../clone status --porcelain) == "$initial_status" ]] || fail "it leaves files in the clone"
