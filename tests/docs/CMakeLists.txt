# Every snippet of the manual compiles, runs, and prints what the manual says.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md ${PROJECT_SOURCE_DIR}/docs/*.md)

# jagged_snippets(<back end> <language> <file> <launcher> libraries...)
function(jagged_snippets backend language file launcher)
  add_custom_command(OUTPUT ${file} DEPENDS snippets.py write_program.py ${pages}
                     COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/write_program.py ${language} ${file})
  set(program test_docs_${backend})
  add_executable(${program} ${file})
  target_include_directories(${program} PRIVATE ..)
  target_link_libraries(${program} PRIVATE ${ARGN})
  jagged_optimize(0 ${program})
  jagged_add_test(${backend}/docs python3 ${CMAKE_CURRENT_SOURCE_DIR}/run_snippets.py ${language}
                  ${launcher} $<TARGET_FILE:${program}>)
  # Open MPI keeps some memory to the end.
  set_tests_properties(${backend}/docs PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endfunction()

if(JAGGED_VENDOR STREQUAL "sycl")
  jagged_snippets(sycl16 sycl sycl.cpp "" kernels_sycl16 jagged::sycl)
  jagged_optimize(1 test_docs_sycl16)
  add_dependencies(vendor_tests test_docs_sycl16)
endif()

if(TARGET jagged::storage AND TARGET jagged::mpi AND TARGET jagged::openmp)
  jagged_snippets(cpu cpp snippets.cpp "" jagged::compiled jagged::storage jagged::mpi jagged::openmp)
else()
  jagged_add_test(cpu/docs sh -c "echo 'built without JSON, MPI or OpenMP' && exit ${skipped}")
endif()

if(TARGET jagged::gpu AND TARGET jagged::storage)
  jagged_snippets(gpu cuda snippets.cu ${on_gpu} jagged::gpu_compiled jagged::storage)
endif()
