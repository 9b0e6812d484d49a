# They are compiled in every build, so that they keep up with the code, and linked with libFuzzer
# only by scripts/fuzz.sh.
epipole_library(fuzz_support
  SOURCES mutator.cc script.proto fake_server.cc
  PUBLIC epipole_synthetic_source epipole_server epipole_state_proto epipole_test_tracking
         epipole_test_video absl::absl_check opencv_imgcodecs)
set_target_properties(epipole_fuzz_support PROPERTIES UNITY_BUILD OFF)
protobuf_generate(TARGET epipole_fuzz_support PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/generated
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/proto)

function(epipole_fuzzer name library)
  if(EPIPOLE_SANITIZER STREQUAL address)
    add_executable(${name}_fuzzer ${name}_fuzzer.cc)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${name}_fuzzer.cc)
  endif()
  target_link_libraries(${name}_fuzzer PRIVATE ${library})
endfunction()

foreach(name checkpoint frame request snapshot video)
  epipole_fuzzer(${name} epipole_fuzz_support)
endforeach()
epipole_fuzzer(calibration epipole_calibration)
epipole_fuzzer(recording epipole_media)
epipole_fuzzer(text_file epipole_datasets)
