# For Clang. scripts/sanitize.sh and scripts/fuzz.sh use it.
set(EPIPOLE_SANITIZER "" CACHE STRING "address (with undefined behaviour), thread, or empty")
if(NOT EPIPOLE_SANITIZER)
  return()
endif()

set(sanitize -fsanitize=${EPIPOLE_SANITIZER})
if(EPIPOLE_SANITIZER STREQUAL address)
  list(APPEND sanitize -fsanitize=undefined,fuzzer-no-link -fno-sanitize-recover=all)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG -gline-tables-only -fno-omit-frame-pointer")
add_compile_options(${sanitize} -w)
add_link_options(${sanitize})
# The libraries are GCC's, and not instrumented. Their headers must keep the names and the layouts
# that they were built with, which they change when they notice Clang or a sanitizer.
add_compile_options(-fclang-abi-compat=17 "-D__has_feature(name)=0" -U__SANITIZE_ADDRESS__
  -U__SANITIZE_THREAD__)
