# A library of messages from `root`/epipole/v1, with the stubs of the service if that is among them.
function(epipole_proto_library library root)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  list(TRANSFORM ARGN PREPEND ${root}/epipole/v1/ OUTPUT_VARIABLE protos)
  add_library(${library} STATIC)
  set_target_properties(${library} PROPERTIES UNITY_BUILD OFF)
  target_include_directories(${library} SYSTEM PUBLIC ${generated})
  target_link_libraries(${library} PUBLIC protobuf::libprotobuf gRPC::grpc++)
  protobuf_generate(TARGET ${library} PROTOS ${protos} IMPORT_DIRS ${root}
    PROTOC_OUT_DIR ${generated})
  if(service.proto IN_LIST ARGN)
    protobuf_generate(TARGET ${library} PROTOS ${root}/epipole/v1/service.proto
      LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
      PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>"
      IMPORT_DIRS ${root} PROTOC_OUT_DIR ${generated})
  endif()
endfunction()
