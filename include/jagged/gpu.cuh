// All of <jagged/jagged.hpp>, and the CUDA back end.
#pragma once

#include <jagged/jagged.hpp>

#ifndef __CUDACC__
#error "<jagged/gpu.cuh> needs a CUDA compiler: move the GPU calls to a .cu file"
#else
#include <jagged/gpu/attention.cuh>
#include <jagged/gpu/cuda/detail/primitives.cuh>
#include <jagged/gpu/cuda/executor.cuh>
#include <jagged/gpu/gather.cuh>
#include <jagged/gpu/padding.cuh>
#include <jagged/gpu/pooled_lookup.cuh>
#include <jagged/gpu/search.cuh>
#include <jagged/gpu/segmented_copy.cuh>
#include <jagged/gpu/sequence_lookup.cuh>
#include <jagged/gpu/update.cuh>

#ifdef JAGGED_GPU_COMPILED
JAGGED_CALLS(JAGGED_DECLARE, gpu::Executor)
JAGGED_GPU_PRIMITIVES(JAGGED_DECLARE)
JAGGED_GPU_POOLING(JAGGED_DECLARE)
JAGGED_UPDATES(JAGGED_DECLARE, gpu_backend)
JAGGED_PRODUCTS(JAGGED_DECLARE, gpu_backend)
#else  // all that needs CUB, which is slow to parse
#include <jagged/gpu/cuda/detail/scan.cuh>
#include <jagged/gpu/reduce.cuh>
#include <jagged/gpu/reduce_scalars.cuh>
#endif
#endif
