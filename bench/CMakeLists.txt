epipole_library(goldens SOURCES goldens.cc PUBLIC epipole_models torch nlohmann_json::nlohmann_json)

add_executable(epipole_parity parity.cc)
target_link_libraries(epipole_parity PRIVATE epipole_goldens)

add_executable(epipole_time_models time_models.cc)
target_link_libraries(epipole_time_models PRIVATE epipole_models)

add_executable(epipole_people_parity people_parity.cc)
target_link_libraries(epipole_people_parity PRIVATE epipole_models torch)

if(dnnl_FOUND)
  add_executable(epipole_time_products time_products.cc)
  target_link_libraries(epipole_time_products PRIVATE epipole_nn torch)
endif()
