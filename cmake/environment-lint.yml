# The linters. Only `./run lint` installs them.
name: epipole-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - clang=22.1.0
  - buf=1.66.0
  - ruff=0.16.9
  - mypy=2.3.0
  - shellcheck=0.11.0
