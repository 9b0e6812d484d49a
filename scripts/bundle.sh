#!/usr/bin/env bash
# Makes an installation relocatable by adding its libraries, the default weights and the shell
# completions. `cmake --install` calls this: bundle.sh PROGRAM LIBRARIES MATIO_LIBRARIES PREFIX.
set -euo pipefail
shopt -s nullglob
umask 022

program=$1 lib=$(realpath "$2") matio_lib=$(realpath "$3") prefix=$4

# Separate from the prefix's own libraries. CUDA's come from a different lib directory.
get_install_path() { echo "$prefix/lib/epipole/${1##*/lib/}"; }

# Loaded with dlopen, so ldd does not list them.
dlopened=("$lib"/libmkl_{def,mc3,avx*,vml_*}.so.* "$lib"/lib{cudnn,nvrtc}*.so.*
  "$lib"/lib{torch_cuda_linalg,caffe2_nvrtc}.so*)
{
  ldd "$program" "${dlopened[@]}" | awk '$2 == "=>" && $3 ~ /^\// { print $3 }'
  printf '%s\n' "${dlopened[@]}"
} | xargs realpath | grep -F -e "${lib%/lib}/" -e "$matio_lib/" | sort -u | while read -r library; do
  install -D -m 644 "$library" "$(get_install_path "$library")"
done
# Recreates the symbolic links, because a library may be loaded by any of its names.
find "$lib" "$matio_lib" -maxdepth 2 -type l -name '*.so*' | while read -r name; do
  library=$(get_install_path "$(realpath -m "$name")")
  if [[ -f $library && ! -f $(get_install_path "$name") ]]; then
    ln --symbolic --relative "$library" "$(get_install_path "$name")"
  fi
done

# The cache's layout: OWNER/REPOSITORY/DIGEST/NAME.
"$program" models download | while read -r weights; do
  install -D -m 644 "$weights" "$prefix/share/epipole/models/${weights#"${weights%/*/*/*/*}"/}"
done
install -m 644 "$lib/../ssl/cacert.pem" "$prefix/share/epipole"

install_completions() { "$program" completions "$1" | install -D -m 644 /dev/stdin "$prefix/share/$2"; }
install_completions bash bash-completion/completions/epipole
install_completions fish fish/vendor_completions.d/epipole.fish
install_completions zsh zsh/site-functions/_epipole
