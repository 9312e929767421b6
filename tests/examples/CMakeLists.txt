set(script python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_criteo_lookup.py $<TARGET_FILE:criteo_lookup>)
jagged_add_test(cpu/criteo_lookup ${script})
if(TARGET criteo_lookup_gpu)
  jagged_add_test(gpu/criteo_lookup ${script} ${on_gpu} $<TARGET_FILE:criteo_lookup_gpu>)
endif()

jagged_add_test(cpu/movielens python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_movielens.py
                $<TARGET_FILE:movielens>)
jagged_add_test(cpu/exchange ${expect_output} 0
    "item: ..110., .410, 411., .210, 211., .212., .510., .512, 513..  strides .0, 0, 1, 1, 2, 2."
    $<TARGET_FILE:exchange>)
jagged_add_test(cpu/custom_rule ${expect_output} 0
    "step   0: loss 1[0-9][.].*step 100: loss 0[.]0"
    $<TARGET_FILE:custom_rule>)
if(TARGET online)
  jagged_add_test(cpu/online_example python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_online.py $<TARGET_FILE:online>)
endif()
if(TARGET next_item)
  jagged_add_test(cpu/next_item python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_next_item.py $<TARGET_FILE:next_item>)
endif()
foreach(name graph_step own_kernel)
  if(TARGET ${name})
    jagged_add_test(gpu/${name} python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_gpu_examples.py ${name} ${on_gpu}
                    $<TARGET_FILE:${name}>)
  endif()
endforeach()

jagged_add_test(cpu/plan_mlperf ${expect_output} 0
    "ranks: 2,.* managed .*ranks: 8,.* 0.0 GB managed.*ranks: 64,.* 0.0 GB managed"
    $<TARGET_FILE:plan_mlperf>)

if(TARGET dlrm_train)
  set(script python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_dlrm.py)
  jagged_add_test(cpu/dlrm ${script} cpu $<TARGET_FILE:dlrm_train>)
  jagged_add_test(cpu/dlrm_real_data ${script} real_data $<TARGET_FILE:dlrm_train>)
  set_tests_properties(cpu/dlrm cpu/dlrm_real_data PROPERTIES PROCESSORS 2
                       ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)  # Open MPI keeps memory to the end
endif()
if(TARGET dlrm_train_gpu)
  jagged_add_test(gpu/dlrm ${script} gpu ${on_gpu} $<TARGET_FILE:dlrm_train_gpu>)
  set_tests_properties(gpu/dlrm PROPERTIES PROCESSORS 2)
endif()
