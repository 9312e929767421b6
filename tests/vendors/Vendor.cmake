# The tests of SYCL or HIP. A *variant* is a vendor with a width of warp, such as sycl16.

set(widths_sycl 16 32 64)
set(widths_hip ${JAGGED_HIP_WIDTH})
list(TRANSFORM widths_${JAGGED_VENDOR} PREPEND ${JAGGED_VENDOR} OUTPUT_VARIABLE variants)
add_custom_target(vendor_tests)

# What jagged::gpu_compiled is to CUDA. It is shared, as each program would otherwise link its device
# code again.
file(GLOB kernels ${PROJECT_SOURCE_DIR}/include/jagged/compiled/*.cu)
foreach(variant IN LISTS variants)
  string(REPLACE ${JAGGED_VENDOR} "" width ${variant})
  add_library(kernels_${variant} SHARED EXCLUDE_FROM_ALL)
  target_compile_definitions(kernels_${variant} PUBLIC JAGGED_GPU_COMPILED JAGGED_WARP_THREADS=${width})
  target_link_libraries(kernels_${variant} PUBLIC jagged::compiled $<TARGET_NAME_IF_EXISTS:jagged::storage>)
  target_compile_options(kernels_${variant} PUBLIC "SHELL:-Xarch_host -O0")
  foreach(file IN LISTS kernels)
    cmake_path(GET file STEM name)
    jagged_add_vendor_source(kernels_${variant} ${name} ${file})
  endforeach()
endforeach()

function(jagged_vendor_program name variant)
  add_executable(test_${name}_${variant} EXCLUDE_FROM_ALL)
  jagged_add_vendor_source(test_${name}_${variant} ${name} ${ARGN})
  target_link_libraries(test_${name}_${variant} PRIVATE test_support kernels_${variant} Threads::Threads)
  # The naive references compute in double, on the host.
  get_target_property(source test_${name}_${variant} SOURCES)
  set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS
      $<$<COMPILE_LANG_AND_ID:CXX,IntelLLVM>:-Wno-sycl-implicit-float-size-conversion>)
  if(JAGGED_VENDOR STREQUAL "hip")
    jagged_add_vendor_source(test_${name}_${variant} need_gpu support/need_gpu.cu)
  endif()
  add_dependencies(vendor_tests test_${name}_${variant})
endfunction()

# Through env, as the GPU kit lists the commands before it builds, and CTest shows none for a missing program.
function(jagged_add_vendor_test name program variant)
  jagged_add_test(${variant}/${name} env $<TARGET_FILE:test_${program}_${variant}> ${ARGN})
endfunction()

function(jagged_vendor_suite name)
  foreach(variant IN LISTS variants)
    jagged_vendor_program(${name} ${variant} ${ARGN})
    jagged_add_vendor_test(${name} ${name} ${variant})
  endforeach()
endfunction()

if(TARGET gpu_bench)
  add_dependencies(vendor_tests gpu_bench)
  jagged_add_test(${JAGGED_VENDOR}/benchmark env JAGGED_GPU_VENDOR=${JAGGED_VENDOR}
                  ${PROJECT_SOURCE_DIR}/bench/run --gpu --small --no-peers --program $<TARGET_FILE:gpu_bench>)
endif()
