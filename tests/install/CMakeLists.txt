epipole_tests(install epipole_test_server)

foreach(name Clone Completions Package)
  string(TOLOWER ${name} script)
  add_test(NAME Install.${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}_test.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(Install.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3000)
endforeach()
