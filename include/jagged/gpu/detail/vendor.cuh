// The words in which kernels are written. Each vendor's intrinsics.cuh defines the same ones, and
// CUDA's says what they mean.
#pragma once

#include <jagged/core/config.hpp>

#if defined(JAGGED_SYCL_COMPILER)
#include <jagged/gpu/sycl/intrinsics.cuh>
#elif defined(JAGGED_HIP_COMPILER)
#include <jagged/gpu/hip/intrinsics.cuh>
#else
#include <jagged/gpu/cuda/intrinsics.cuh>
#endif
