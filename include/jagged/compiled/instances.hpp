// What the compiled targets hold. Each list is used twice: an umbrella header declares its
// templates `extern`, so that a program does not compile them, and a file in this folder defines
// them. Whatever is not listed is compiled where it is used, as without these targets. They are the
// same templates either way, so files of both kinds can share a program.
#pragma once

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
#define JAGGED_DECLARE(...) extern template decltype(__VA_ARGS__) __VA_ARGS__;
#define JAGGED_DEFINE(...) template decltype(__VA_ARGS__) __VA_ARGS__;

#define JAGGED_HOST_CLASSES(extern_or_nothing) namespace jagged {                                  \
    extern_or_nothing template class detail::Allocation<Host>;                                     \
    extern_or_nothing template class KeyedView<float>;                                             \
    extern_or_nothing template class KeyedJaggedTensor<std::int64_t>; }

#define JAGGED_HOST_CALLS(X) namespace jagged::detail {                                            \
    X(append<>) X(join<>) X(copy_names<>) X(summarize_names<>) X(prefix_sums<>) X(find_table<>)    \
    X(refuse_keys<>) X(printable<>) X(add_label<>) }

#define JAGGED_CRITEO(X) namespace jagged::detail { X(open_criteo_text<>) X(next_criteo_batch<>) }
#define JAGGED_PLANNER(X) namespace jagged { X(plan_sharding<>) X(estimate_loads<>) X(shards_of<>) }

#define JAGGED_FILES(X) namespace jagged::detail {                                                 \
    X(read_safetensors<>) X(safetensors_start<>) X(read_manifest<>) X(manifest_text<>)             \
    X(open_planes<>) X(read_plan<>) X(write_plan<>) X(remove_unused_shards<>)                \
    X(for_saved_pieces<>) X(for_all_pieces<>) X(stored_tables<>) X(whole_table<>)                \
    X(converted_rows<>) }

#define JAGGED_CALLS(X, Exec) namespace jagged::detail {                                           \
    X(upload_table<Exec>) X(make_table_set<Exec>) X(bind_plan<Exec>) X(make_collection<Exec>)      \
    X(make_block<Exec, float>) X(make_block<Exec, Half>) X(make_block<Exec, BFloat16>)             \
    X(pool_samples<Exec, float>) X(pool_flat<Exec>) X(list_ids<Exec>)                              \
    X(pool_special_features<Exec>)                                                                 \
    X(pool_into_new<Formats<float>, float, Exec, Exec::space_type, std::int64_t, std::int64_t>)    \
    X(make_training_state<Exec>) X(write_seed<Exec>) X(write_learning_rate<Exec>)                  \
    X(show_sums<Exec>)                                                                             \
    X(group_by_row<Exec>) X(step_from_lookup<Exec>) X(step_from_sums<Exec>) X(add_lookup<Exec>)    \
    X(add_sums<Exec>) X(zero_sums<Exec>) X(clear_sums<Exec>) X(differentiate_id_weights<Exec>)   \
    X(map_batch<Exec>) X(prepare_admission<Exec>) X(commit_admission<Exec>) X(expire_ids<Exec>)    \
    X(fetch_for_lookup<Exec>) X(flush_cache<Exec>) X(prefetch_rows<Exec>)                          \
    X(read_map_stats<Exec>) X(grow_whole_table<Exec, Exec::space_type>) }

#define JAGGED_SHARDING(X, Exec) namespace jagged::detail {                                        \
    X(make_sharded_tables<Exec>) X(sharded_forward<Exec>) X(make_sharded_training<Exec>)           \
    X(sharded_step<Exec>) X(start_batch<Exec, std::int64_t, std::int64_t>)                         \
    X(add_to_shards<Exec>) X(sharded_step_from_sums<Exec>) X(admit_to_shards<Exec>)                \
    X(grow_shards<Exec, Exec::space_type>) }

#define JAGGED_STORAGE(X, Exec) namespace jagged::detail {                                         \
    X(write_safetensors<Exec>) X(save_whole_tables<Exec>) X(load_whole_tables<Exec>)                     \
    X(save_shards<Exec>) X(load_shards<Exec>) X(save_whole_delta<Exec>) X(save_sharded_delta<Exec>) }

#define JAGGED_UPDATES(X, backend) namespace jagged::detail::backend {                             \
    X(run_update<StoreGradient>) X(run_update<Sgd>) X(run_update<Adagrad>) X(run_update<Adam>)     \
    X(run_update<RowwiseAdagrad>) X(run_update<PartialRowwiseAdam>) X(run_update<Lamb>)            \
    X(run_update<Lars>) X(run_dots<>) }

#define JAGGED_PRODUCTS(X, backend) namespace jagged::detail::backend {                            \
    X(run_attention<>) X(run_attention_backward<>) X(run_rank_groups<>) X(run_rank_rows<>) }

#define JAGGED_SCAN_AND_SORTS(X)                                                                   \
    X(run_scan<>) X(run_sort_pairs<std::uint32_t>) X(run_sort_pairs<std::uint64_t>)                \
    X(run_sort_pairs<std::uint32_t, std::uint32_t>)

#define JAGGED_CPU_PRIMITIVES(X) namespace jagged::detail::cpu_backend {                           \
    X(make_state<>) X(default_state<>) X(run_tasks<>) X(run_ranges<>) X(copy_bytes<>)              \
    JAGGED_SCAN_AND_SORTS(X) }

#define JAGGED_CPU_CHUNKS(X) namespace jagged::detail::cpu_backend { X(update_rows<>) }

#define JAGGED_CPU_ROWS(X, Id)                                                                     \
    X(list_rows<Id>) X(pool_columns<float, Id, float>) X(pool_columns<Half, Id, float>)            \
    X(pool_columns<BFloat16, Id, float>) X(pool_columns<Int8, Id, float>)                          \
    X(pool_columns<Int4, Id, float>) X(pool_columns<Int2, Id, float>)
#define JAGGED_CPU_POOLING(X) namespace jagged::detail::cpu_backend {                              \
    X(pool_features<>) X(look_up_list<>) X(row_finder<>) JAGGED_CPU_ROWS(X, std::int64_t)          \
    JAGGED_CPU_ROWS(X, std::int32_t) X(pool_listed_features<float, float>)                         \
    X(pool_listed_features<Half, float>) X(pool_listed_features<BFloat16, float>)                  \
    X(pool_listed_features<Int8, float>) X(pool_listed_features<Int4, float>)                      \
    X(pool_listed_features<Int2, float>) }

#define JAGGED_GPU_SUMS(X, T) X(run_reduce_tiles<T>) X(run_reduce_scalars<T>)
#define JAGGED_GPU_PRIMITIVES(X) namespace jagged::detail::JAGGED_GPU_BACKEND {                    \
    JAGGED_SCAN_AND_SORTS(X) X(run_choose_best<>)                                                  \
    JAGGED_GPU_SUMS(X, float) JAGGED_GPU_SUMS(X, Half) JAGGED_GPU_SUMS(X, BFloat16)                \
    JAGGED_GPU_SUMS(X, double) JAGGED_GPU_SUMS(X, std::int32_t) JAGGED_GPU_SUMS(X, std::int64_t) }

#define JAGGED_GPU_ROWS(X, Rows, Id)                                                               \
    X(run_pooled_lookup<LookupTypes<Rows, Id, float>>)                                             \
    X(run_sequence_lookup<LookupTypes<Rows, Id, float>>)
#define JAGGED_GPU_POOLING(X) namespace jagged::detail::JAGGED_GPU_BACKEND {                       \
    JAGGED_GPU_ROWS(X, Formats<float>, std::int64_t)                                               \
    JAGGED_GPU_ROWS(X, Formats<float>, std::int32_t)                                               \
    JAGGED_GPU_ROWS(X, Formats<Half>, std::int64_t)                                                \
    JAGGED_GPU_ROWS(X, FloatFormats, std::int64_t) }
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on
