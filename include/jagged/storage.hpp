// All of <jagged/jagged.hpp>, and what needs JSON: safetensors, state_dicts and checkpoints.
#pragma once

#if !__has_include(<nlohmann/json.hpp>)
#error "<jagged/storage.hpp> needs nlohmann/json: install it, and link jagged::storage"
#endif

#include <jagged/io/save_checkpoint.hpp>
#include <jagged/jagged.hpp>
