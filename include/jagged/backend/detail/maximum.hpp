#pragma once

#include <jagged/core/config.hpp>

namespace jagged::detail {

/// A maximum that any number of threads may raise at once.
struct Maximum {
  unsigned long long value = 0;

  JAGGED_HOST_DEVICE void raise_to(unsigned long long other) {
#ifdef __CUDA_ARCH__
    if (other > value) atomicMax(&value, other);
#else
    auto seen = __atomic_load_n(&value, __ATOMIC_RELAXED);
    while (other > seen && !__atomic_compare_exchange_n(&value, &seen, other, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
#endif
  }
};

}  // namespace jagged::detail
