// Prefix sums on the CPU.
#pragma once

#include <jagged/cpu/detail/primitives.hpp>

#ifdef JAGGED_X86
#include <emmintrin.h>
#endif

namespace jagged::detail::cpu_backend {

/// Scans for as long as no term is negative and no sum too large. Returns how many it did.
template <class In, class Out>
Index scan_plain_terms(const In* in, Out* out, Index count, std::uint64_t& total) {
  constexpr auto limit = static_cast<std::uint64_t>(std::numeric_limits<Out>::max());
  std::uint64_t sum = total;
  if (sum > limit) return 0;
  Index i = 0;
#ifdef JAGGED_X86
  // Eight at a time in SSE2, which every x86-64 has and which already outruns the caches. The first
  // sum to pass the limit is below 2^32, so its top bit shows it.
  if constexpr (std::same_as<In, std::int32_t> && std::same_as<Out, std::int32_t>) {
    const auto scan_four = [](__m128i terms) {
      terms = _mm_add_epi32(terms, _mm_slli_si128(terms, 4));
      return _mm_add_epi32(terms, _mm_slli_si128(terms, 8));
    };
    __m128i carry = _mm_set1_epi32(static_cast<std::int32_t>(sum));
    for (; i + 8 <= count; i += 8) {
      const __m128i a = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i));
      const __m128i b = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i + 4));
      const __m128i low = scan_four(a);
      const __m128i high = _mm_add_epi32(scan_four(b), _mm_shuffle_epi32(low, 0xff));
      const __m128i first = _mm_add_epi32(low, carry), second = _mm_add_epi32(high, carry);
      const __m128i any = _mm_or_si128(_mm_or_si128(a, b), _mm_or_si128(first, second));
      if (_mm_movemask_ps(_mm_castsi128_ps(any)) != 0) break;
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), first);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i + 4), second);
      carry = _mm_add_epi32(carry, _mm_shuffle_epi32(high, 0xff));
    }
    sum = static_cast<std::uint64_t>(_mm_cvtsi128_si32(carry));
  }
#endif
  for (; i < count; ++i) {
    const auto term = static_cast<std::uint64_t>(in[i]);
    if ((term | (sum + term)) > limit) break;
    out[i] = static_cast<Out>(sum += term);
  }
  total = sum;
  return i;
}

JAGGED_DEFERRED void scan_range(const ScanArgs& args, Index first, Index last, std::uint64_t sum,
                                Faults faults) {
  while (first < last) {
    sum += args.term(first);
    args.put(first++, sum, faults);  // whatever the plain loop stopped at
    if (first == last) return;
    first += args.in.visit([&](const auto* in) {
      return args.out.visit([&](auto* out) {
        return scan_plain_terms(in + (first - args.lead), out + first, last - first, sum);
      });
    });
  }
}

template <class>
void run_scan(const cpu::Executor& exec, const ScanArgs& args) {
  const Index tasks =
      exec.threads().count < tuning::scan_min_threads ? 1 : task_count(exec, args.count, 8);
  const auto start = [&](Index task) { return part_start(args.count, tasks, task); };
  auto before = detail::scratch<std::uint64_t>(exec, tasks - 1);
  run_tasks(exec, tasks - 1, [&](Index task) {
    std::uint64_t sum = 0;
    for (Index i = start(task), last = start(task + 1); i < last; ++i) sum += args.term(i);
    before[task] = sum;
  });
  for (Index task = 1; task < before.size(); ++task) before[task] += before[task - 1];

  Status status;
  run_tasks(exec, tasks, [&](Index task) {
    scan_range(args, start(task), start(task + 1), task ? before[task - 1] : 0, Faults(&status));
  });
  status.poll();
}

}  // namespace jagged::detail::cpu_backend
