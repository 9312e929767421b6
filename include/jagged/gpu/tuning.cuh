// The GPU kernels' tuning constants. They follow from an H100's figures, not yet from timings.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged::detail::gpu_backend::tuning {

/// Three blocks of 256 threads leave each thread 80 registers, enough for the rows in flight.
inline constexpr int block_threads = 256;
inline constexpr int blocks_per_multiprocessor = 3;

/// Allows a flat loop 64 registers. Left to itself, ptxas aims at fewer, and spills.
inline constexpr int loop_resident_blocks = 4;

/// A flat loop launches at most this many blocks for each multiprocessor, and strides beyond.
inline constexpr int loop_blocks_per_multiprocessor = 64;

/// The rows that a thread loads before it adds any. 768 threads x 6 x 16 bytes is 72 KiB in
/// flight: over the 48 KiB that saturate HBM, as blocks also wait for ids. Eight would spill.
inline constexpr int rows_in_flight = 6;

/// The same for quantized rows, whose slices are at most half as large.
inline constexpr int quantized_rows_in_flight = 12;

/// The same for rows that must be read element by element, each of which takes several loads.
inline constexpr int unaligned_rows_in_flight = 2;

/// A row wider than this many 16-byte slices is cut into tiles, so that at most a tenth of a block
/// is left over when it is divided into groups.
inline constexpr int max_slices_per_row = 32;

/// The ids that a block stages at a time, and the most bags that it owns: 37 KiB of shared memory
/// with the partial sums, which leaves L1 room for the rows in flight.
inline constexpr int staged_ids = 1024;
inline constexpr int max_bags_per_block = 1024;

/// The values and bag ends that a thread of a segment reduction takes. Odd, so that threads reading
/// that far apart in shared memory meet different banks.
inline constexpr int reduce_items_per_thread = 11;

/// The ids that each group should get: about three rounds of loads repay the block's setup.
inline constexpr int ids_per_group = 16;

/// The most ids that a sequence lookup's block stages; the rows that a thread loads before storing.
inline constexpr int sequence_ids = 1024;
inline constexpr int sequence_rows_in_flight = 4;

/// A segmented copy's block stages this many segments at a time, in 28 KiB. Each of 1024 threads
/// has this many bytes in flight, and a block goes at most so many rounds of that.
inline constexpr int staged_segments = 1024;
inline constexpr int copy_bytes_in_flight = 64;
inline constexpr int copy_rounds = 8;

/// A backward pass gives each thread two quads of a row, so 768 threads have 24 KiB of weights in
/// flight and as much of gradients. Two terms load at a time.
inline constexpr int quads_per_lane = 2;
inline constexpr int terms_in_flight = 2;

/// Two blocks leave each thread 128 registers, for rules with several states for each weight.
inline constexpr int stateful_blocks = 2;

}  // namespace jagged::detail::gpu_backend::tuning
