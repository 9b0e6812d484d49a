cmake_minimum_required(VERSION 4.4)
project(epipole VERSION 0.1.0 LANGUAGES CXX)

option(EPIPOLE_WITH_TORCH "If OFF, build and test only the layers that need no LibTorch" ON)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_DEBUG "-g -DNDEBUG")  # Abseil's release build lacks what its assertions call.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-sign-compare>")
add_link_options(LINKER:--as-needed)

# Most of a file's compile time goes to the libraries' templates, which a unity batch instantiates
# once. A file-private name must therefore be unique in its library.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 40)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# Adds the static library epipole_<name>, from SOURCES and every .cc file below each DIRECTORY.
function(epipole_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "DIRECTORY;SOURCES;PUBLIC;PRIVATE")
  foreach(directory IN LISTS ARG_DIRECTORY)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${directory}/*.cc)
    list(APPEND ARG_SOURCES ${sources})
  endforeach()
  add_library(epipole_${name} STATIC ${ARG_SOURCES})
  target_include_directories(epipole_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(epipole_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

include(cmake/sanitizers.cmake)
include(cmake/dependencies.cmake)

set(min_gcc_version 16)
if(TARGET torch_cuda)
  set(min_gcc_version 15)  # The newest that nvcc supports.
  add_subdirectory(cuda)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS min_gcc_version)
  message(FATAL_ERROR
    "This build needs GCC ${min_gcc_version}, and found ${CMAKE_CXX_COMPILER_VERSION}")
endif()

add_subdirectory(core)
if(EPIPOLE_WITH_TORCH)
  foreach(directory proto clients/cpp server cli bench)
    add_subdirectory(${directory})
  endforeach()
  include(cmake/install.cmake)
endif()

enable_testing()
add_subdirectory(tests)
