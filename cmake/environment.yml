# Everything that building and running needs. `./run` installs it.
# OpenCV holds FFmpeg at 8, and libzip OpenSSL at 3. The old sysroot lets a package run on more hosts.
name: epipole
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=16.2.0
  - sysroot_linux-64=2.34
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - pkg-config=0.29.2
  - libtorch=2.14.1=cpu_mkl*
  - onednn=3.13.4=omp*
  - libgrpc=1.83.1
  - libprotobuf=7.35.1
  - libabseil=20260526.0
  - libopencv=5.0.0
  - ffmpeg=8.1.2
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - zlib=1.3.2
  - libzip=1.12.1
  - libcurl=8.23.0
  - openssl=3.6.5
  - libhiredis=1.3.0
  - prometheus-cpp=1.3.0
  - cpp-httplib=0.43.2
  - nlohmann_json=3.12.0
  - inja=3.5.0
  - pugixml=1.15
  - tomlplusplus=3.3.0
  - yaml-cpp=0.8.0
  - eigen=5.0.1
  - cli11=2.7.2
  - gtest=1.17.0
  - gmock=1.17.0
