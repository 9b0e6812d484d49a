# One library for each layer, in the order that scripts/check_layers.py enforces.

epipole_library(base DIRECTORY base
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::synchronization
         Threads::Threads
  PRIVATE OpenSSL::Crypto)
epipole_library(parsing DIRECTORY parsing
  PUBLIC epipole_base
  PRIVATE nlohmann_json::nlohmann_json pugixml::pugixml tomlplusplus::tomlplusplus
          yaml-cpp::yaml-cpp)
epipole_library(geometry DIRECTORY geometry PUBLIC epipole_base Eigen3::Eigen)
epipole_library(estimation DIRECTORY estimation PUBLIC epipole_geometry)
epipole_library(types DIRECTORY types PUBLIC epipole_geometry opencv_core)
epipole_library(media DIRECTORY media
  PUBLIC epipole_parsing epipole_types absl::time
  PRIVATE libjpeg-turbo::jpeg opencv_imgcodecs opencv_imgproc OpenSSL::SSL PkgConfig::ffmpeg
          PNG::PNG $<TARGET_NAME_IF_EXISTS:epipole_gpu_images>)
epipole_library(calibration DIRECTORY calibration PUBLIC epipole_media PRIVATE matio)
set_source_files_properties(calibration/formats/mat_file.cc
  PROPERTIES COMPILE_OPTIONS "-idirafter;${MATIO_PREFIX}/include")
epipole_library(datasets DIRECTORY datasets PUBLIC epipole_calibration)
epipole_library(visualisation DIRECTORY visualisation
  PUBLIC epipole_calibration
  PRIVATE opencv_imgproc)
target_include_directories(epipole_visualisation SYSTEM PRIVATE ${INJA_INCLUDE})
epipole_library(eval DIRECTORY eval
  PUBLIC epipole_datasets epipole_estimation epipole_visualisation
  PRIVATE opencv_imgproc)
epipole_library(synth DIRECTORY synth PUBLIC epipole_datasets PRIVATE opencv_imgproc)

# These run for each pixel or box, and their small matrices must be inlined.
set_source_files_properties(geometry/camera.cc geometry/lens.cc media/image/cell_means.cc
  synth/primitive.cc synth/renderer.cc synth/texture.cc
  tracking/mot/box_measurement.cc tracking/mot/fusion.cc tracking/mot/track_management.cc
  tracking/mot/view_measurements.cc
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")
# The first configures its parser with a macro. The second alone in its library includes LibTorch.
set_source_files_properties(parsing/document_parser.cc model_registry/checkpoint/weight_file.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(NOT EPIPOLE_WITH_TORCH)
  return()
endif()

add_subdirectory(nn)
epipole_library(models DIRECTORY models PUBLIC epipole_nn PRIVATE torch)
epipole_library(model_registry DIRECTORY model_registry
  PUBLIC epipole_base epipole_models
  PRIVATE CURL::libcurl PkgConfig::libzip torch)
epipole_library(tracking DIRECTORY tracking
  PUBLIC absl::cleanup epipole_estimation epipole_media epipole_model_registry
  PRIVATE opencv_imgproc)
epipole_library(train DIRECTORY train
  PUBLIC epipole_eval epipole_tracking
  PRIVATE opencv_imgproc torch)
