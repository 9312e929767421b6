// All of <jagged/jagged.hpp>, and the GPU back end of this file's compiler, as `jagged::gpu`: CUDA,
// SYCL or HIP.
#pragma once

#include <jagged/jagged.hpp>

#ifndef JAGGED_GPU_COMPILER
#error "<jagged/gpu.cuh> needs a CUDA compiler: move the GPU calls to a .cu file"
#else
#include <jagged/gpu/attention.cuh>
#include <jagged/gpu/gather.cuh>
#include <jagged/gpu/merge_sort.cuh>
#include <jagged/gpu/padding.cuh>
#include <jagged/gpu/pooled_lookup.cuh>
#include <jagged/gpu/primitives.cuh>
#include <jagged/gpu/search.cuh>
#include <jagged/gpu/segmented_copy.cuh>
#include <jagged/gpu/sequence_lookup.cuh>
#include <jagged/gpu/update.cuh>
#include <jagged/tensor/refs.hpp>

#ifdef JAGGED_GPU_COMPILED
JAGGED_CALLS(JAGGED_DECLARE, gpu::Executor)
JAGGED_GPU_PRIMITIVES(JAGGED_DECLARE)
JAGGED_GPU_POOLING(JAGGED_DECLARE)
JAGGED_UPDATES(JAGGED_DECLARE, JAGGED_GPU_BACKEND)
JAGGED_PRODUCTS(JAGGED_DECLARE, JAGGED_GPU_BACKEND)
#else  // all that needs CUB or rocPRIM, which is slow to parse
#include <jagged/gpu/choose_best.cuh>
#include <jagged/gpu/reduce.cuh>
#include <jagged/gpu/reduce_scalars.cuh>
#endif
#endif
