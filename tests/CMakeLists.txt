include(AddTest.cmake)
jagged_need_package(tests Catch2)

set(on_gpu ${PROJECT_SOURCE_DIR}/scripts/on-gpu)
set(on_ranks ${PROJECT_SOURCE_DIR}/scripts/on-ranks)

set(expect_output ${CMAKE_CURRENT_SOURCE_DIR}/support/expect_output)

add_library(test_support STATIC support/main.cpp support/heap_counter.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC jagged_program jagged::compiled Catch2::Catch2)
target_compile_definitions(test_support PUBLIC JAGGED_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
set_source_files_properties(support/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
# The naive references index std::vector with signed sizes. For clang the last flag counts.
target_compile_options(test_support INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-Wconversion;-Wno-sign-conversion>")
find_package(Threads REQUIRED)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(test_support INTERFACE JAGGED_TEST_EMULATED)
endif()

if(TARGET jagged::gpu)
  add_library(test_need_gpu OBJECT support/need_gpu.cu)
  target_link_libraries(test_need_gpu PRIVATE test_support jagged::gpu_compiled)
endif()

if(JAGGED_VENDOR)
  include(vendors/Vendor.cmake)
endif()

# jagged_suite(<name> [BOTH files...] [CPU files...] [GPU files...])
# Files under BOTH run on every CPU instruction set and on every vendor's GPU. Each compiler gets all of a
# suite's files as one, so that each kernel is compiled once.
function(jagged_suite name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "BOTH;CPU;GPU")
  if(arg_BOTH OR arg_CPU)
    jagged_join_sources(${name}.cpp ${arg_BOTH} ${arg_CPU})
    add_executable(test_${name}_cpu ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
    target_link_libraries(test_${name}_cpu PRIVATE test_support Threads::Threads
                                                   $<TARGET_NAME_IF_EXISTS:jagged::openmp>)
    jagged_add_test(cpu/${name} test_${name}_cpu)
  endif()
  if(arg_BOTH AND JAGGED_VENDOR)
    jagged_vendor_suite(${name} ${arg_BOTH})
  endif()
  if((NOT arg_BOTH AND NOT arg_GPU) OR NOT TARGET jagged::gpu)
    return()
  endif()
  jagged_join_sources(${name}.cu ${arg_BOTH} ${arg_GPU})
  add_executable(test_${name}_gpu ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
  target_link_libraries(test_${name}_gpu PRIVATE test_support test_need_gpu jagged::gpu_compiled)
  jagged_add_test(gpu/${name} ${on_gpu} $<TARGET_FILE:test_${name}_gpu>)
endfunction()

# jagged_hidden_tests(<suite> tags...)
# Long cases are hidden from their suite, so that CTest can run them side by side.
function(jagged_hidden_tests name)
  foreach(tag IN LISTS ARGN)
    jagged_add_test(cpu/${name}_${tag} test_${name}_cpu "[${tag}]")
    set_tests_properties(cpu/${name}_${tag} PROPERTIES COST 50)  # the longest go first
    foreach(variant IN LISTS variants)
      jagged_add_vendor_test(${name}_${tag} ${name} ${variant} "[${tag}]")
    endforeach()
    if(TARGET test_${name}_gpu)
      jagged_add_test(gpu/${name}_${tag} ${on_gpu} $<TARGET_FILE:test_${name}_gpu> "[${tag}]")
      set_tests_properties(gpu/${name}_${tag} PROPERTIES COST 50)
    endif()
  endforeach()
endfunction()

jagged_suite(core
    BOTH core/half_test.cpp core/memory_test.cpp core/status_test.cpp tensor/transfer_test.cpp
    CPU cpu/executor_test.cpp tensor/tensor_test.cpp tensor/host_tools_test.cpp
        tensor/ranges_test.cpp
    GPU gpu/executor_test.cu gpu/streams_test.cu)
if(TARGET test_core_gpu)
  target_link_options(test_core_gpu PRIVATE LINKER:--wrap=cudaGetDevice,--wrap=cudaSetDevice)
endif()
jagged_suite(lookup
    BOTH lookup/lookup_test.cpp lookup/cases_test.cpp lookup/collection_test.cpp
    CPU cpu/lookup_test.cpp cpu/pool_loops_test.cpp cpu/small_features_test.cpp
    GPU gpu/lookup_test.cu)
jagged_suite(ops
    BOTH ops/cases_test.cpp ops/copy_test.cpp ops/exchange_test.cpp ops/seeded_test.cpp
         ops/exhaustive_test.cpp parity/parity_test.cpp fuzz/operators_test.cpp
    CPU ops/many_keys_test.cpp
    GPU gpu/ops_test.cu)
jagged_hidden_tests(ops unweighted weighted huge)
jagged_suite(training
    BOTH lookup/sequence_test.cpp training/backward_test.cpp training/optimizer_test.cpp
         training/cases_test.cpp parity/training_test.cpp
         training/finite_test.cpp training/sparse_gradient_test.cpp fuzz/lookup_test.cpp
    CPU cpu/training_test.cpp cpu/sort_test.cpp
    GPU gpu/training_test.cu)
jagged_hidden_tests(training huge)
if(UNIX)  # Tables on disk need POSIX, and both tests kill a child.
  set(disk_test cache/disk_test.cpp)
  set(atomic_test io/atomic_test.cpp)
endif()
if(TARGET jagged::storage AND TARGET jagged::dlpack)
  target_link_libraries(test_support INTERFACE jagged::storage jagged::dlpack)
  jagged_suite(serving
      BOTH tables/quantized_test.cpp parity/serving_test.cpp io/checkpoint_test.cpp
           tables/narrowing_test.cpp
      CPU examples/ranking_test.cpp examples/metrics_test.cpp)
  jagged_suite(online
      BOTH online/id_map_test.cpp online/raw_ids_test.cpp online/rule_groups_test.cpp
           online/grow_test.cpp online/files_test.cpp online/delta_test.cpp
           online/recorded_test.cpp
      CPU online/memory_test.cpp
      GPU gpu/online_test.cu)
  jagged_suite(cache
      BOTH cache/same_bits_test.cpp cache/cache_test.cpp
      CPU ${disk_test}
      GPU gpu/cache_test.cu)
  jagged_suite(sequences
      BOTH sequences/joins_test.cpp sequences/attention_test.cpp sequences/search_test.cpp
           sequences/special_test.cpp parity/sequences_test.cpp fuzz/sequences_test.cpp
      CPU sequences/memory_test.cpp
      GPU gpu/sequences_test.cu)
  jagged_suite(files CPU io/array_files_test.cpp ${atomic_test} io/criteo_binary_test.cpp
                         interop/arrow_test.cpp interop/dlpack_test.cpp dist/planner_test.cpp
                         core/out_of_memory_test.cpp core/standard_files_test.cpp
                         fuzz/parsers_test.cpp io/durable_test.cpp io/names_test.cpp
                         io/ordinary_files_test.cpp)
  target_link_libraries(test_files_cpu PRIVATE $<TARGET_NAME_IF_EXISTS:jagged::zlib>)
else()
  jagged_add_test(cpu/serving sh -c "echo 'built without JSON or DLPack' && exit ${skipped}")
endif()
jagged_suite(pytorch GPU examples/pytorch_test.cu)
if(JAGGED_VENDOR STREQUAL "sycl")
  jagged_vendor_suite(own vendors/sycl_test.cpp)
  jagged_vendor_program(pytorch sycl16 examples/pytorch_test.cu)
  jagged_add_vendor_test(pytorch pytorch sycl16)
endif()
jagged_suite(minimal_backend CPU ops/on_minimal_backend.cpp)

jagged_suite(io CPU io/criteo_test.cpp)
jagged_suite(real_data CPU io/real_data_test.cpp)

jagged_optimize(0 test_core_cpu test_files_cpu test_minimal_backend_cpu test_serving_cpu test_io_cpu
                  test_core_gpu test_serving_gpu test_lookup_gpu test_pytorch_gpu test_online_cpu
                  test_online_gpu test_cache_cpu test_cache_gpu test_sequences_cpu test_sequences_gpu)
jagged_optimize(g test_lookup_cpu test_training_cpu)
jagged_optimize(1 test_ops_cpu)

jagged_add_test(package/bench_statistics python3 ${CMAKE_CURRENT_SOURCE_DIR}/bench/test_turns.py)

set(mistakes python3 ${CMAKE_CURRENT_SOURCE_DIR}/mistakes/check.py)
jagged_add_test(package/mistakes ${mistakes} ${CMAKE_CXX_COMPILER} -fsyntax-only)
if(TARGET jagged::gpu)
  jagged_add_test(package/gpu_mistakes ${mistakes} ${CMAKE_CUDA_COMPILER} -x cu -c)
endif()

add_subdirectory(compat)
add_subdirectory(dist)
add_subdirectory(docs)
add_subdirectory(gpu)
add_subdirectory(package)
if(TARGET criteo_lookup)
  add_subdirectory(examples)
endif()
