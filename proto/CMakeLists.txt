include(${PROJECT_SOURCE_DIR}/cmake/proto_library.cmake)

epipole_proto_library(epipole_proto ${CMAKE_CURRENT_SOURCE_DIR}
  frames.proto result.proto rig.proto service.proto)
# Only the server reads what is inside a snapshot.
epipole_proto_library(epipole_state_proto ${CMAKE_CURRENT_SOURCE_DIR} state.proto)
target_link_libraries(epipole_state_proto PUBLIC epipole_proto)
