// Segmented copy on the CPU.
//
// Mapping: a thread takes a range of positions, a segment at a time.
// Bound:   memory for long segments. For short ones it would be memcpy's branches on the size, so
//          they are blended with the padding under a mask, touching more than they must.
#pragma once

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/cpu/detail/primitives.hpp>
#include <jagged/cpu/simd/tiles.hpp>

#ifdef JAGGED_X86
#include <emmintrin.h>
#endif

namespace jagged::detail::cpu_backend {

/// 16 bytes at a time, which every processor has and which already outruns memory.
class SegmentWriter {
 public:
  static constexpr Index vector = sizeof(CopyUnit), step = 2 * vector;
  static constexpr Index longest_short = tuning::short_segment_bytes;
  static_assert(longest_short <= longest_mask);

  SegmentWriter(CopyUnit padding, bool streaming)
      : padding_{padding.low, padding.high}, streaming_(streaming) {}

  /// Reads and writes whole steps, and at least one.
  /// @pre The size is at most `longest_short`.
  void write_over(const Segment& segment) const {
    const unsigned char* const mask = mask_for(segment);
    Index at = 0;
    do {
      blend(segment, mask, at);
      blend(segment, mask, at + vector);
    } while ((at += step) < segment.size);
  }

  /// Reads and writes `size` bytes.
  /// @pre The size is from `vector` to `longest_short`.
  void write_short(const Segment& segment) const {
    const unsigned char* const mask = mask_for(segment);
    for (Index at = 0; at < segment.size - vector; at += vector) blend(segment, mask, at);
    blend(segment, mask, segment.size - vector);
  }

  /// Writes the bytes `[first, last)` of any segment.
  JAGGED_NOINLINE void write(std::byte* to, const std::byte* from, Index available, Index first,
                             Index last) const {
    const Index copied = clamped(available, first, greater(first, last));
    if (copied - first > tuning::long_segment_bytes) {
      copy_long(to + first, from + first, copied - first);
    } else if (first < copied) {
      write_lines<true>(to + first, from + first, copied - first);
    }
    const Vector line[] = {padding_, padding_, padding_, padding_};
    if (copied < last) write_lines<false>(to + copied, bytes_of(line), last - copied);
  }

 private:
  using Vector = std::uint64_t __attribute__((vector_size(vector)));

  /// memcpy sees one segment, so it cannot know that the whole output should bypass the cache.
  void copy_long(std::byte* to, const std::byte* from, Index bytes) const {
    Index done = 0;
#ifdef JAGGED_X86
    if (streaming_) {
      done = static_cast<Index>(-address_of(to) % cache_line);
      std::memcpy(to, from, to_size(done));
      for (; bytes - done >= cache_line; done += cache_line) {
        prefetch<Cache::l2>(from + done, tuning::prefetch_stream_bytes);
        const auto* const line = reinterpret_cast<const __m128i*>(from + done);
        for (int i = 0; i < 4; ++i)
          _mm_stream_si128(reinterpret_cast<__m128i*>(to + done) + i, _mm_loadu_si128(line + i));
      }
      _mm_sfence();
    }
#endif
    std::memcpy(to + done, from + done, to_size(bytes - done));
  }

  /// Copies `from`, or repeats its first line. Unlike memcpy, it prefetches into the next segments.
  template <bool Copying>
  static void write_lines(std::byte* to, const std::byte* from, Index bytes) {
    for (; bytes >= cache_line; bytes -= cache_line, to += cache_line) {
      prefetch(to, tuning::prefetch_copy_bytes);
      std::memcpy(to, from, cache_line);
      if constexpr (Copying) prefetch(from += cache_line, tuning::prefetch_copy_bytes);
    }
    if (bytes > 0) std::memcpy(to, from, to_size(bytes));
  }

  static const unsigned char* mask_for(const Segment& segment) {
    return byte_mask(lesser(segment.available, longest_short));
  }

  void blend(const Segment& segment, const unsigned char* mask, Index at) const {
    Vector bytes, kept;
    std::memcpy(&bytes, segment.from + at, vector);
    std::memcpy(&kept, mask + at, vector);
    bytes = ((bytes ^ padding_) & kept) ^ padding_;
    std::memcpy(segment.to + at, &bytes, vector);
  }

  Vector padding_;
  [[maybe_unused]] bool streaming_;
};

template <class Segments>
struct CopyRange {
  CopyArgs<Segments> args;

  void operator()(Index first, Index last, Faults faults) const {
    constexpr Index longest = SegmentWriter::longest_short;
    const Segments segments = args.segments;  // locals, which the stores cannot alias
    const Index count = args.count;
    const SegmentWriter writer(args.style.padding,
                               segments[count] - segments[0] >= tuning::streaming_bytes);
    const std::uintptr_t end = address_of(args.style.readable_end);
    const std::uintptr_t readable = end - lesser<std::uintptr_t>(end, longest);
    // Later segments of this range mend what one that starts this early writes beyond its end.
    const Index early = args.style.packed ? greater<Index>(last - longest - first, 0) : 0;

    for (Index s = args.segment_at(first); s < count; ++s) {
      const Segment segment = segments(s, faults);
      const Index start = segment.start;
      const bool is_short = in_range(segment.size, longest + 1);
      const bool may_read_on = address_of(segment.from) < readable;
      prefetch(segment.to, tuning::prefetch_copy_bytes);
      prefetch(segment.from, tuning::prefetch_copy_bytes);
      if (is_short && in_range(start - first, early) && may_read_on) [[likely]] {
        writer.write_over(segment);
        continue;
      }
      const bool whole = start >= first && start + segment.size <= last;
      if (is_short && whole && segment.size >= SegmentWriter::vector &&
          (may_read_on || segment.available >= segment.size)) {
        writer.write_short(segment);
      } else {
        // A copy, so that the writer can stay in a register.
        SegmentWriter(writer).write(segment.to, segment.from, segment.available,
                                    greater<Index>(first - start, 0),
                                    lesser(last - start, segment.size));
      }
      if (start + segment.size >= last) return;
    }
  }
};

template <class Segments>
void run_segmented_copy(const cpu::Executor& exec, const CopyArgs<Segments>& args) {
  const Index first = args.segments[0], unit = args.style.unit;
  const auto copy_units = [=, range = CopyRange<Segments>{args}](Index from, Index to,
                                                                 Faults faults) {
    range(first + from * unit, first + to * unit, faults);
  };
  for_each_range(exec, greater<Index>(args.segments[args.count] - first, 0) / unit, copy_units,
                 2 * unit);
}

static_assert(HasSegmentedCopy<cpu::Executor>);

}  // namespace jagged::detail::cpu_backend
