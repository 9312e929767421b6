// The GPU kernels' tuning constants, for an H100. `bench/run --gpu --sweep` times other values.
//
// A kernel's *blocks* are those that share a multiprocessor, and so set its registers: 64 for each
// thread with four, 80 with three, 128 with two. Left to itself, ptxas aims at fewer, and spills.
#pragma once

#include <jagged/core/config.hpp>

// The lanes of a warp, for a whole program. With 16, a thread of Intel's GPUs has twice the
// registers that it has with 32.
#ifndef JAGGED_WARP_THREADS
#if defined(JAGGED_SYCL_COMPILER)
#define JAGGED_WARP_THREADS 16
#elif defined(JAGGED_HIP_COMPILER)
#define JAGGED_WARP_THREADS 64
#else
#define JAGGED_WARP_THREADS 32
#endif
#endif

namespace jagged::detail::JAGGED_GPU_BACKEND::tuning {

inline constexpr int block_threads = 256;
inline constexpr int warp_threads = JAGGED_WARP_THREADS;
static_assert(warp_threads == 16 || warp_threads == 32 || warp_threads == 64,
              "JAGGED_WARP_THREADS must be 16, 32 or 64");

// Flat loops

inline constexpr int loop_resident_blocks = 4;

/// A flat loop launches at most this many blocks for each multiprocessor, and strides beyond.
inline constexpr int loop_blocks_per_multiprocessor = 64;

// Lookups

/// The other formats have twice the sums for each slice.
inline constexpr int fp32_pooling_blocks = 4;
inline constexpr int other_pooling_blocks = 3;

/// The rows that a thread loads before it adds any. That is 96 KiB in flight on a multiprocessor:
/// twice what saturates HBM, as blocks also wait for ids. Narrower formats than fp32 have the
/// registers for more, unless floats and codes share a kernel. An unaligned slice is several loads.
inline constexpr int rows_in_flight = 6;
inline constexpr int narrow_rows_in_flight = 8;
inline constexpr int unaligned_rows_in_flight = 2;

/// A row wider than this many 16-byte slices is cut into tiles, so that at most a tenth of a block
/// is left over when it is divided into groups.
inline constexpr int max_slices_per_row = 32;

/// A narrower row takes as long, for memory gives no less than 64 bytes.
inline constexpr int min_slices_of_work = 4;

/// What a block stages at a time: 34 KiB of shared memory, which leaves L1 room for the rows.
inline constexpr int staged_ids = 1024;
inline constexpr int staged_bags = 512;

/// The slices that each thread should load, to repay the five trips to memory of a block's setup;
/// and the least, in a batch that does not fill the GPU.
inline constexpr int rows_per_pooling_thread = 64;
inline constexpr int least_rows_per_pooling_thread = 4;

/// Each block of a variable batch reads its key's inverse indices, which beyond this outweigh its
/// rows.
inline constexpr int max_samples_sharing_bags = 16384;

/// The most ids that a sequence lookup's block stages; the rows that a thread loads before storing.
inline constexpr int sequence_ids = 1024;
inline constexpr int sequence_rows_in_flight = 4;

// Backward passes

/// By the states of the rule.
inline constexpr int stateless_blocks = 4;
inline constexpr int row_state_blocks = 3;
inline constexpr int element_state_blocks = 2;

/// A block's tile. Narrow rows would gain from more, but Adam's addresses would not fit in 48 KiB.
inline constexpr int staged_terms = 512;

/// The terms that load together: with their rows' weights and states, and alone.
inline constexpr int updated_terms_in_flight = 4;
inline constexpr int summed_terms_in_flight = 6;

// Operators

/// The values and bag ends that a thread takes in a reduction of rows. Odd, so that threads reading
/// that far apart in shared memory meet different banks.
inline constexpr int reduce_items_per_thread = 11;

/// For the kernels that walk bags of scalars.
inline constexpr int reducing_blocks = 4;
inline constexpr int unpadding_blocks = 5;

/// The bags that a warp stages at a time, and the bounds of its share. It searches once for that,
/// which long shares repay.
inline constexpr int walked_bags = lesser(256, 8 * warp_threads);
inline constexpr int least_walked_words = 1024;
inline constexpr int most_walked_words = 32768;

/// What a thread loads before it stores any. Twice as many vectors are a tenth slower.
inline constexpr int padded_vectors_in_flight = 4;
inline constexpr int unpadded_words_in_flight = 8;

/// A segmented copy's block stages this many segments at a time, in 28 KiB. Each thread has this
/// many bytes in flight, and a block goes at most so many rounds of that.
inline constexpr int staged_segments = 1024;
inline constexpr int copy_bytes_in_flight = 64;
inline constexpr int copy_rounds = 2;
inline constexpr int gathering_blocks = 3;

/// SYCL's scan and sort give a block, and a warp, at least so many. The latter has a count for each
/// of 256 digits to write.
inline constexpr int least_scanned_terms = 4096;
inline constexpr int least_sorted_pairs = 1024;

/// The runs that a merge sort's launch makes into one. A power of two.
inline constexpr int merged_runs = 8;
inline constexpr int merging_blocks = 3;

// Attention and search

/// A thread has up to four patches of 16 floats.
inline constexpr int attention_blocks = 2;

/// The turns of a product's loop that are compiled together. Each takes four columns.
inline constexpr int unrolled_quads = 2;

/// For a search with up to 16 queries, and with more.
inline constexpr int few_queries_blocks = 4;
inline constexpr int many_queries_blocks = 3;

}  // namespace jagged::detail::JAGGED_GPU_BACKEND::tuning

namespace jagged::detail {
namespace vendor = JAGGED_GPU_BACKEND;
}  // namespace jagged::detail
