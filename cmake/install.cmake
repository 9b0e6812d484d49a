# A tree that can be moved, and a package of it.
include(CMakePackageConfigHelpers)

set(libraries "$ORIGIN/../lib/epipole")
set_target_properties(epipole PROPERTIES INSTALL_RPATH ${libraries})
install(TARGETS epipole)
install(FILES LICENSE DESTINATION share/epipole)
# The compiler adds its environment to the search path, so that is replaced as a whole.
install(CODE "set(libraries [[${libraries}]])" CODE [[
  set(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
  file(RPATH_SET FILE "${prefix}/bin/epipole" NEW_RPATH "${libraries}")
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    "$<TARGET_PROPERTY:epipole,SOURCE_DIR>/../scripts/bundle.sh"
    "$<TARGET_FILE:epipole>" "$<TARGET_FILE_DIR:torch_cpu>" "$<TARGET_FILE_DIR:matio>" "${prefix}")
]])

install(DIRECTORY clients/cpp DESTINATION share/epipole/client/clients
  FILES_MATCHING PATTERN *.cc PATTERN *.h)
install(DIRECTORY proto DESTINATION share/epipole/client
  FILES_MATCHING PATTERN *.proto PATTERN *.h PATTERN state.proto EXCLUDE)
write_basic_package_version_file(EpipoleConfigVersion.cmake
  COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
install(FILES cmake/EpipoleConfig.cmake cmake/proto_library.cmake
  ${PROJECT_BINARY_DIR}/EpipoleConfigVersion.cmake DESTINATION share/epipole/cmake)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME epipole-${PROJECT_VERSION}-linux-x86_64)
if(TARGET torch_cuda)
  string(APPEND CPACK_PACKAGE_FILE_NAME -cuda)
endif()
set(CPACK_ARCHIVE_COMPRESSION_LEVEL 1)  # Higher levels take minutes, for a tenth of the size.
set(CPACK_STRIP_FILES ON)
include(CPack)
