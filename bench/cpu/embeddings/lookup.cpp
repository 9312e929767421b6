// The lookup/ cases: our side, FBGEMM's kernels, and the limit.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "fbgemm_jit.hpp"

namespace {

using bench::Index;
using bench::Workload;

void touch(volatile std::uint8_t& byte) { byte = std::uint8_t{byte}; }

/// The byte of a row's `turn`th line, from the outside in: the order that the hardware's
/// prefetchers follow least. Past the row's end they would waste bandwidth.
constexpr Index byte_of_line(Index turn, Index lines, Index row_bytes) {
  if (turn == 1 || lines == 1) return row_bytes - 1;
  return 64 * (turn % 2 == 0 ? turn / 2 : lines - 1 - turn / 2);
}

/// Reads one byte from each cache line of each row, or if `dirty` writes it back, and does no more.
/// It prefetches to L2 so far `ahead`, and to L1 if `near` is not 0.
template <class Id, Index... Line>
std::uint64_t touch_rows(std::uint8_t* table, bool dirty, Index row_bytes, const Id* ids,
                         Index count, Index ahead, Index near,
                         std::integer_sequence<Index, Line...> /*lines*/) {
  constexpr Index lines = sizeof...(Line);
  if constexpr (lines < 17) {
    // Rows start at multiples of this within a line.
    const Index alignment = std::min<Index>(row_bytes & -row_bytes, 64);
    if (lines * 64 < row_bytes + 64 - alignment) {
      return touch_rows(table, dirty, row_bytes, ids, count, ahead, near,
                        std::make_integer_sequence<Index, lines + 1>());
    }
  }
  std::uint64_t sum = 0;
  for (Index i = -ahead; i < count; ++i) {
    if (i + 512 < count) __builtin_prefetch(ids + (i + 512), 0, 2);
    if (ahead > 0 && i + ahead < count) {
      const std::uint8_t* const later = table + ids[i + ahead] * row_bytes;
      (__builtin_prefetch(later + (Line + 1 < lines ? Line * 64 : row_bytes - 1), 0, 2), ...);
    }
    if (i < 0) continue;
    if (near > 0 && i + near < count) {
      const std::uint8_t* const next = table + ids[i + near] * row_bytes;
      (__builtin_prefetch(next + byte_of_line(Line, lines, row_bytes)), ...);
    }
    volatile std::uint8_t* const row = table + ids[i] * row_bytes;
    ((sum += row[byte_of_line(Line, lines, row_bytes)]), ...);
    if (dirty) (touch(row[byte_of_line(Line, lines, row_bytes)]), ...);
  }
  return sum;
}

template <class Id>
bench::Job* lookup_job(const Workload* w, float* out) {
  return bench::make_job([w, out, plan = w->plan()](Index input) {
    jagged::pooled_lookup(bench::executor(), plan, w->batch<Id>(plan, input),
                          jagged::MatrixView(out, w->batch_size, plan.columns().size()));
  });
}

template <class Id>
bench::Job* gather_job(const Workload* w, Index ahead, Index near, Index dirty,
                       std::uint64_t* sink) {
  return bench::make_job([=](Index input) {
    const auto* const ids = static_cast<const Id*>(w->ids[input]);
    const auto* const offsets = static_cast<const Id*>(w->offsets[input]);
    const Index total = offsets[w->num_tables * w->batch_size];
    const Index tasks = std::clamp<Index>(total / 4096, 1, 64);
    const int threads = tasks > 1 ? bench::executor().threads().count : 1;
    std::uint64_t sum = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : sum) num_threads(threads) if (threads > 1)
    for (Index task = 0; task < tasks; ++task) {
      for (Index t = 0; t < w->num_tables; ++t) {
        const Index first = std::max<Index>(offsets[t * w->batch_size], total * task / tasks);
        const Index last =
            std::min<Index>(offsets[(t + 1) * w->batch_size], total * (task + 1) / tasks);
        if (first >= last) continue;
        sum += touch_rows(static_cast<std::uint8_t*>(w->tables[t]), dirty != 0, w->row_bytes(t),
                          ids + first, last - first, ahead, near,
                          std::make_integer_sequence<Index, 1>());
      }
    }
    *sink = sum;
  });
}

}  // namespace

JAGGED_EXPORT bench::Job* make_lookup(const Workload* w, float* out) {
  return (w->index_bytes == 4 ? lookup_job<std::int32_t> : lookup_job<std::int64_t>)(w, out);
}

JAGGED_EXPORT bench::Job* make_fbgemm_lookup(void* generator, const Workload* w, float* out) {
  return bench::make_job([w, out, lookup = bench::FbgemmLookup(generator, w)](Index input) {
    const Index ids =
        static_cast<const std::int32_t*>(w->offsets[input])[w->num_tables * w->batch_size];
    bench::in_equal_parts(w->batch_size, ids * w->row_bytes(0) / w->batch_size,
                          [&](Index first, Index last) { lookup(input, first, last, out); });
  });
}

/// Only writes an output: by memset, by a loop that prefetches, or past the cache.
JAGGED_EXPORT bench::Job* make_write(char* out, Index bytes, Index way) {
  return bench::make_job([=](Index /*input*/) {
    bench::in_equal_parts(bytes / 64, 64, [&](Index first, Index last) {
      if (way == 0) {
        std::memset(out + first * 64, 0, static_cast<std::size_t>(last - first) * 64);
        return;
      }
      for (Index line = first; line < last; ++line) {
#ifdef __SSE2__
        for (Index i = 0; way == 2 && i < 4; ++i)
          _mm_stream_si128(reinterpret_cast<__m128i*>(out) + 4 * line + i, _mm_setzero_si128());
        if (way == 2) continue;
#endif
        __builtin_prefetch(out + std::min(line + 64, last) * 64, 0, 2);
        std::memset(out + line * 64, 0, 64);
      }
    });
  });
}

JAGGED_EXPORT bench::Job* make_gather(const Workload* w, Index ahead, Index near, Index dirty,
                                      std::uint64_t* sink) {
  return (w->index_bytes == 4 ? gather_job<std::int32_t> : gather_job<std::int64_t>)(w, ahead, near,
                                                                                     dirty, sink);
}
