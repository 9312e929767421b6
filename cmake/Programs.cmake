# How this project's own tests, examples and benchmarks are compiled. None of it reaches consumers.

option(JAGGED_WERROR "Make warnings in the project's own programs errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)

if(TARGET jagged::gpu)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual)  # PTX that the driver of any supported GPU can finish
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)  # so that a launcher can stand in for the runtime
  get_filename_component(cuda_libraries "${CUDA_CUDART}" DIRECTORY)
  list(APPEND CMAKE_BUILD_RPATH ${cuda_libraries})  # which the loader may not have been told of
  set(CMAKE_CUDA_FLAGS_RELEASE -Xcompiler=-Og CACHE STRING "Host code only: device code is always optimized")
  enable_language(CUDA)
endif()

# CUDA is built beside the CPU. Each other vendor needs a compiler, and so a build, of its own.
set(JAGGED_VENDOR "" CACHE STRING "Also build the GPU programs for this back end: sycl or hip")
if(JAGGED_VENDOR)
  jagged_find_component(${JAGGED_VENDOR} missing)
  if(missing)
    message(FATAL_ERROR "${missing}")
  endif()
endif()

# Writes a file that includes the others, so that a compiler takes them as one, in its own language.
function(jagged_join_sources output)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE lines)
  string(JOIN "" text ${lines})
  file(CONFIGURE OUTPUT ${output} CONTENT "${text}")
endfunction()

# Gives a target one source for that vendor's compiler, made of these files.
function(jagged_add_vendor_source target name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${JAGGED_VENDOR}_${name}.cpp)
  jagged_join_sources(${source} ${ARGN})
  target_sources(${target} PRIVATE ${source})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE jagged_program jagged::${JAGGED_VENDOR})
endfunction()

set(cxx_warnings -Wall -Wextra -Wpedantic -Wconversion -Wshadow)
add_library(jagged_program INTERFACE)
target_link_libraries(jagged_program INTERFACE jagged::jagged)
target_compile_options(jagged_program INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:${cxx_warnings}>"
    # Kernels index with an `int` beside the unsigned numbers of threads and blocks.
    # A new clang also warns of what libstdc++ 12's stable_sort calls.
    "$<$<BOOL:${JAGGED_VENDOR}>:-Wno-sign-conversion;-Wno-deprecated-declarations>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra;-lineinfo>")
if(JAGGED_WERROR)
  target_compile_options(jagged_program INTERFACE
      "$<$<COMPILE_LANGUAGE:CXX>:-Werror>"
      "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
endif()

# The compiled libraries come to be at the end of this directory.
function(jagged_warn_in_libraries)
  foreach(library jagged_compiled jagged_gpu_compiled)
    if(TARGET ${library})
      target_link_libraries(${library} PRIVATE jagged_program)
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL jagged_warn_in_libraries)

# Sets the level of a target's host code. Most tests are much to compile and little to run, for the
# kernels are in the compiled libraries.
function(jagged_optimize level)
  foreach(target IN LISTS ARGN)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O${level}>
                                               $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-O${level}>)
    endif()
  endforeach()
endfunction()

# Unless the build is for a GPU of the user's choice, compiles a target for this architecture, and has
# ptxas fail if a kernel spills.
function(jagged_forbid_spills target architecture)
  if(CMAKE_CUDA_ARCHITECTURES STREQUAL "75-virtual")
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES ${architecture})
    target_compile_options(${target} PRIVATE -Xptxas=--warn-on-spills,--warning-as-error)
  endif()
endfunction()

# Finds a package that one group of programs needs, or leaves that group out and says so, so that
# installing the headers never needs more than a compiler.
macro(jagged_need_package group package)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    message(STATUS "jagged: not building the ${group}, for lack of ${package}")
    return()
  endif()
endmacro()
