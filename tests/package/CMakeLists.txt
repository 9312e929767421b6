set(here ${CMAKE_CURRENT_SOURCE_DIR})

# Every header compiles alone, with the project's warnings.
set(skipped_headers "/(sycl|hip)[/.]|plain_intrinsics")  # which their own compilers take
set(components openmp storage dlpack mpi nccl)
set(their_headers openmp "storage|json|safetensors_header" dlpack "/mpi" nccl)
foreach(component pattern IN ZIP_LISTS components their_headers)
  if(TARGET jagged::${component})
    list(APPEND folders "$<TARGET_PROPERTY:jagged::${component},INTERFACE_INCLUDE_DIRECTORIES>")
  else()
    string(APPEND skipped_headers "|${pattern}")
  endif()
endforeach()
set(includes "-isystem$<JOIN:$<FILTER:${folders},EXCLUDE,^(/usr/include|${PROJECT_SOURCE_DIR}/include|)$>;${PROJECT_BINARY_DIR},;-isystem>")
add_test(NAME package/headers COMMAND_EXPAND_LISTS
         COMMAND python3 ${here}/headers_alone.py ${skipped_headers} .hpp ${CMAKE_CXX_COMPILER} "${includes}"
                 ${OpenMP_CXX_FLAGS} -DOMPI_SKIP_MPICXX ${cxx_warnings} -Werror)
set_tests_properties(package/headers PROPERTIES LABELS package COST 100)  # the longest go first
if(TARGET jagged::gpu)
  jagged_add_test(package/gpu_headers python3 ${here}/headers_alone.py ${skipped_headers} .cuh
                  ${CMAKE_CUDA_COMPILER} --Werror=all-warnings -I${JAGGED_NCCL_INCLUDE_DIR})
endif()

jagged_add_test(package/budget python3 ${here}/budget.py ${CMAKE_CXX_COMPILER})
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  jagged_add_test(package/hot_callers python3 ${here}/hot_callers.py ${CMAKE_CXX_COMPILER})
endif()

set(ways bare_include find_package pkg_config fetch_content missing_component compiled)
if(TARGET jagged::gpu)
  list(APPEND ways gpu_component gpu_compiled)
endif()
if(TARGET jagged::storage)
  list(APPEND ways ranking_server)
endif()
foreach(way IN LISTS ways)
  jagged_add_test(package/${way} ${CMAKE_COMMAND} -E env CXX=${CMAKE_CXX_COMPILER}
                  CUDACXX=${CMAKE_CUDA_COMPILER} ${here}/consume ${way})
endforeach()

if(JAGGED_VENDOR STREQUAL "sycl")
  jagged_add_test(sycl/package ${here}/consume sycl_component)
endif()

add_subdirectory(modes)
