// All of <jagged/jagged.hpp>, and the HIP back end: `jagged::experimental::hip`. It has been
// compiled, but has never run.
#pragma once

#ifndef __HIP__
#error "<jagged/hip.hpp> needs a HIP compiler: use hipcc, or clang and jagged::hip"
#else
#include <jagged/gpu.cuh>
#endif
