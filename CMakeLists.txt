cmake_minimum_required(VERSION 3.25)

file(STRINGS include/jagged/core/config.hpp version REGEX "^#define JAGGED_VERSION_")
list(TRANSFORM version REPLACE "^.* " "")
list(JOIN version . version)
project(jagged VERSION ${version} LANGUAGES CXX
        DESCRIPTION "Keyed jagged tensors and embedding kernels for CPU and CUDA")

option(JAGGED_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(JAGGED_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(JAGGED_BUILD_BENCH "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(JAGGED_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})
option(JAGGED_WITH_CUDA "Provide jagged::gpu if the CUDA Toolkit is found" ON)

include(GNUInstallDirs)
add_library(jagged INTERFACE)
add_library(jagged::jagged ALIAS jagged)
target_compile_features(jagged INTERFACE cxx_std_20)
target_include_directories(jagged INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

include(cmake/jaggedComponents.cmake)
jagged_find_component(openmp missing)
if(JAGGED_WITH_CUDA)
  jagged_find_component(gpu missing)
endif()

if(JAGGED_INSTALL)
  include(cmake/Install.cmake)
endif()

if(JAGGED_BUILD_TESTS OR JAGGED_BUILD_EXAMPLES OR JAGGED_BUILD_BENCH)
  include(cmake/Programs.cmake)
endif()
if(JAGGED_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(JAGGED_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(JAGGED_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
