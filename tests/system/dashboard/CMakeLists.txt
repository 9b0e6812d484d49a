# pytest and Selenium are those of cmake/environment-python.yml, which `./run test` puts on PATH.
foreach(name access edits page track)
  add_test(NAME Dashboard.${name}
    COMMAND pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties(Dashboard.${name} PROPERTIES TIMEOUT 600
    ENVIRONMENT "EPIPOLE_PROGRAM=$<TARGET_FILE:epipole>"
    SKIP_REGULAR_EXPRESSION "(^|\n)[0-9]+ skipped in")
endforeach()
