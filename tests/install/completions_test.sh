#!/usr/bin/env bash
# Asks each real shell what it would complete. completions_test.sh BUILD_DIR
# shellcheck source=tests/deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/common.sh"

PATH=$1:$PATH
cd "$work"
export HOME=$work
mkdir functions
touch my-scene.mp4
epipole completions bash >epipole.bash
epipole completions fish >epipole.fish
epipole completions zsh >functions/_epipole

# Types a line and a tab into a terminal, and prints the words that the line then has.
typed() {
  local shell=$1 setup=$2
  rm -f words
  # shellcheck disable=SC2016
  printf '%s\n' "$setup" 'epipole() { echo "$*" >words; }' "$3"$'\t' exit |
    script --quiet --command "$shell" terminal.log >/dev/null
  cat words
}
in_bash() { typed 'bash --norc' 'source epipole.bash' "$1"; }
# shellcheck disable=SC2016
in_zsh() { typed 'zsh -f' 'fpath+=$PWD/functions; autoload -U compinit; compinit -u' "$1"; }
in_fish() {
  local before=${1% *}
  # shellcheck disable=SC2016
  echo "${before#epipole} $(fish -N -c 'source epipole.fish; complete -C $argv[1]' "$1" | cut -f 1)" |
    xargs
}

while IFS='|' read -r line expected; do
  for shell in bash fish zsh; do
    words=$("in_$shell" "epipole $line")
    [[ $words == "$expected" ]] || fail "$shell completes '$line' to '$words'"
  done
done <<'CASES'
trac|track
train cr|train crowd
track scene --no-c|track scene --no-consensus
train crowd --self|train crowd --self-label
track scene --precision in|track scene --precision int8
track my-|track my-scene.mp4
CASES
