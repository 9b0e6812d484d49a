find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED)

# Its header alone will do, on a host that has no package of it.
find_path(NLOHMANN_JSON_INCLUDE nlohmann/json.hpp REQUIRED)
add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
target_include_directories(nlohmann_json::nlohmann_json INTERFACE ${NLOHMANN_JSON_INCLUDE})

if(NOT EPIPOLE_MODELS_ONLY)
  find_package(absl CONFIG REQUIRED)
  find_package(Protobuf CONFIG REQUIRED)
  find_package(gRPC CONFIG REQUIRED)
  find_package(Eigen3 CONFIG REQUIRED)
  find_package(OpenCV CONFIG REQUIRED COMPONENTS core imgproc imgcodecs videoio)
  find_package(libjpeg-turbo CONFIG REQUIRED)
  find_package(PNG REQUIRED)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
  pkg_check_modules(ffmpeg REQUIRED IMPORTED_TARGET
    libavcodec libavdevice libavformat libavutil libswscale)
  find_package(pugixml CONFIG REQUIRED)
  find_package(tomlplusplus CONFIG REQUIRED)
  find_package(yaml-cpp CONFIG REQUIRED)
  find_path(INJA_INCLUDE inja/inja.hpp REQUIRED)
  find_package(CURL REQUIRED)
  find_package(OpenSSL REQUIRED)
  find_package(hiredis CONFIG REQUIRED)
  find_package(prometheus-cpp CONFIG REQUIRED)
  find_package(httplib CONFIG REQUIRED)
  find_package(CLI11 CONFIG REQUIRED)
  find_package(GTest CONFIG REQUIRED)
endif()

set(TORCH_CUDA_ARCH_LIST 8.0)  # Spares LibTorch a search for a GPU; cuda/ names its own.
find_package(Torch REQUIRED)
find_package(dnnl CONFIG)
if(dnnl_FOUND)
  # LibTorch exports a few symbols of its own oneDNN. If they are found first, ours never sets up
  # its kernels for AVX2, and multiplies with reference code that is ten times slower.
  add_link_options("-Wl,--push-state,--no-as-needed,$<TARGET_FILE:DNNL::dnnl>,--pop-state")
endif()
