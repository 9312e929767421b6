if(NOT TARGET jagged::openmp OR NOT TARGET jagged::storage OR NOT TARGET jagged::mpi)
  message(STATUS "jagged: not building the benchmarks, which need OpenMP, nlohmann/json and MPI")
  return()
endif()

# A library that main.py loads, so that we and the peers run in one process on the same inputs.
add_library(jagged_bench MODULE job.cpp lookup.cpp train.cpp serve.cpp dist.cpp ops.cpp criteo.cpp)
target_link_libraries(jagged_bench PRIVATE jagged_program jagged::openmp jagged::storage jagged::mpi)
set_target_properties(jagged_bench PROPERTIES CXX_VISIBILITY_PRESET hidden)
