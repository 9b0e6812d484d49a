# shellcheck shell=bash
# Creates conda-forge environments in the user's cache. Sourced by ./run.

cache_directory=${EPIPOLE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/epipole}

# Prints the path of a package manager, downloading micromamba if PATH has none.
find_package_manager() {
  local name program=$cache_directory/micromamba
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  if [[ ! -x $program ]]; then
    local url=https://github.com/mamba-org/micromamba-releases/releases/download/2.3.3-0/micromamba-linux-64
    local digest
    echo "run: downloading micromamba" >&2
    curl --fail --location --progress-bar --output "$program.part" "$url" || return
    digest=$(curl --fail --location --silent --show-error "$url.sha256") || return
    sha256sum --check --quiet <<<"${digest:0:64}  $program.part" >&2 || return
    chmod +x "$program.part"
    mv "$program.part" "$program"
  fi
  echo "$program"
}

# Prints the prefix of the environment that file $1 describes, installing it if missing.
# The prefix is named after the file's content, so checkouts share it and an edit makes a new one.
ensure_environment() {
  local digest prefix manager
  digest=$(sha256sum <"$1")
  prefix=$cache_directory/env-${digest:0:12}
  if [[ ! -e $prefix/.complete ]]; then
    mkdir -p "$cache_directory"
    {
      flock 8
      if [[ ! -e $prefix/.complete ]]; then
        manager=$(find_package_manager) || return
        echo "run: installing $(basename "$1") into $prefix" >&2
        rm -rf "$prefix"
        CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
          "$manager" env create --quiet --prefix "$prefix" --file "$1" >&2 </dev/null || return
        touch "$prefix/.complete"
      fi
    } 8>"$prefix.lock"
  fi
  echo "$prefix"
}
