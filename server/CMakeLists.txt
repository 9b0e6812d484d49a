epipole_library(conversion DIRECTORY conversion
  PUBLIC epipole_tracking epipole_proto
  PRIVATE epipole_state_proto)

file(GLOB static_files CONFIGURE_DEPENDS dashboard/static/*)
add_custom_command(OUTPUT static_files.cc VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DFILES=${static_files}" -DOUTPUT=static_files.cc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/dashboard/embed.cmake
  DEPENDS ${static_files} dashboard/embed.cmake)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
epipole_library(server
  DIRECTORY auth dashboard monitoring rpc scheduling session store
  SOURCES ${sources} static_files.cc
  PUBLIC epipole_conversion absl::synchronization absl::time prometheus-cpp::core hiredis::hiredis
  PRIVATE epipole_state_proto epipole_visualisation httplib::httplib absl::absl_check
          gRPC::grpc++_reflection CURL::libcurl OpenSSL::SSL nlohmann_json::nlohmann_json
          opencv_imgproc ${CMAKE_DL_LIBS})

# The first configures its library with a macro. The second changes with each edit of the page.
set_source_files_properties(monitoring/http_server.cc static_files.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# A false positive for std::generator, whose frame GCC sees allocated by the global operator new.
foreach(library conversion server)
  target_compile_options(epipole_${library} PRIVATE -Wno-mismatched-new-delete)
endforeach()
