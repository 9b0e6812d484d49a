epipole_tests(clients epipole_test_server)

# Each C++ block of the API's page becomes a header of docs_test.cc. An image is built without docs.
set(page ${PROJECT_SOURCE_DIR}/docs/api.md)
if(EXISTS ${page})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  file(READ ${page} rest)
  set(blocks 0)
  while(rest MATCHES "```cpp\n([^`]*)```(.*)")
    set(block "${CMAKE_MATCH_1}")
    set(rest "${CMAKE_MATCH_2}")
    math(EXPR blocks "${blocks} + 1")
    file(CONFIGURE OUTPUT docs/api_block_${blocks}.h CONTENT "@block@" @ONLY)
  endwhile()
  set_property(SOURCE docs_test.cc PROPERTY COMPILE_DEFINITIONS EPIPOLE_API_BLOCKS=${blocks})
  set_property(SOURCE docs_test.cc PROPERTY COMPILE_OPTIONS -isystem${CMAKE_CURRENT_BINARY_DIR}/docs)
endif()

# One process, so that the tests share an installation, a scene and a server.
add_test(NAME PythonClient
  COMMAND python -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/python)
set_tests_properties(PythonClient PROPERTIES
  ENVIRONMENT EPIPOLE_PROGRAM=$<TARGET_FILE:epipole> TIMEOUT 900)
