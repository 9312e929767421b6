# The binaries of the package jagged_torch. The root's pyproject.toml builds this.
cmake_minimum_required(VERSION 3.25)
project(jagged_torch LANGUAGES CXX)

set(JAGGED_TORCH_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for if nvcc is found")

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# With an installed package: find_package(jagged REQUIRED COMPONENTS openmp gpu)
set(JAGGED_WITH_MPI OFF)
add_subdirectory(../.. jagged)

# OpenMP's threads are PyTorch's. conda-forge's icpx, unlike Intel's own, has none.
if(NOT TARGET jagged::sycl)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
elseif(NOT TARGET jagged::openmp)
  message(WARNING "jagged_torch: this icpx has no OpenMP, so the CPU kernels will use one thread")
endif()

# The slowest to compile come first.
set(parts training lookup computing copying keyed regroup quantizing session)

function(add_backend name)
  nanobind_add_module(${name} NOMINSIZE NB_DOMAIN jagged_torch${name} NB_SUPPRESS_WARNINGS ${ARGN} native/module.cpp)
  target_compile_definitions(${name} PRIVATE JAGGED_TORCH_MODULE=${name})
  install(TARGETS ${name} LIBRARY DESTINATION jagged_torch)
endfunction()

list(TRANSFORM parts REPLACE ".+" "native/\\0.cpp" OUTPUT_VARIABLE sources)
add_backend(_cpu ${sources})
target_link_libraries(_cpu PRIVATE jagged::jagged $<TARGET_NAME_IF_EXISTS:jagged::openmp>)
if(JAGGED_WERROR)
  target_compile_options(_cpu PRIVATE -Wall -Wextra -Wconversion -Wshadow -Werror)
endif()

if(TARGET jagged::sycl)  # as it is with CXX=icpx
  add_backend(_xpu ${sources})
  target_link_libraries(_xpu PRIVATE jagged::sycl)
endif()

jagged_find_component(gpu missing)
if(missing AND JAGGED_TORCH_CUDA AND NOT JAGGED_TORCH_CUDA STREQUAL "AUTO")
  message(FATAL_ERROR "${missing}")
endif()
if(NOT JAGGED_TORCH_CUDA OR missing OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "jagged_torch: building without CUDA")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # With no GPU here, PTX that the driver of any supported one can finish.
  execute_process(COMMAND nvidia-smi -L OUTPUT_VARIABLE gpus ERROR_QUIET)
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual)
  if(gpus MATCHES "^GPU")
    set(CMAKE_CUDA_ARCHITECTURES native)
  endif()
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)  # so that it need not be PyTorch's version
enable_language(CUDA)

set(sources "")
foreach(part IN LISTS parts)
  file(CONFIGURE OUTPUT ${part}.cu CONTENT "#include \"${PROJECT_SOURCE_DIR}/native/${part}.cpp\"\n")
  list(APPEND sources ${PROJECT_BINARY_DIR}/${part}.cu)
endforeach()
add_backend(_cuda ${sources})
set_target_properties(_cuda PROPERTIES CUDA_VISIBILITY_PRESET hidden)
target_link_libraries(_cuda PRIVATE jagged::gpu)
target_compile_features(_cuda PRIVATE cxx_std_20)
