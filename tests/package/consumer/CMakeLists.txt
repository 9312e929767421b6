cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

set(VERSION 0.1 CACHE STRING "")
set(LIBRARY jagged::jagged CACHE STRING "")
if(FETCH)
  include(fetch.cmake)
else()
  find_package(jagged ${VERSION} REQUIRED COMPONENTS ${COMPONENTS})
endif()

add_executable(readme readme.cpp)
target_link_libraries(readme PRIVATE ${LIBRARY})
