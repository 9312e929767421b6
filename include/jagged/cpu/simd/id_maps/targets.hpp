// Compiles the search of an id map for the instruction sets that speed it up.
#pragma once

#include <jagged/backend/id_slots.hpp>
#include <jagged/cpu/detail/pooled_lookup.hpp>

namespace jagged::detail::cpu_backend {

namespace portable {
inline FindRows row_finder(Target /*target*/) { return nullptr; }
}  // namespace portable

#ifdef JAGGED_X86
#define JAGGED_TARGET JAGGED_AVX2
namespace avx2 {
#include <jagged/cpu/simd/id_maps/avx2.inl>

#include <jagged/cpu/simd/id_maps/find_rows.inl>
}  // namespace avx2
#undef JAGGED_TARGET

#define JAGGED_TARGET JAGGED_AVX512
namespace avx512 {
#include <jagged/cpu/simd/id_maps/avx512.inl>

#include <jagged/cpu/simd/id_maps/find_rows.inl>
}  // namespace avx512
#undef JAGGED_TARGET
#endif

template <class>
FindRows row_finder(const cpu::Executor& exec) {
  return with_target(exec.simd(), [](auto target) { return row_finder(target); });
}

}  // namespace jagged::detail::cpu_backend
