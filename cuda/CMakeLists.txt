# Also a project by itself, so that the kernels can be compiled with nvcc alone.
cmake_minimum_required(VERSION 4.4)
# T4 to Blackwell. A driver cannot compile the PTX of a newer nvcc, so each has machine code.
set(EPIPOLE_CUDA_ARCHITECTURES "75-real;80-real;86-real;89-real;90-real;100-real;120"
  CACHE STRING "The last also as PTX")
set(CMAKE_CUDA_ARCHITECTURES ${EPIPOLE_CUDA_ARCHITECTURES})
project(epipole_cuda LANGUAGES CXX CUDA)
find_package(CUDAToolkit REQUIRED)

# LibTorch's own CMake files put architectures of their choosing here.
string(REGEX REPLACE "-gencode[ =][^ ]+" "" CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS}")
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CUDA_STANDARD 20)  # The newest that nvcc knows.
include_directories(..)

add_library(epipole_kernels STATIC
  device.cu fused_matmul.cu launch.cu layer_norm.cu parallel_for.cu)
target_link_libraries(epipole_kernels PUBLIC CUDA::cudart PRIVATE CUDA::cublasLt)
target_compile_definitions(epipole_kernels INTERFACE EPIPOLE_WITH_CUDA)
# A fused multiply-add would round the crop's taps differently from the CPU.
target_compile_options(epipole_kernels PRIVATE --fmad=false)

add_library(epipole_gpu_images STATIC jpeg.cc planes.cu)
find_path(NVJPEG_INCLUDE nvjpeg.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
target_include_directories(epipole_gpu_images SYSTEM PRIVATE ${NVJPEG_INCLUDE})
target_link_libraries(epipole_gpu_images PUBLIC CUDA::cudart PRIVATE CUDA::nvjpeg)
target_compile_definitions(epipole_gpu_images INTERFACE EPIPOLE_WITH_CUDA)
