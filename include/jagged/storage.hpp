// All of <jagged/files.hpp> and <jagged/sharding.hpp>, and what needs JSON: safetensors,
// state_dicts, checkpoints, deltas and plans.
#pragma once

#if !__has_include(<nlohmann/json.hpp>)
#error "<jagged/storage.hpp> needs nlohmann/json: install it, and link jagged::storage"
#endif

#include <jagged/dist/collections/sharded_checkpoint.hpp>
#include <jagged/dist/collections/sharded_delta.hpp>
#include <jagged/dist/plan/plan_file.hpp>
#include <jagged/files.hpp>
#include <jagged/io/checkpoint/save_checkpoint.hpp>
#include <jagged/io/deltas/live_tables.hpp>
#include <jagged/sharding.hpp>

#if defined(JAGGED_STORAGE_COMPILED) && defined(JAGGED_HAS_POSIX)
JAGGED_FILES(JAGGED_DECLARE)
JAGGED_STORAGE(JAGGED_DECLARE, cpu::Executor)
#if defined(JAGGED_GPU_COMPILED) && defined(JAGGED_GPU_COMPILER)
JAGGED_STORAGE(JAGGED_DECLARE, gpu::Executor)
#endif
#else  // all that needs JSON, which is slow to parse
#include <jagged/dist/plan/detail/plan_json.hpp>
#include <jagged/io/arrays/detail/safetensors_header.hpp>
#endif
