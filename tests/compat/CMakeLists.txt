# Programs written against a release, and files that it wrote. No release's folder is ever edited:
# a later release adds its own.
if(NOT TARGET jagged::storage OR NOT TARGET jagged::dlpack)
  jagged_add_test(cpu/compat sh -c "echo 'built without JSON or DLPack' && exit ${skipped}")
  return()
endif()

foreach(version 0.1 0.2)
  jagged_add_test(package/compat_${version}_unedited ${CMAKE_COMMAND} -E chdir
                  ${CMAKE_CURRENT_SOURCE_DIR}/${version} sha256sum --check --quiet SHA256SUMS)
endforeach()

add_executable(compat_0.2 0.2/main.cpp)
target_link_libraries(compat_0.2 PRIVATE jagged_program jagged::compiled jagged::storage Threads::Threads)
jagged_add_test(cpu/compat_0.2 compat_0.2 ${CMAKE_CURRENT_SOURCE_DIR}/0.2/files new_files_0.2)

set(release ${CMAKE_CURRENT_SOURCE_DIR}/0.1)
add_library(compat_main OBJECT 0.1/main.cpp)
target_link_libraries(compat_main PUBLIC jagged_program jagged::storage jagged::dlpack Threads::Threads)

set(parts compat_main)
if(TARGET jagged::openmp)
  add_library(compat_openmp OBJECT 0.1/openmp.cpp)
  target_link_libraries(compat_openmp PRIVATE jagged_program jagged::compiled jagged::openmp)
  list(APPEND parts compat_openmp)
endif()

add_executable(compat)
target_link_libraries(compat PRIVATE ${parts})
jagged_add_test(cpu/compat compat ${release}/files cpu_files)

# One program of .cpp and .cu files, of which one has OpenMP, and one is header-only.
if(TARGET jagged::gpu)
  add_executable(compat_gpu 0.1/gpu.cu)
  target_link_libraries(compat_gpu PRIVATE ${parts} jagged::gpu_compiled)
  jagged_add_test(gpu/compat ${on_gpu} $<TARGET_FILE:compat_gpu> ${release}/files gpu_files)
endif()

if(TARGET jagged::mpi)
  add_executable(compat_mpi 0.1/mpi.cpp)
  target_link_libraries(compat_mpi PRIVATE jagged_program jagged::compiled jagged::mpi)
  jagged_add_test(cpu/compat_mpi ${on_ranks} 2 $<TARGET_FILE:compat_mpi>)
  set_tests_properties(cpu/compat_mpi PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endif()

jagged_optimize(0 compat_main compat_gpu compat_mpi compat_0.2)
