// All of <jagged/jagged.hpp>, and the SYCL back end: `jagged::sycl`.
#pragma once

#ifndef SYCL_LANGUAGE_VERSION
#error "<jagged/sycl.hpp> needs a SYCL compiler: use icpx -fsycl, or link jagged::sycl"
#else
#include <jagged/gpu.cuh>
#endif
