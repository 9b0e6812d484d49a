# Imports matio from the environment of environment-matio.yml, whose prefix is $MATIO_PREFIX.
if(DEFINED ENV{MATIO_PREFIX})
  set(MATIO_PREFIX $ENV{MATIO_PREFIX} CACHE PATH "The environment of environment-matio.yml" FORCE)
endif()
if(NOT EXISTS ${MATIO_PREFIX}/lib/libmatio.so)
  message(FATAL_ERROR "Set MATIO_PREFIX to an environment created from cmake/environment-matio.yml")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  ${CMAKE_CURRENT_LIST_DIR}/environment-matio.yml)

# That environment also has zlib, libcurl and OpenSSL. Only matio and HDF5 are copied from it, so
# that the loader finds all other libraries in the main environment.
set(MATIO_DIRECTORY ${PROJECT_BINARY_DIR}/matio)
file(GLOB matio_libraries ${MATIO_PREFIX}/lib/libmatio.so* ${MATIO_PREFIX}/lib/libhdf5.so.*
  ${MATIO_PREFIX}/lib/libsz.so.* ${MATIO_PREFIX}/lib/libaec.so.*)
file(COPY ${matio_libraries} DESTINATION ${MATIO_DIRECTORY}/lib)
add_library(matio SHARED IMPORTED)
set_target_properties(matio PROPERTIES IMPORTED_LOCATION ${MATIO_DIRECTORY}/lib/libmatio.so)
