// How a step learns, before it changes a row, that every result will be finite.
//
// The exact way is a *trial*: the whole update, with its results checked and not stored. Most steps
// need none, as the gradient's largest value already shows that nothing can overflow.
#pragma once

#include <jagged/backend/gate.hpp>
#include <jagged/core/half.hpp>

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

  /// Magnitudes order as their bits do, with the NaNs on top.
  JAGGED_HOST_DEVICE float as_float() const {
    return bit_cast<float>(static_cast<std::uint32_t>(value));
  }
};

struct Trial {
  Gate gate{.closed = 1};      // opened if the step is suspect
  Maximum gradient = {};       // no element is larger, before the loss scale is taken out
  Maximum factor{0x3f800000};  // nor is any term's factor
  float repeats = 1;           // the most samples that share a bag
  Maximum spoiled = {};        // the complement of the lowest serial that would not be finite, or 0

  JAGGED_HOST_DEVICE void spoil(Index serial) { spoiled.raise_to(~to_size(serial)); }
};

}  // namespace jagged::detail
