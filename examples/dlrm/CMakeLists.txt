jagged_need_package("DLRM example" CLI11)
jagged_need_package("DLRM example" Eigen3)

add_library(dlrm_parts OBJECT main.cpp data.cpp dense_model.cpp on_cpu.cpp)
target_link_libraries(dlrm_parts PUBLIC jagged_program jagged::compiled jagged::mpi jagged::storage
                                        $<TARGET_NAME_IF_EXISTS:jagged::zlib>
                                 PRIVATE CLI11::CLI11 Eigen3::Eigen)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)  # only parses flags

add_executable(dlrm_train no_gpu.cpp)
target_link_libraries(dlrm_train PRIVATE dlrm_parts)

if(TARGET jagged::gpu)
  add_executable(dlrm_train_gpu on_gpu.cu)
  target_link_libraries(dlrm_train_gpu PRIVATE dlrm_parts jagged::gpu_compiled)
endif()
