// The host's side of a vendor: `gpu::Executor`, its memory, `launch`, copies and streams.
#pragma once

#include <jagged/core/config.hpp>

#ifdef JAGGED_SYCL_COMPILER
#include <jagged/gpu/sycl/streams.cuh>
#else
#include <jagged/gpu/cuda_hip/streams.cuh>
#endif
