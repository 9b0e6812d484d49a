# find_package(Epipole) gives Epipole::client. It is compiled in the caller's build, because
# generated messages work only with the very Protobuf that generated them.
include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
find_dependency(Protobuf CONFIG)
find_dependency(gRPC CONFIG)
if(TARGET Epipole::client)
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/proto_library.cmake)
block()
  cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../client)
  file(GLOB protos RELATIVE ${root}/proto/epipole/v1 ${root}/proto/epipole/v1/*.proto)
  file(GLOB sources ${root}/clients/cpp/*.cc)
  epipole_proto_library(epipole_client ${root}/proto ${protos})
  target_sources(epipole_client PRIVATE ${sources})
  target_include_directories(epipole_client SYSTEM PUBLIC ${root})
  target_compile_features(epipole_client PUBLIC cxx_std_23)
  target_link_libraries(epipole_client PUBLIC
    absl::status absl::statusor absl::str_format absl::strings absl::synchronization absl::time)
  set_target_properties(epipole_client PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_SCAN_FOR_MODULES OFF)
endblock()
add_library(Epipole::client ALIAS epipole_client)
