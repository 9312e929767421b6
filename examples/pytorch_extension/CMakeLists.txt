cmake_minimum_required(VERSION 3.25)
project(jagged_torch LANGUAGES CXX)

option(FOR_CUDA "Build for the GPU, not the CPU" OFF)

# With an installed package: find_package(jagged REQUIRED COMPONENTS dlpack gpu)
add_subdirectory(../.. jagged)
if(NOT TARGET jagged::dlpack)
  message(FATAL_ERROR "This needs DLPack's header (Debian's libdlpack-dev)")
endif()

add_library(extension MODULE extension.cpp)
target_link_libraries(extension PRIVATE jagged::dlpack)
if(FOR_CUDA)
  enable_language(CUDA)
  set_source_files_properties(extension.cpp PROPERTIES LANGUAGE CUDA)
  target_link_libraries(extension PRIVATE jagged::gpu)
endif()
