# The MAT-file library. It needs HDF5 1.14 and OpenCV needs HDF5 2, so it has its own environment.
name: epipole-matio
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libmatio=1.5.30
