# jagged::compiled and jagged::gpu_compiled. Behind each is a static library that the consumer
# builds from the headers, with its own compiler and flags, and only if something links it.

# jagged_add_compiled(<name> <language> <definition> <dependencies>...)
function(jagged_add_compiled name language definition)
  if(TARGET jagged::${name})
    return()
  endif()
  add_library(jagged::${name} INTERFACE IMPORTED GLOBAL)
  # If no library is made, CMake's error shows this name.
  set(missing jagged::${name}_needs_${language}_among_the_languages_of_the_project)
  target_link_libraries(jagged::${name} INTERFACE
      $<IF:$<TARGET_EXISTS:jagged_${name}>,jagged_${name},${missing}> ${ARGN})
  target_compile_definitions(jagged::${name} INTERFACE ${definition}
      $<$<TARGET_EXISTS:jagged::storage>:JAGGED_STORAGE_COMPILED>)
  jagged_defer(${CMAKE_CURRENT_SOURCE_DIR} jagged_add_library ${name} ${language} ${definition} ${ARGN})
endfunction()

# Makes a call at the end of a directory, with the arguments' present values.
function(jagged_defer directory)
  list(JOIN ARGN " " call)
  cmake_language(EVAL CODE "cmake_language(DEFER DIRECTORY [[${directory}]] CALL ${call})")
endfunction()

# Runs at the end of each directory upwards until one has the language, which a project may enable
# after it has found jagged.
function(jagged_add_library name language definition)
  if(NOT CMAKE_${language}_COMPILER_LOADED)
    get_directory_property(parent PARENT_DIRECTORY)
    if(parent)
      jagged_defer(${parent} jagged_add_library ${ARGV})
    endif()
    return()
  endif()
  set(suffix_CXX cpp)
  set(suffix_CUDA cu)
  get_property(include GLOBAL PROPERTY JAGGED_INCLUDE_DIR)
  file(GLOB sources ${include}/jagged/compiled/*.${suffix_${language}})
  add_library(jagged_${name} STATIC EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(jagged_${name} PRIVATE ${ARGN} $<TARGET_NAME_IF_EXISTS:jagged::storage>)
  target_compile_definitions(jagged_${name} PRIVATE ${definition}
      $<$<TARGET_EXISTS:jagged::storage>:JAGGED_STORAGE_COMPILED>)
  set_target_properties(jagged_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
  if(language STREQUAL "CUDA")
    jagged_defer(${CMAKE_SOURCE_DIR} jagged_match_architectures)
  endif()
endfunction()

# Gives the GPU library the architectures of the targets that link it.
function(jagged_match_architectures)
  set(directories ${CMAKE_SOURCE_DIR})
  set(all "")
  while(directories)
    list(POP_FRONT directories directory)
    get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
    get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
    list(APPEND directories ${children})
    foreach(target IN LISTS targets)
      get_target_property(libraries ${target} LINK_LIBRARIES)
      get_target_property(architectures ${target} CUDA_ARCHITECTURES)
      if(architectures AND libraries MATCHES "jagged::gpu_compiled")
        list(APPEND all ${architectures})
      endif()
    endforeach()
  endwhile()
  list(REMOVE_DUPLICATES all)
  # Words such as `native` cannot be in a list.
  if(all MATCHES "^[0-9][^;]*(;[0-9][^;]*)*$|^[^;]+$")
    set_property(TARGET jagged_gpu_compiled PROPERTY CUDA_ARCHITECTURES ${all})
  endif()
endfunction()
