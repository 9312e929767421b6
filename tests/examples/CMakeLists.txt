set(script python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_criteo_lookup.py $<TARGET_FILE:criteo_lookup>)
jagged_add_test(cpu/criteo_lookup ${script})
if(TARGET criteo_lookup_gpu)
  jagged_add_test(gpu/criteo_lookup ${script} ${on_gpu} $<TARGET_FILE:criteo_lookup_gpu>)
endif()

jagged_add_test(cpu/movielens python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_movielens.py
                $<TARGET_FILE:movielens>)
jagged_add_test(cpu/exchange exchange)
set_tests_properties(cpu/exchange PROPERTIES PASS_REGULAR_EXPRESSION
                     "item: ..110., .410, 411., .210, 211., .212., .510., .512, 513..  strides .0, 0, 1, 1, 2, 2.")
jagged_add_test(cpu/custom_rule custom_rule)
set_tests_properties(cpu/custom_rule PROPERTIES PASS_REGULAR_EXPRESSION
                     "step   0: loss 1[0-9][.].*step 100: loss 0[.]0")
if(TARGET graph_step)
  jagged_add_test(gpu/graph_step python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_graph_step.py ${on_gpu}
                  $<TARGET_FILE:graph_step>)
endif()
