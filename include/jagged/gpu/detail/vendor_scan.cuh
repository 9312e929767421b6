// A vendor's `run_scan`, `run_sort_pairs` and `BlockScan`.
#pragma once

#include <jagged/core/config.hpp>

#if defined(JAGGED_SYCL_COMPILER)
#include <jagged/gpu/sycl/sort.cuh>
#elif defined(JAGGED_HIP_COMPILER)
#include <jagged/gpu/hip/scan.cuh>
#else
#include <jagged/gpu/cuda/scan.cuh>
#endif
