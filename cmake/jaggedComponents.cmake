# The optional targets. They are made on the consumer's machine, whether jagged is installed or a
# subproject, so that one package serves machines with and without their dependencies.

# Defines jagged::<name>, or sets <missing> to the reason why it cannot.
function(jagged_find_component name missing)
  set(${missing} "" PARENT_SCOPE)
  if(TARGET jagged::${name})
    return()
  endif()

  if(name STREQUAL "openmp")
    find_package(OpenMP QUIET COMPONENTS CXX GLOBAL)
    set(needs "a C++ compiler with OpenMP")
    set(dependency OpenMP::OpenMP_CXX)
  elseif(name STREQUAL "gpu")
    find_package(CUDAToolkit 13.0 QUIET)
    set(needs "the CUDA Toolkit, 13.0 or later (set CUDAToolkit_ROOT if it is installed)")
    set(dependency CUDA::toolkit)
  elseif(name STREQUAL "storage")
    find_package(nlohmann_json 3.9 QUIET GLOBAL)
    set(needs "nlohmann/json, 3.9 or later (Debian's nlohmann-json3-dev)")
    set(dependency nlohmann_json::nlohmann_json)
  elseif(name STREQUAL "dlpack")
    find_package(dlpack QUIET GLOBAL)
    set(needs "DLPack's header (Debian's libdlpack-dev)")
    set(dependency dlpack::dlpack)
  else()
    set(${missing} "jagged has no component '${name}'; it has openmp, gpu, storage and dlpack"
        PARENT_SCOPE)
    return()
  endif()
  if(NOT TARGET ${dependency})
    set(${missing} "jagged's component '${name}' needs ${needs}" PARENT_SCOPE)
    return()
  endif()

  add_library(jagged::${name} INTERFACE IMPORTED GLOBAL)
  target_link_libraries(jagged::${name} INTERFACE jagged::jagged)
  if(name STREQUAL "gpu")
    # The CUDA compiler brings the headers and the runtime that the consumer chooses.
    if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which is the first to know that nvcc has C++20
      target_compile_options(jagged::gpu INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
    else()
      target_compile_features(jagged::gpu INTERFACE cuda_std_20)
    endif()
    return()
  endif()
  target_link_libraries(jagged::${name} INTERFACE ${dependency})
  if(name STREQUAL "openmp")
    target_compile_options(jagged::${name} INTERFACE
        $<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-Xcompiler=${OpenMP_CXX_FLAGS}>)
  endif()
endfunction()
