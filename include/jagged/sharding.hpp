// All of <jagged/sequences.hpp>, and exchanges, plans and sharded collections over any
// Communicator.
#pragma once

#include <jagged/dist/collections/sharded_admit.hpp>
#include <jagged/dist/collections/sharded_grow.hpp>
#include <jagged/dist/collections/sharded_id_weights_backward.hpp>
#include <jagged/dist/collections/sharded_optimizer.hpp>
#include <jagged/dist/collections/sharded_prefetch.hpp>
#include <jagged/dist/collections/sharded_search.hpp>
#include <jagged/dist/plan/planner.hpp>
#include <jagged/sequences.hpp>

#ifdef JAGGED_COMPILED
JAGGED_PLANNER(JAGGED_DECLARE)
JAGGED_SHARDING(JAGGED_DECLARE, cpu::Executor)
#endif
#if defined(JAGGED_GPU_COMPILED) && defined(JAGGED_GPU_COMPILER)
#include <jagged/gpu.cuh>
JAGGED_SHARDING(JAGGED_DECLARE, gpu::Executor)
#endif
