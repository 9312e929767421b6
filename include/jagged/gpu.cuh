// All of <jagged/jagged.hpp>, and the CUDA back end.
#pragma once

#ifndef __CUDACC__
#error "<jagged/gpu.cuh> needs a CUDA compiler: move the GPU calls to a .cu file"
#else
#include <jagged/gpu/executor.cuh>
#include <jagged/gpu/pooled_lookup.cuh>
#include <jagged/gpu/primitives.cuh>
#include <jagged/gpu/reduce.cuh>
#include <jagged/gpu/scan.cuh>
#include <jagged/gpu/segmented_copy.cuh>
#include <jagged/gpu/sequence_lookup.cuh>
#include <jagged/gpu/update.cuh>
#endif

#include <jagged/jagged.hpp>
