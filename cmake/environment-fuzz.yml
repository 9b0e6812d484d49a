# For scripts/fuzz.sh and scripts/sanitize.sh.
name: epipole-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.1.0
  - compiler-rt=22.1.0
  - llvm-tools=22.1.0
  - unzip=6.0
