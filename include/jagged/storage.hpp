// All of <jagged/files.hpp> and <jagged/sharding.hpp>, and what needs JSON: safetensors,
// state_dicts, checkpoints and plans.
#pragma once

#if !__has_include(<nlohmann/json.hpp>)
#error "<jagged/storage.hpp> needs nlohmann/json: install it, and link jagged::storage"
#endif

#include <jagged/dist/plan_file.hpp>
#include <jagged/dist/sharded_checkpoint.hpp>
#include <jagged/files.hpp>
#include <jagged/io/save_checkpoint.hpp>
#include <jagged/sharding.hpp>
