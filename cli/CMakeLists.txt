epipole_library(synthetic_source SOURCES bench/synthetic_source.cc
  PUBLIC epipole_conversion epipole_synth)

include(${PROJECT_SOURCE_DIR}/cmake/presets.cmake)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX bench/synthetic_source)
add_executable(epipole ${sources})
target_include_directories(epipole PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(epipole PRIVATE EPIPOLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(epipole PRIVATE
  epipole_client epipole_server epipole_synthetic_source epipole_train CLI11::CLI11
  opencv_imgproc PkgConfig::ffmpeg)
