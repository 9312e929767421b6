// The words in which kernels are written, for SYCL. cuda/intrinsics.cuh explains them.
//
// A block is a work-group, and a warp a sub-group. A kernel is a plain function, which `launch`
// calls.
#pragma once

#include <jagged/gpu/detail/plain_intrinsics.cuh>

#include <sycl/ext/oneapi/work_group_static.hpp>
#include <sycl/sycl.hpp>

// Only this macro tells icpx's default model from the precise one.
#if defined(__INTEL_LLVM_COMPILER) && defined(__NO_MATH_ERRNO__)
#error "icpx would reorder jagged's sums: give it -fp-model=precise, and not -fno-math-errno"
#endif

#define JAGGED_KERNEL(...) inline
#define JAGGED_IN_PLACE(Type) const Type&
#define JAGGED_DEVICE_INLINE inline __attribute__((always_inline))

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared
#define JAGGED_SHARED(Type, name)                                             \
  ::sycl::ext::oneapi::experimental::work_group_static<Type> name##_of_group; \
  std::type_identity_t<Type>& name = name##_of_group
// NOLINTEND(bugprone-macro-parentheses)

namespace jagged::detail::sycl_backend {

inline auto own_block() { return ::sycl::ext::oneapi::this_work_item::get_work_group<1>(); }
inline auto own_warp() { return ::sycl::ext::oneapi::this_work_item::get_sub_group(); }

inline unsigned thread_index() { return static_cast<unsigned>(own_block().get_local_id(0)); }
inline unsigned block_index() { return static_cast<unsigned>(own_block().get_group_id(0)); }
inline unsigned grid_blocks() { return static_cast<unsigned>(own_block().get_group_range(0)); }

inline void sync_block() { ::sycl::group_barrier(own_block()); }

// SYCL's votes order no memory.

inline bool sync_block_and(bool own) {
  sync_block();
  return ::sycl::all_of_group(own_block(), own);
}

inline bool sync_block_or(bool own) {
  sync_block();
  return ::sycl::any_of_group(own_block(), own);
}

inline int sync_block_count(bool own) {
  sync_block();
  return ::sycl::reduce_over_group(own_block(), own ? 1 : 0, ::sycl::plus<>());
}

// Intel's sub-groups are the lanes of one vector, so the members of a call are simply those that
// make it. A barrier, though, is for all.

inline void sync_warp() { ::sycl::group_barrier(own_warp()); }

inline void sync_warp(LaneMask /*members*/) {
  ::sycl::atomic_fence(::sycl::memory_order::acq_rel, ::sycl::memory_scope::sub_group);
}

inline LaneMask ballot(bool own, LaneMask /*members*/ = whole_warp) {
  LaneMask lanes = 0;
  ::sycl::ext::oneapi::group_ballot(own_warp(), own).extract_bits(lanes);
  return lanes;
}

inline bool any_lane(bool own) { return ::sycl::any_of_group(own_warp(), own); }

template <class T>
T from_lane(T x, int lane) {
  return ::sycl::select_from_group(own_warp(), x, to_size(lane & (tuning::warp_threads - 1)));
}

template <class T>
T from_partner(T x, int bits, LaneMask /*members*/ = whole_warp) {
  return ::sycl::permute_group_by_xor(own_warp(), x, static_cast<unsigned>(bits));
}

inline unsigned word_from_lane_below(unsigned x, int distance) {
  return from_lane(x, static_cast<int>(thread_index()) - distance);
}

inline void fence_device() {
  ::sycl::atomic_fence(::sycl::memory_order::seq_cst, ::sycl::memory_scope::device);
}

template <class T>
using Atomic = ::sycl::atomic_ref<T, ::sycl::memory_order::relaxed, ::sycl::memory_scope::device>;

template <class T>
void atomic_add(T* word, std::type_identity_t<T> value) {
  Atomic<T>(*word).fetch_add(value);
}

template <class T>
void atomic_min(T* word, std::type_identity_t<T> value) {
  Atomic<T>(*word).fetch_min(value);
}

template <class T>
void atomic_max(T* word, std::type_identity_t<T> value) {
  Atomic<T>(*word).fetch_max(value);
}

inline void atomic_or(int* word, int bits) { Atomic<int>(*word).fetch_or(bits); }

inline unsigned atomic_exchange(unsigned* word, unsigned value) {
  return Atomic<unsigned>(*word).exchange(value);
}

inline unsigned count_around(unsigned* count, unsigned last) {
  const unsigned before = Atomic<unsigned>(*count).fetch_add(1);
  if (before == last) Atomic<unsigned>(*count).store(0);
  return before;
}

// C's own would be calls into a library.

inline float fmaf(float a, float b, float c) { return ::sycl::fma(a, b, c); }
inline float fmaxf(float a, float b) { return ::sycl::fmax(a, b); }
inline float fabsf(float x) { return ::sycl::fabs(x); }
inline float copysignf(float size, float sign) { return ::sycl::copysign(size, sign); }
inline float exp2f(float x) { return ::sycl::exp2(x); }

}  // namespace jagged::detail::sycl_backend
