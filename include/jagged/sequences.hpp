// All of <jagged/jagged.hpp>, and attention, top-k and the search of a table. For a GPU, also
// include <jagged/gpu.cuh>.
#pragma once

#include <jagged/cpu/detail/products.hpp>
#include <jagged/jagged.hpp>
#include <jagged/lookup/search.hpp>
#include <jagged/ops/attention/attention.hpp>
#include <jagged/ops/bags/top_k.hpp>

#ifdef JAGGED_COMPILED
JAGGED_PRODUCTS(JAGGED_DECLARE, cpu_backend)
#endif
