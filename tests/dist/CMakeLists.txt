if(NOT TARGET jagged::mpi OR NOT TARGET jagged::storage OR NOT TARGET jagged::dlpack)
  jagged_add_test(cpu/dist sh -c "echo 'built without MPI, JSON or DLPack' && exit ${skipped}")
  return()
endif()

set(files dist/exchange_test.cpp dist/sharded_test.cpp dist/numbers_test.cpp dist/checkpoint_test.cpp
          dist/online_test.cpp dist/cache_test.cpp dist/sequences_test.cpp)
add_library(test_world_mpi OBJECT ../support/world_mpi.cpp)
target_link_libraries(test_world_mpi PUBLIC test_support jagged::mpi)

jagged_join_sources(dist.cpp ${files})
add_executable(test_dist_cpu ${CMAKE_CURRENT_BINARY_DIR}/dist.cpp)
target_link_libraries(test_dist_cpu PRIVATE test_world_mpi)

jagged_add_test(cpu/dist_on_1 ${on_ranks} 1 $<TARGET_FILE:test_dist_cpu> "~[several_ranks]~[.]")
foreach(ranks 2 3 6)
  jagged_add_test(cpu/dist_on_${ranks} ${on_ranks} ${ranks} $<TARGET_FILE:test_dist_cpu>)
endforeach()
jagged_add_test(cpu/dist_checkpoint_story ${CMAKE_CURRENT_SOURCE_DIR}/checkpoint_story
                $<TARGET_FILE:test_dist_cpu>)
set(lost_rank ${CMAKE_CURRENT_SOURCE_DIR}/lost_rank)
jagged_add_test(cpu/dist_stalled_rank ${lost_rank} stall "no answer from rank 1 " 3 $<TARGET_FILE:test_dist_cpu>)
jagged_add_test(cpu/dist_cut_link ${lost_rank} link "rank 1 " 3 $<TARGET_FILE:test_dist_cpu>)

if(TARGET jagged::gpu)
  jagged_join_sources(dist.cu ${files})
  add_library(test_dist_kernels OBJECT ${CMAKE_CURRENT_BINARY_DIR}/dist.cu)
  target_link_libraries(test_dist_kernels PUBLIC test_support jagged::gpu_compiled)
  
  add_executable(test_dist_gpu)
  target_link_libraries(test_dist_gpu PRIVATE test_dist_kernels test_need_gpu test_world_mpi)
  jagged_add_test(gpu/dist_on_2 ${on_ranks} 2 ${on_gpu} $<TARGET_FILE:test_dist_gpu>)
endif()

foreach(variant IN LISTS variants)
  jagged_vendor_program(dist ${variant} ${files})
  target_link_libraries(test_dist_${variant} PRIVATE test_world_mpi)
  jagged_add_test(${variant}/dist_on_2 ${on_ranks} 2 $<TARGET_FILE:test_dist_${variant}>)
endforeach()

if(TARGET jagged::nccl)
  add_library(test_world_nccl OBJECT ../support/world_nccl.cu)
  target_link_libraries(test_world_nccl PUBLIC test_support jagged::mpi jagged::gpu_compiled)
  target_include_directories(test_world_nccl PUBLIC ${JAGGED_NCCL_INCLUDE_DIR})
  add_executable(test_dist_nccl)
  target_link_libraries(test_dist_nccl PRIVATE test_dist_kernels test_world_nccl jagged::nccl)
  jagged_add_test(gpu/dist_nccl ${CMAKE_CURRENT_SOURCE_DIR}/on_gpus 2 $<TARGET_FILE:test_dist_nccl>)
  jagged_add_test(gpu/dist_nccl_to_itself ${CMAKE_CURRENT_SOURCE_DIR}/on_gpus 1
                  $<TARGET_FILE:test_dist_nccl> [to_itself])
  jagged_add_test(gpu/dist_nccl_not_blocking env NOT_BLOCKING=1 ${CMAKE_CURRENT_SOURCE_DIR}/on_gpus 1
                  $<TARGET_FILE:test_dist_nccl> [to_itself])
  add_executable(test_dist_stand_in ../support/nccl_stand_in.cu)
  target_link_libraries(test_dist_stand_in PRIVATE test_dist_kernels test_need_gpu test_world_nccl)
  target_link_options(test_dist_stand_in PRIVATE LINKER:--wrap=cudaEventQuery)
  set(stand_in ${on_gpu} $<TARGET_FILE:test_dist_stand_in>)
  jagged_add_test(gpu/dist_nccl_stand_in ${on_ranks} 2 ${stand_in})
  jagged_add_test(gpu/dist_nccl_stand_in_to_itself ${on_ranks} 1 ${stand_in} [to_itself])
  jagged_add_test(gpu/dist_nccl_stand_in_beside_mpi env ROUNDS_OVER_MPI=1 NOT_BLOCKING=1 ${on_ranks} 2 ${stand_in} "per-id*")
  jagged_add_test(gpu/dist_nccl_stalled_rank env STAND_IN_FAULT=stall NOT_BLOCKING=1
                  ${lost_rank} stall "no answer from rank 1 " 3 ${stand_in})
  jagged_add_test(gpu/dist_nccl_network_error env STAND_IN_FAULT=network
                  ${lost_rank} stall "waiting for rank 1: .*lost its link" 2 ${stand_in})
endif()

jagged_optimize(0 test_dist_cpu test_dist_kernels test_world_nccl)

# Ranks spin while they wait, and Open MPI keeps some memory to the end.
get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES PROCESSORS 2 ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
