// Relaxed operations on numbers that threads share.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged::detail {

/// Returns what it was before.
template <class T>
JAGGED_HOST_DEVICE T fetch_add(T& counter, std::type_identity_t<T> more) {
#ifdef __CUDA_ARCH__
  using Word = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;
  return static_cast<T>(atomicAdd(reinterpret_cast<Word*>(&counter), static_cast<Word>(more)));
#else
  return __atomic_fetch_add(&counter, more, __ATOMIC_RELAXED);
#endif
}

JAGGED_HOST_DEVICE inline void set_bits(std::uint32_t& word, std::uint32_t bits) {
#ifdef __CUDA_ARCH__
  atomicOr(&word, bits);
#else
  __atomic_fetch_or(&word, bits, __ATOMIC_RELAXED);
#endif
}

/// Returns whether it `was` that, and so has changed.
template <class T>
JAGGED_HOST_DEVICE bool replace(T& word, std::type_identity_t<T> was,
                                std::type_identity_t<T> value) {
#ifdef __CUDA_ARCH__
  using Word = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;
  return atomicCAS(reinterpret_cast<Word*>(&word), static_cast<Word>(was),
                   static_cast<Word>(value)) == static_cast<Word>(was);
#else
  return __atomic_compare_exchange_n(&word, &was, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
#endif
}

template <class T>
JAGGED_HOST_DEVICE T load_shared(const T& word) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile T*>(&word);
#else
  return __atomic_load_n(&word, __ATOMIC_RELAXED);
#endif
}

template <class T>
JAGGED_HOST_DEVICE void store_shared(T& word, std::type_identity_t<T> value) {
#ifdef __CUDA_ARCH__
  word = value;
#else
  __atomic_store_n(&word, value, __ATOMIC_RELAXED);
#endif
}

}  // namespace jagged::detail
