// The CPU kernels' constants. Only `reduce_tile_bytes` and `chunk_terms` change a result's bits.
#pragma once

#include <jagged/cpu/simd.hpp>

namespace jagged::detail::cpu_backend::tuning {

/// A task moves at least this many bytes: a few microseconds, about the cost of waking a thread.
inline constexpr Index min_task_bytes = 128 << 10;

/// Enough tasks that a thread which loses its core for a while delays the call by little.
inline constexpr Index tasks_per_thread = 16;

/// More threads than this start on each other's shares of the tasks.
inline constexpr int most_shares = 32;

/// With rows wider than the registers, so many bags are finished before the next tile of columns.
inline constexpr int bags_per_pass = 128;

/// Bags of cached rows are so quick that it takes more of them to repay the start of a pass.
inline constexpr int cached_bags_per_pass = 512;

/// The last tile of a whole row overlaps the one before. A wait for memory hides the cost of so
/// many columns, even if they are decoded. Cached rows have no such wait.
inline constexpr Index most_row_overlap = 64;

/// With `Memory::to_l1`, a row of so many floats is read in order, and prefetched only about a bag
/// ahead: more such rows would not stay in L1.
inline constexpr Index long_row_width = 512;

/// Whole rows are added as many at a time as are prefetched, so that they are still in L1 for their
/// next tile; but no fewer than this, which repay the loads and stores of the sums.
inline constexpr Index least_piece_rows = 12;

/// A table that fits in L2, and whose rows (or lines, if those are fewer) are each used this often
/// in a call, is not prefetched.
inline constexpr Index prefetch_table_bytes = 512 << 10;
inline constexpr Index prefetch_reuse = 4;

/// The limits on how far any prefetches run ahead, in rows.
inline constexpr Index prefetch_min_rows = 8;
inline constexpr Index prefetch_max_rows = 96;

/// Each id and each bag of a feature counts as a row of floats, but as no less than this.
inline constexpr Index least_row_cost = 128;

/// A feature that costs no more is small. Listing the rows of a larger one would take longer than
/// choosing its loop.
inline constexpr Index small_feature_cost = 6 << 10;

/// A list takes small features until they cost `Memory::lookup_bytes`, or this.
inline constexpr Index most_list_cost = 12 << 10;

/// A feature with no more ids has all its rows prefetched, which costs less than to choose.
inline constexpr Index few_ids = 8;

/// Rows that come from L2 or L3 are prefetched to L1 instead, this many ids ahead.
inline constexpr Index cached_prefetch_rows = 16;

/// Both ways are timed for a feature with so many ids, in a task that has a quarter as many, and
/// once the answer is clear, in one of so many tasks. The other way for a table that fits in L2 is
/// no prefetch at all, which is quicker to tell.
inline constexpr Index raced_feature_ids = 4096;
inline constexpr Index raced_small_table_ids = 256;
inline constexpr unsigned race_interval = 32;

/// Ids, weights and offsets are prefetched this far ahead: beyond the ids whose rows are.
inline constexpr Index prefetch_stream_bytes = 2 << 10;

/// A feature's output rows lie too far apart for the hardware to prefetch them.
inline constexpr Index prefetch_output_rows = 16;

/// But bags of this many cached rows take long enough to hide their stores.
inline constexpr Index ids_that_hide_a_store = 4;

/// A short segment of a copy is blended with its padding. A long one repays the start of the
/// processor's string instructions, which memcpy uses.
inline constexpr Index short_segment_bytes = 256;
inline constexpr Index long_segment_bytes = 16 << 10;

/// How far ahead of a segment its source and output are prefetched.
inline constexpr Index prefetch_copy_bytes = 1 << 10;

/// Segments that are scattered are prefetched this many segments ahead instead.
inline constexpr Index prefetch_segments = 8;

/// A segment reduction works in tiles of this much, the unit of its balancing.
inline constexpr Index reduce_tile_bytes = 64 << 10;

/// A backward pass works in chunks of this many terms, whose addresses stay in L1.
inline constexpr Index chunk_terms = 1024;

/// The sums of up to this many bytes of rows are made, and stay in L1, before a rule is applied.
inline constexpr Index most_batch_bytes = 8 << 10;

/// A parallel scan reads its input twice, so it needs this many threads to gain.
inline constexpr int scan_min_threads = 3;

/// A radix sort's digit: its counters and their output lines fit in L1 and L2.
inline constexpr int radix_bits = 11;

/// So much of pairs, and as much spare room, stay in L3 while one thread sorts them.
inline constexpr Index cached_sort_bytes = 8 << 20;

/// That room is fetched for so many pairs at a time, whose lines can all be in flight.
inline constexpr Index fetched_sort_pairs = 128;

/// Threads that share a sort write to each other's lines, so prefetch for any more pairs than this.
inline constexpr Index cached_shared_pairs = 64 << 10;

/// A larger output would not stay in cache for its reader, so it bypasses the cache, which saves
/// reading each line before writing it.
inline constexpr Index streaming_bytes = 8 << 20;

/// What differs between processors' paths to memory.
struct Memory {
  // How far the prefetches run ahead of a lookup, of one that decodes, of a gradient's sums, and of
  // an update.
  Index lookup_bytes = 32 << 10;
  Index quantized_bytes = 32 << 10;
  Index gradient_bytes = 24 << 10;
  Index update_bytes = 24 << 10;
  Index batch_bytes = most_batch_bytes;  // or fewer: a workspace has room for no more
  Index min_lookup_rows = prefetch_min_rows;
  Index max_rows = prefetch_max_rows;  // or fewer: a Stretch has room for no more
  // Wide rows go so few at a time that the hardware's prefetcher follows each from tile to tile.
  Index wide_row_bytes = 1 << 10;
  Index wide_rows_per_pass = 16;
  // Tiles of quantized rows share cache lines, which should still be in L1 for the next tile.
  Index quantized_rows_per_pass = 64;
  // Less of a segment does not bypass the cache, as its ends share lines with its neighbours.
  Index streaming_segment_bytes = 512;
  // For rows this long, an update looks up the pages of a stretch together. Else each lookup waits
  // alone, as a rule's instructions fill the core's window.
  Index opening_row_bytes = INT64_MAX;
  // Whether quantized rows, and with AVX2 all wide ones, are instead pooled whole, a bag at a time.
  bool whole_rows = false;
  // Whether a feature's first rows, the widest tiles and an update's rows are prefetched to L1, and
  // not to L2. Only then does AVX-512 double its tiles, and AVX2 those of 16-bit rows and of
  // single ids.
  bool to_l1 = false;
  // Whether a lookup, and the copy of a long segment, prefetch the lines that they will write.
  bool prefetches_output = true;

  Index rows_in(Index bytes, Index row_bytes, Index min_rows = prefetch_min_rows) const {
    return clamped(bytes / row_bytes, min_rows, max_rows);
  }
  Index update_rows(Index row_bytes) const { return rows_in(update_bytes, row_bytes); }
  int batch_runs(Index sum_bytes) const {
    return static_cast<int>(greater<Index>(batch_bytes / sum_bytes, 1));
  }
};

inline constexpr Memory usual_memory;

/// Measured on a Zen 3, where a prefetch to L2 behaves as one to L1, so loses by running far ahead,
/// and where stores that bypass the cache lose half their speed among ones that do not.
inline constexpr Memory early_zen_memory{.lookup_bytes = 8 << 10,
                                         .quantized_bytes = 2 << 10,
                                         .gradient_bytes = 8 << 10,
                                         .update_bytes = 8 << 10,
                                         .max_rows = 32,
                                         .wide_row_bytes = 1536,
                                         .wide_rows_per_pass = 8,
                                         .quantized_rows_per_pass = 16,
                                         .streaming_segment_bytes = 16 << 10,
                                         .whole_rows = true};

/// Measured on a Zen 5, which unlike a Zen 4 loses nothing by prefetching to L1, and whose stores
/// fetch their own lines sooner than a prefetch does.
inline constexpr Memory late_zen_memory{.lookup_bytes = 12 << 10,
                                        .gradient_bytes = 8 << 10,
                                        .update_bytes = 4 << 10,
                                        .batch_bytes = 4 << 10,
                                        .min_lookup_rows = 16,
                                        .wide_rows_per_pass = 1024,
                                        .streaming_segment_bytes = 16 << 10,
                                        .opening_row_bytes = 256,
                                        .whole_rows = true,
                                        .to_l1 = true,
                                        .prefetches_output = false};

inline const Memory& this_processors_memory() {
#ifdef JAGGED_X86
  // AMD's first with AVX-512 is the Zen 4, and its first with VP2INTERSECT the Zen 5.
  if (cpu::best_simd() != cpu::Simd::avx512 && __builtin_cpu_is("amd")) return early_zen_memory;
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect"))
    return late_zen_memory;
#endif
  return usual_memory;
}

// Attention and search

/// A softmax's backward pass keeps a tile's scores for this many blocks of keys, which is half of a
/// common L2 cache. Beyond, it computes them twice.
inline constexpr Index kept_attention_blocks = 16;

/// Up to this many queries meet each row singly; more would gain from lying across the lanes.
inline constexpr Index single_queries = 4;

/// How far ahead one query prefetches, and the most of the next group that many do.
inline constexpr Index search_prefetch_bytes = 4096;
inline constexpr Index most_prefetched_of_group = 16384;

}  // namespace jagged::detail::cpu_backend::tuning
