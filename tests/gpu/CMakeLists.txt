if(NOT TARGET jagged::gpu)
  return()
endif()

add_executable(warm_calls warm_calls.cu)
target_include_directories(warm_calls PRIVATE ..)
target_link_libraries(warm_calls PRIVATE jagged_program jagged::gpu)
jagged_forbid_spills(warm_calls 90)

jagged_optimize(0 warm_calls)
jagged_add_test(gpu/interpreted python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_interpreted.py
                $<TARGET_FILE:warm_calls> $<TARGET_FILE:test_training_gpu> $<TARGET_FILE:test_cache_gpu>)

# Hiding the devices makes this the same test on a machine that has some.
jagged_add_test(gpu/missing ${expect_output} 1
    "no NVIDIA driver is installed|the NVIDIA driver (finds no GPU|supports CUDA)"
    env CUDA_VISIBLE_DEVICES= $<TARGET_FILE:warm_calls>)

# An H100's many multiprocessors lead to other grids than the interpreter's default two.
jagged_add_test(gpu/lookup_on_large_grids ${on_gpu} $<TARGET_FILE:test_lookup_gpu> "~70*")
jagged_add_test(gpu/ops_on_large_grids ${on_gpu} $<TARGET_FILE:test_ops_gpu>)
jagged_add_test(gpu/training_on_large_grids ${on_gpu} $<TARGET_FILE:test_training_gpu>)
set_tests_properties(gpu/lookup_on_large_grids gpu/ops_on_large_grids gpu/training_on_large_grids
                     PROPERTIES ENVIRONMENT "PTXRUN_SMS=132;PTXRUN_SEED=7")

if(TARGET gpu_bench)
  set(bench ${PROJECT_SOURCE_DIR}/bench/run)
  jagged_add_test(gpu/benchmark ${bench} --gpu --small --program $<TARGET_FILE:gpu_bench>)
  jagged_add_test(gpu/counters ${bench} --gpu-counters --check --program $<TARGET_FILE:gpu_bench>)
  jagged_add_test(gpu/kit python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_kit.py ${PROJECT_BINARY_DIR})
endif()
