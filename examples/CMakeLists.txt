foreach(name exchange movielens custom_rule plan_mlperf)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE jagged_program jagged::compiled)
endforeach()

if(TARGET jagged::gpu)
  foreach(name graph_step own_kernel)
    add_executable(${name} ${name}.cu)
    target_link_libraries(${name} PRIVATE jagged_program jagged::gpu_compiled)
  endforeach()
endif()

if(TARGET jagged::storage)
  # A project of its own, which a test builds against the installed package.
  add_subdirectory(ranking_server EXCLUDE_FROM_ALL)
  target_link_libraries(ranking_server PRIVATE jagged_program)

  find_package(Threads REQUIRED)
  add_executable(online online/main.cpp)
  set_target_properties(online PROPERTIES RUNTIME_OUTPUT_DIRECTORY online)
  target_link_libraries(online PRIVATE jagged_program jagged::compiled jagged::storage Threads::Threads)
endif()

find_package(Eigen3 3.4 CONFIG QUIET)
if(TARGET Eigen3::Eigen)
  add_executable(next_item next_item/main.cpp)
  set_target_properties(next_item PROPERTIES RUNTIME_OUTPUT_DIRECTORY next_item)
  target_link_libraries(next_item PRIVATE jagged_program jagged::compiled Eigen3::Eigen)
endif()

# Header-only: this is the first thing that people run, and it calls little of the library.
add_library(criteo_lookup_parts OBJECT criteo_lookup/on_cpu.cpp criteo_lookup/reading.cpp criteo_lookup/main.cpp)
target_link_libraries(criteo_lookup_parts PUBLIC jagged_program $<TARGET_NAME_IF_EXISTS:jagged::openmp>
                                                 $<TARGET_NAME_IF_EXISTS:jagged::zlib>)
set_source_files_properties(criteo_lookup/main.cpp PROPERTIES COMPILE_OPTIONS -O0)  # only parses flags

add_executable(criteo_lookup criteo_lookup/no_gpu.cpp)
target_link_libraries(criteo_lookup PRIVATE criteo_lookup_parts)

if(TARGET jagged::gpu)
  add_executable(criteo_lookup_gpu criteo_lookup/on_gpu.cu)
  target_link_libraries(criteo_lookup_gpu PRIVATE criteo_lookup_parts jagged::gpu)
endif()

if(TARGET jagged::sycl)
  add_executable(criteo_lookup_sycl criteo_lookup/on_sycl.cpp)
  target_link_libraries(criteo_lookup_sycl PRIVATE criteo_lookup_parts jagged::sycl)
endif()

if(TARGET jagged::mpi AND TARGET jagged::storage)
  add_subdirectory(dlrm)
endif()
