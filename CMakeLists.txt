cmake_minimum_required(VERSION 3.25)

file(STRINGS include/jagged/core/config.hpp version REGEX "^#define JAGGED_VERSION_")
list(TRANSFORM version REPLACE "^.* " "")
list(JOIN version . version)
project(jagged VERSION ${version} LANGUAGES CXX
        DESCRIPTION "Keyed jagged tensors and embedding kernels for CPU and GPU")

option(JAGGED_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(JAGGED_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(JAGGED_BUILD_BENCH "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(JAGGED_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})
option(JAGGED_WITH_CUDA "Provide jagged::gpu if the CUDA Toolkit is found" ON)
option(JAGGED_WITH_SYCL "Provide jagged::sycl if the C++ compiler has SYCL" ON)
option(JAGGED_WITH_HIP "Provide jagged::hip if HIP and rocPRIM are found" ON)
option(JAGGED_WITH_MPI "Provide jagged::mpi if MPI is found" ON)

include(GNUInstallDirs)
add_library(jagged INTERFACE)
add_library(jagged::jagged ALIAS jagged)
target_compile_features(jagged INTERFACE cxx_std_20)
target_include_directories(jagged INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# By default icpx reorders sums, and rounds quotients and roots loosely.
target_compile_options(jagged INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,IntelLLVM>:-fp-model=precise>)
# For Windows, g++ assumes what registers another file's copy of an inline function keeps, and that
# the stack is aligned for AVX.
target_compile_options(jagged INTERFACE
    "$<$<AND:$<PLATFORM_ID:Windows>,$<COMPILE_LANG_AND_ID:CXX,GNU>>:-fno-ipa-ra;-Wa,-muse-unaligned-vector-move,-mbig-obj>")

set_property(GLOBAL PROPERTY JAGGED_INCLUDE_DIR ${PROJECT_SOURCE_DIR}/include)
include(cmake/jaggedComponents.cmake)
foreach(component openmp storage zlib dlpack)
  jagged_find_component(${component} missing)
endforeach()
if(JAGGED_WITH_CUDA)
  jagged_find_component(gpu missing)
  jagged_find_component(nccl missing)
endif()
foreach(component sycl hip mpi)
  string(TOUPPER ${component} name)
  if(JAGGED_WITH_${name})
    jagged_find_component(${component} missing)
  endif()
endforeach()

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
