# Every header compiles alone, with the project's warnings.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include
     ${PROJECT_SOURCE_DIR}/include/*.hpp ${PROJECT_SOURCE_DIR}/include/*.cuh)
if(NOT TARGET jagged::gpu)
  list(FILTER headers EXCLUDE REGEX "\\.cuh$")
endif()
if(NOT TARGET jagged::openmp)
  list(REMOVE_ITEM headers jagged/openmp.hpp)
endif()
add_library(headers_alone OBJECT EXCLUDE_FROM_ALL)
foreach(header IN LISTS headers)
  string(REGEX REPLACE "\\.hpp$" ".cpp" source ${header})
  string(REGEX REPLACE "\\.cuh$" ".cu" source ${source})
  file(CONFIGURE OUTPUT ${source} CONTENT "#include <${header}>\n")
  target_sources(headers_alone PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${source})
endforeach()
target_link_libraries(headers_alone PRIVATE jagged_program $<TARGET_NAME_IF_EXISTS:jagged::gpu>
                                            $<TARGET_NAME_IF_EXISTS:jagged::openmp>)
target_compile_options(headers_alone PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0 -Werror>)
jagged_add_test(package/headers ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target headers_alone)

set(ways bare_include find_package fetch_content missing_component)
if(TARGET jagged::gpu)
  list(APPEND ways gpu_component)
endif()
foreach(way IN LISTS ways)
  jagged_add_test(package/${way} ${CMAKE_COMMAND} -E env CXX=${CMAKE_CXX_COMPILER}
                  CUDACXX=${CMAKE_CUDA_COMPILER} ${CMAKE_CURRENT_SOURCE_DIR}/consume ${way})
endforeach()
