# bench/run --gpu builds its own, for the GPU that is there. This one is for the tests and the kit.
if(TARGET jagged::gpu)
  add_executable(gpu_bench gpu/main.cu)
  target_compile_definitions(gpu_bench PRIVATE $<$<BOOL:${JAGGED_HIP_WIDTH}>:JAGGED_WARP_THREADS=${JAGGED_HIP_WIDTH}>)
  target_link_libraries(gpu_bench PRIVATE jagged_program jagged::gpu)
  jagged_forbid_spills(gpu_bench 80)
elseif(JAGGED_VENDOR)
  add_executable(gpu_bench EXCLUDE_FROM_ALL)
  jagged_add_vendor_source(gpu_bench bench gpu/main.cu)
  target_compile_definitions(gpu_bench PRIVATE $<$<BOOL:${JAGGED_HIP_WIDTH}>:JAGGED_WARP_THREADS=${JAGGED_HIP_WIDTH}>)
endif()

if(TARGET jagged::storage)
  add_executable(growth EXCLUDE_FROM_ALL cpu/growth.cpp)
  target_link_libraries(growth PRIVATE jagged_program jagged::compiled jagged::storage)
  target_compile_definitions(growth PRIVATE JAGGED_TESTS_DIR="")
endif()

find_package(Boost 1.81 CONFIG QUIET)
find_library(JAGGED_ROCKSDB rocksdb)
if(NOT TARGET jagged::openmp OR NOT TARGET jagged::storage OR NOT TARGET jagged::mpi OR NOT Boost_FOUND
   OR NOT JAGGED_ROCKSDB)
  message(STATUS "jagged: not building the CPU benchmarks, which need OpenMP, nlohmann/json, MPI, Boost 1.81 and RocksDB")
  return()
endif()

# A library that main.py loads, so that we and the peers run in one process on the same inputs.
function(jagged_add_bench name)
  add_library(${name} MODULE harness/job.cpp cpu/embeddings/lookup.cpp cpu/embeddings/train.cpp
                             cpu/embeddings/serve.cpp cpu/dist.cpp cpu/operators/ops.cpp cpu/storage/criteo.cpp
                             cpu/embeddings/id_maps.cpp cpu/storage/disk.cpp cpu/operators/sequences.cpp)
  target_link_libraries(${name} PRIVATE jagged_program jagged::openmp jagged::storage jagged::mpi
                                        Boost::headers ${JAGGED_ROCKSDB} ${ARGN})
  # Two builds may be loaded side by side, and must share no symbol.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
endfunction()

jagged_add_bench(jagged_bench_compiled jagged::compiled)
jagged_add_bench(jagged_bench)
set_target_properties(jagged_bench PROPERTIES EXCLUDE_FROM_ALL ON)
