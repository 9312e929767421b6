// Segmented copy on the GPU.
//
// Mapping: a block owns a share of the positions. Two warps find its first and last segments, which
//          it stages in shared memory. Each warp then takes consecutive units, dealt to its lanes,
//          and searches only among the segments that they touch: inside a long one, not at all.
// Bound:   memory. A thread loads 64 bytes before it stores any, if units have 4 bytes or more.
#pragma once

#include <jagged/backend/optional_calls.hpp>
#include <jagged/gpu/detail/vendor_runtime.cuh>
#include <jagged/gpu/detail/warp.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// Positions count from the share's start, and are clamped to it. Addresses are those of position
/// 0.
struct alignas(16) StagedSource {
  std::uintptr_t from;
  int begin;
  int end;
};

struct CopyStorage {
  StagedSource sources[tuning::staged_segments];
  std::uintptr_t to[tuning::staged_segments];
  int starts[tuning::staged_segments + 1];
};

template <class T>
JAGGED_DEVICE_INLINE T* pointer_at(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <class Unit>
JAGGED_DEVICE_INLINE void copy_units(const CopyStorage& shared, int count, CopyUnit fill) {
  constexpr int unit = sizeof(Unit), row = warp_threads * unit;
  constexpr int in_flight = tuning::copy_bytes_in_flight / greater(unit, 4);
  Unit padding;
  __builtin_memcpy(&padding, &fill, unit);
  const int begin = shared.starts[0], end = shared.starts[count];
  const int rows = lesser(ceil_div(end - begin, block_warps * row), in_flight);
  if (rows <= 0) return;

#pragma unroll 1
  for (int first = begin + block_warp() * rows * row; first < end;
       first += block_warps * rows * row) {
    const int last = lesser(first + rows * row, end), own = first + warp_lane() * unit;
    const int low = first_above(shared.starts, 1, count, first) - 1;
    const int high = first_above(shared.starts, low + 1, count, last - 1) - 1;

    // All of a thread's searches go in step, so that none waits for another.
    int segments[in_flight];
#pragma unroll
    for (int& s : segments) s = low;
#pragma unroll 1
    for (int left = high - low + 1; left > 1; left -= left / 2) {
#pragma unroll
      for (int k = 0; k < in_flight; ++k) {
        if (shared.starts[segments[k] + left / 2] - own <= k * row) segments[k] += left / 2;
      }
    }

    Unit units[in_flight];
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      const StagedSource source = shared.sources[segments[k]];
      units[k] = padding;
      if (k * row < lesser(source.end, last) - own && k * row >= source.begin - own) {
        units[k] = load_read_only(pointer_at<const Unit>(source.from + own) + k * warp_threads);
      }
    }
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      if (k * row >= last - own) break;
      store_global(pointer_at<Unit>(shared.to[segments[k]] + own) + k * warp_threads, units[k]);
    }
  }
}

/// Not inlined, so that the kernels of all kinds of segments share it.
JAGGED_DEFERRED JAGGED_DEVICE_CALL void copy_stage(const CopyStorage& shared, int count, Index unit,
                                                   CopyUnit padding) {
  JAGGED_ASSUME_SHARED(&shared);
  if (unit == 16) copy_units<Words4>(shared, count, padding);
  if (unit == 8) copy_units<Words2>(shared, count, padding);
  if (unit == 4) copy_units<unsigned>(shared, count, padding);
  if (unit == 2) copy_units<unsigned short>(shared, count, padding);
  if (unit == 1) copy_units<unsigned char>(shared, count, padding);
}

/// Copies what the segments `[first_segment, last_segment)` have of `share` bytes from `first`.
JAGGED_DEVICE void copy_share(const auto& segments, const CopyStyle& style, Index first_segment,
                              Index last_segment, Index first, int share, Faults faults,
                              CopyStorage& shared) {
  const auto in_share = [&](Index position) {
    return static_cast<int>(clamped<Index>(position - first, 0, share));
  };
  for (Index s = first_segment; s < last_segment; s += tuning::staged_segments) {
    const auto count = static_cast<int>(lesser<Index>(last_segment - s, tuning::staged_segments));
    for (int i = thread(); i < count; i += block_threads) {
      const Segment segment = segments(s + i, faults);
      const auto before = to_size(first - segment.start);
      shared.sources[i] = {address_of(segment.from) + before, in_share(segment.start),
                           in_share(segment.start + segment.available)};
      shared.to[i] = address_of(segment.to) + before;
      shared.starts[i] = in_share(segment.start);
      if (i + 1 == count) shared.starts[count] = in_share(segment.start + segment.size);
    }
    sync_block();
    copy_stage(shared, count, style.unit, style.padding);
    sync_block();
  }
}

template <class Segments>
JAGGED_KERNEL(tuning::loop_resident_blocks)
void copy_kernel(JAGGED_IN_PLACE(CopyArgs<Segments>) args, int share, Faults faults) {
  JAGGED_SHARED(CopyStorage, shared);
  JAGGED_SHARED(Index, first_segment);
  JAGGED_SHARED(Index, last_segment);
  const Index first = Index{block_index()} * share;
  if (block_warp() < 2) {
    Index position = block_warp() == 0 ? first : first + share - 1;
    if constexpr (requires { Segments::are_rows; }) {  // of which all that are spare are empty
      if (block_warp() == 1) position = lesser(position, args.segments[args.count] - 1);
    }
    const Index found = warp_first_above(args.segments, 1, args.count + 1, position);
    if (thread_index() == 0) first_segment = found - 1;
    if (thread_index() == warp_threads) last_segment = lesser(found, args.count);
  }
  sync_block();
  copy_share(args.segments, args.style, first_segment, last_segment, first, share, faults, shared);
}

/// Several rounds repay a block's search, unless the GPU would then have too few waves of blocks.
inline int copy_share_bytes(const LaunchContext& context, Index bytes) {
  constexpr Index round = block_threads * tuning::copy_bytes_in_flight;
  const Index blocks = Index{context.multiprocessors} * tuning::loop_resident_blocks * 4;
  return static_cast<int>(round * clamped<Index>(bytes / (round * blocks), 1, tuning::copy_rounds));
}

template <class Segments>
void run_segmented_copy(const gpu::Executor& exec, const CopyArgs<Segments>& args) {
  const LaunchContext context = launch_context(exec);
  const int share = copy_share_bytes(context, args.bytes);
  launch<copy_kernel<Segments>>("segmented_copy", ceil_div<Index>(args.bytes, share),
                                context.stream, args, share, context.faults);
}

static_assert(HasSegmentedCopy<gpu::Executor>);

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
