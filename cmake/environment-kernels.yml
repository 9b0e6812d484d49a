# For scripts/compile_kernels.sh.
name: epipole-kernels
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=15.3.0  # The newest that nvcc takes.
  - cmake=4.4.4
  - ninja=1.13.2
  - cuda-nvcc=13.2.51
  - libcublas-dev=13.3.0.5
  - libnvjpeg-dev=13.0.4.44
