cmake_minimum_required(VERSION 3.25)
project(ranking_server LANGUAGES CXX)

if(NOT TARGET jagged::storage)
  find_package(jagged 0.1 REQUIRED COMPONENTS storage)
endif()
find_package(Threads REQUIRED)

add_executable(ranking_server main.cpp)
target_link_libraries(ranking_server PRIVATE jagged::storage Threads::Threads)
