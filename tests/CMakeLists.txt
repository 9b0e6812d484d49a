include(GoogleTest)

# Not -O0: the linker would prefer the tests' unoptimised copies of Eigen's inline functions to the
# libraries' own.
add_compile_options(-O1)

# Adds epipole_<name>_tests from the .cc files below tests/<directory>, with the CTest label <name>.
# The remaining arguments are the libraries to link.
function(epipole_tests directory)
  cmake_path(GET directory FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${directory}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/tests/(install/consumer|system/chaos)/")
  add_executable(epipole_${name}_tests ${sources})
  target_link_libraries(epipole_${name}_tests PRIVATE ${ARGN} epipole_test_base GTest::gmock_main)
  gtest_discover_tests(epipole_${name}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    NO_PRETTY_VALUES PROPERTIES TIMEOUT 600 LABELS ${name})
endfunction()

epipole_library(test_base SOURCES support/certificates.cc support/files.cc support/process.cc
  PUBLIC epipole_base GTest::gmock)
target_compile_definitions(epipole_test_base PUBLIC
  EPIPOLE_CMAKE="${CMAKE_COMMAND}" EPIPOLE_PROGRAM="${PROJECT_BINARY_DIR}/epipole"
  EPIPOLE_SOURCE="${PROJECT_SOURCE_DIR}" EPIPOLE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
epipole_library(test_video SOURCES support/encoded_clip.cc PUBLIC epipole_media epipole_test_base)
epipole_library(test_scenes
  SOURCES support/calibration_errors.cc support/calibration_writers.cc support/datasets.cc
          support/program.cc
  PUBLIC epipole_eval epipole_synth epipole_test_base)

epipole_tests(core/base)
epipole_tests(core/parsing epipole_parsing)
# OpenCV's projection, the reference for ours, is in another module from version 5 on.
epipole_tests(core/geometry epipole_synth
  $<TARGET_NAME_IF_EXISTS:opencv_geometry> $<TARGET_NAME_IF_EXISTS:opencv_calib3d>)
epipole_tests(core/estimation epipole_estimation)
epipole_tests(core/media epipole_test_video opencv_imgcodecs opencv_imgproc)
epipole_tests(core/calibration epipole_test_scenes
  $<TARGET_NAME_IF_EXISTS:opencv_geometry> $<TARGET_NAME_IF_EXISTS:opencv_calib3d>)
epipole_tests(core/datasets epipole_test_scenes opencv_imgcodecs opencv_imgproc)
epipole_tests(core/visualisation epipole_visualisation)
epipole_tests(core/eval epipole_test_scenes)
epipole_tests(core/synth epipole_synth)

if(NOT EPIPOLE_WITH_TORCH)
  return()
endif()

epipole_library(test_tracking
  SOURCES support/model.cc support/mot_scenario.cc support/scenario.cc
  PUBLIC epipole_eval epipole_synth epipole_test_base epipole_tracking)
epipole_library(test_server
  SOURCES support/cluster.cc support/rtsp_cameras.cc support/test_server.cc
  PUBLIC epipole_client epipole_server epipole_synthetic_source epipole_test_scenes
         epipole_test_tracking
  PRIVATE CURL::libcurl)

epipole_tests(core/nn epipole_goldens epipole_tracking opencv_imgcodecs opencv_imgproc)
epipole_tests(core/models epipole_conversion epipole_goldens epipole_test_tracking
  epipole_simulated_executor opencv_imgcodecs opencv_imgproc)
epipole_tests(core/model_registry epipole_model_registry httplib::httplib torch)
epipole_tests(core/tracking epipole_conversion epipole_test_tracking opencv_imgcodecs opencv_imgproc)
epipole_tests(core/train epipole_synth epipole_train torch)
epipole_tests(server epipole_fuzz_support epipole_simulated_executor epipole_test_server)
epipole_tests(cli epipole_test_server opencv_imgcodecs opencv_imgproc)
epipole_tests(system epipole_test_server epipole_train httplib::httplib torch)

add_library(epipole_tsan_annotations OBJECT support/tsan_annotations.cc)
target_link_libraries(epipole_tsan_annotations PRIVATE absl::synchronization gRPC::grpc++)
if(EPIPOLE_SANITIZER STREQUAL thread)
  target_link_libraries(epipole_server_tests PRIVATE epipole_tsan_annotations)
endif()

foreach(directory clients fuzz install system/dashboard)
  add_subdirectory(${directory})
endforeach()

file(GLOB cases CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/data/cases data/cases/*/*)
foreach(case IN LISTS cases)
  add_test(NAME Case.${case}
    COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/system/check_cases.py --only ${case}
            $<TARGET_FILE:epipole>)
  set_tests_properties(Case.${case} PROPERTIES LABELS cases)
endforeach()

# `plain` selects the LibTorch operators that a GPU uses.
foreach(arithmetic fp32 plain)
  add_test(NAME Parity.${arithmetic}
    COMMAND epipole_parity cpu ${arithmetic} ${CMAKE_CURRENT_SOURCE_DIR}/data/mitracker)
endforeach()
foreach(arithmetic fp32 plain bf16)
  add_test(NAME PeopleParity.${arithmetic}
    COMMAND epipole_mot_parity cpu ${arithmetic} ${CMAKE_CURRENT_SOURCE_DIR}/data)
endforeach()

add_test(NAME Linking.OneDnnComesBeforeLibTorch COMMAND ldd $<TARGET_FILE:epipole>)
set_tests_properties(Linking.OneDnnComesBeforeLibTorch PROPERTIES
  PASS_REGULAR_EXPRESSION "libdnnl.*libtorch_cpu")
foreach(layer geometry calibration eval)
  add_test(NAME Linking.NoLibTorchIn.${layer} COMMAND ldd $<TARGET_FILE:epipole_${layer}_tests>)
  set_tests_properties(Linking.NoLibTorchIn.${layer} PROPERTIES FAIL_REGULAR_EXPRESSION "libtorch")
endforeach()

add_executable(epipole_chaos system/chaos/main.cc system/chaos/traffic.cc)
target_link_libraries(epipole_chaos PRIVATE epipole_test_server CLI11::CLI11)
add_test(NAME Chaos.Short COMMAND epipole_chaos
  --seconds 45 --sessions 6 --fps 2 --kills 3 --rollouts 1 --freezes 1 --store-outages 1)
set_tests_properties(Chaos.Short PROPERTIES TIMEOUT 600)

# These programs spend their run time in child processes.
foreach(program chaos cli_tests install_tests system_tests)
  target_compile_options(epipole_${program} PRIVATE -O0)
endforeach()

add_test(NAME Deploy.Chart
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/deploy/chart_test.sh $<TARGET_FILE:epipole>)
