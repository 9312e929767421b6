# How a test is added, and what becomes of a GPU test that this machine cannot build.

set(skipped 77)  # what a test exits with when it cannot run here

set(gpu_tests
    core lookup ops ops_unweighted ops_weighted ops_huge training training_huge serving online cache
    sequences compat modes lookup_on_large_grids ops_on_large_grids training_on_large_grids interpreted missing pytorch
    dist_on_2 dist_nccl dist_nccl_to_itself dist_nccl_not_blocking dist_nccl_stand_in
    dist_nccl_stand_in_to_itself dist_nccl_stand_in_beside_mpi dist_nccl_stalled_rank
    dist_nccl_network_error criteo_lookup graph_step own_kernel docs dlrm benchmark counters kit)
list(TRANSFORM gpu_tests PREPEND gpu/)

function(jagged_add_test name)
  string(REGEX REPLACE "[0-9]*/.*" "" label ${name})
  if(label STREQUAL "gpu" AND NOT name IN_LIST gpu_tests)
    message(FATAL_ERROR "${name} must be listed in tests/AddTest.cmake")
  endif()
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE ${skipped} LABELS ${label})
  set_property(GLOBAL APPEND PROPERTY JAGGED_ADDED_TESTS ${name})
endfunction()

function(jagged_skip_other_gpu_tests)
  set(targets jagged::gpu Catch2::Catch2 jagged::storage jagged::dlpack jagged::mpi jagged::nccl
              criteo_lookup dlrm_train)
  set(names CUDA Catch2 JSON DLPack MPI NCCL "the examples" "the DLRM example")
  foreach(target name IN ZIP_LISTS targets names)
    if(NOT TARGET ${target})
      list(APPEND missing ${name})
    endif()
  endforeach()
  if(NOT JAGGED_BUILD_BENCH)
    list(APPEND missing "the benchmarks")
  endif()
  list(JOIN missing ", " missing)
  get_property(added GLOBAL PROPERTY JAGGED_ADDED_TESTS)
  foreach(name IN LISTS gpu_tests)
    if(NOT name IN_LIST added)
      jagged_add_test(${name} sh -c "echo 'skipped: built without ${missing}' && exit ${skipped}")
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL jagged_skip_other_gpu_tests)
