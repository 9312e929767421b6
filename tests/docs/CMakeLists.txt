# Every code block of the manual compiles.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(OUTPUT blocks.cpp blocks.cu blocks.sycl.cpp DEPENDS extract.py ${pages}
                   COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/extract.py . ${pages})

if(JAGGED_VENDOR STREQUAL "sycl")
  add_library(sycl_doc_blocks OBJECT EXCLUDE_FROM_ALL blocks.sycl.cpp)
  target_include_directories(sycl_doc_blocks PRIVATE ..)
  target_link_libraries(sycl_doc_blocks PRIVATE kernels_sycl16 jagged::sycl)
  jagged_add_test(sycl/docs ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target sycl_doc_blocks)
endif()

if(NOT TARGET jagged::storage OR NOT TARGET jagged::mpi OR NOT TARGET jagged::openmp)
  jagged_add_test(package/docs sh -c "echo 'built without JSON, MPI or OpenMP' && exit ${skipped}")
  return()
endif()

add_library(doc_blocks OBJECT EXCLUDE_FROM_ALL blocks.cpp $<$<TARGET_EXISTS:jagged::gpu>:${CMAKE_CURRENT_BINARY_DIR}/blocks.cu>)
target_include_directories(doc_blocks PRIVATE ..)
target_link_libraries(doc_blocks PRIVATE jagged::compiled jagged::storage jagged::mpi jagged::openmp
                                         $<TARGET_NAME_IF_EXISTS:jagged::gpu_compiled>)
jagged_optimize(0 doc_blocks)
jagged_add_test(package/docs ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target doc_blocks)
set_tests_properties(package/docs PROPERTIES RESOURCE_LOCK build)

jagged_add_test(docs/links python3 ${CMAKE_CURRENT_SOURCE_DIR}/check_links.py)
