// Our side of the lookup/ cases, and their limit.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "inputs/workload.hpp"

namespace {

using bench::Index;
using bench::Workload;

void touch(volatile std::uint8_t& byte) { byte = std::uint8_t{byte}; }

/// Reads one byte from each cache line of each row, or if `dirty` writes it back, and does no more.
/// Unrolled, because one load that strides along a row sets the hardware prefetching past its end.
template <class Id, Index... Line>
std::uint64_t touch_rows(std::uint8_t* table, bool dirty, Index row_bytes, const Id* ids,
                         Index count, Index ahead,
                         std::integer_sequence<Index, Line...> /*lines*/) {
  constexpr Index lines = sizeof...(Line);
  if constexpr (lines < 17) {
    if (lines * 64 < row_bytes + (64 % row_bytes == 0 || row_bytes % 64 == 0 ? 0 : 63)) {
      return touch_rows(table, dirty, row_bytes, ids, count, ahead,
                        std::make_integer_sequence<Index, lines + 1>());
    }
  }
  std::uint64_t sum = 0;
  for (Index i = -ahead; i < count; ++i) {
    if (i + 256 < count) __builtin_prefetch(ids + (i + 256));
    if (ahead > 0 && i + ahead < count) {
      const std::uint8_t* const later = table + ids[i + ahead] * row_bytes;
      (__builtin_prefetch(later + (Line + 1 < lines ? Line * 64 : row_bytes - 1), 0, 2), ...);
    }
    if (i < 0) continue;
    volatile std::uint8_t* const row = table + ids[i] * row_bytes;
    sum += (std::uint64_t{row[Line + 1 < lines ? Line * 64 : row_bytes - 1]} + ...);
    if (dirty) (touch(row[Line + 1 < lines ? Line * 64 : row_bytes - 1]), ...);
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
bench::Job* gather_job(const Workload* w, Index ahead, Index dirty, std::uint64_t* sink) {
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
                          ids + first, last - first, ahead, std::make_integer_sequence<Index, 1>());
      }
    }
    *sink = sum;
  });
}

}  // namespace

JAGGED_EXPORT bench::Job* make_lookup(const Workload* w, float* out) {
  return (w->index_bytes == 4 ? lookup_job<std::int32_t> : lookup_job<std::int64_t>)(w, out);
}

/// Only writes an output: by memset, or else by a loop that prefetches.
JAGGED_EXPORT bench::Job* make_write(char* out, Index bytes, Index by_memset) {
  return bench::make_job([=](Index /*input*/) {
    bench::in_equal_parts(bytes / 64, 64, [&](Index first, Index last) {
      if (by_memset != 0) {
        std::memset(out + first * 64, 0, static_cast<std::size_t>(last - first) * 64);
        return;
      }
      for (Index line = first; line < last; ++line) {
        __builtin_prefetch(out + std::min(line + 64, last) * 64, 0, 2);
        std::memset(out + line * 64, 0, 64);
      }
    });
  });
}

JAGGED_EXPORT bench::Job* make_gather(const Workload* w, Index ahead, Index dirty,
                                      std::uint64_t* sink) {
  return (w->index_bytes == 4 ? gather_job<std::int32_t> : gather_job<std::int64_t>)(w, ahead,
                                                                                     dirty, sink);
}
