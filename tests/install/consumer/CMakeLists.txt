cmake_minimum_required(VERSION 4.4)
project(consumer LANGUAGES CXX)

find_package(Epipole 0.1 REQUIRED)
add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE Epipole::client)
