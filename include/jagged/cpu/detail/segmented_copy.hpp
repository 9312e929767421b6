// Segmented copy on the CPU.
//
// Mapping: a thread takes a range of positions, a segment at a time.
// Bound:   memory for long segments. For short ones it would be memcpy's branches on the size, so
//          they are blended with the padding under a mask, touching more than they must.
#pragma once

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/cpu/detail/primitives.hpp>
#include <jagged/cpu/simd/embeddings/tiles.hpp>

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

  SegmentWriter(CopyUnit padding, bool streaming, const tuning::Memory& memory)
      : padding_{padding.low, padding.high}, streaming_(streaming), memory_(memory) {}

  /// Orders what has bypassed the cache before later writes.
  void finish() const {
#ifdef JAGGED_X86
    if (streaming_) _mm_sfence();
#endif
  }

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
    const auto each_vector = [last = segment.size - vector](const auto& move) {
      for (Index at = 0; at < last; at += vector) move(at);
      move(last);
    };
    if (segment.available >= segment.size) {
      each_vector([&](Index at) { std::memcpy(segment.to + at, segment.from + at, vector); });
    } else {
      each_vector([&, mask = mask_for(segment)](Index at) { blend(segment, mask, at); });
    }
  }

  /// Returns whether the segment was whole cache lines, which have then bypassed the cache.
  bool stream_if_lines(const Segment& segment, std::uintptr_t later) const {
    if (!streaming_ || (address_of(segment.to) | to_size(segment.size)) % cache_line != 0 ||
        segment.available < segment.size)
      return false;
    for (Index at = 0; at < segment.size; at += cache_line) {
      prefetch_line<Cache::l1>(later + to_size(at));
      stream_line(segment.to + at, segment.from + at);
    }
    return true;
  }

  /// Writes the bytes `[first, last)` of any segment, and prefetches as many at `later`.
  JAGGED_NOINLINE void write(const Segment& segment, Addresses later, Index first,
                             Index last) const {
    if (!memory_.prefetches_output) later.to = address_of(segment.to);  // spares the loops a test
    const Index copied = clamped(segment.available, first, greater(first, last));
    if (copied - first > tuning::long_segment_bytes && !streaming_) {
      std::memcpy(segment.to + first, segment.from + first, to_size(copied - first));
    } else if (first < copied) {
      write_lines<true>(segment.to + first, segment.from + first, copied - first,
                        {later.to + to_size(first), later.from + to_size(first)});
    }
    const Vector lines[] = {padding_, padding_, padding_, padding_, padding_};
    if (copied < last) {
      write_lines<false>(segment.to + copied, bytes_of(lines), last - copied,
                         {later.to + to_size(copied), 0});
    }
  }

 private:
  using Vector = std::uint64_t __attribute__((vector_size(vector)));

  /// Copies `from`, or repeats its first vector. memcpy sees one segment, so it cannot prefetch the
  /// next ones, nor know that the whole output should bypass the cache.
  template <bool Copying>
  void write_lines(std::byte* to, const std::byte* from, Index bytes, Addresses later) const {
    const auto next_line = [&] {
      to += cache_line, later.to += cache_line, bytes -= cache_line;
      if constexpr (Copying) {
        prefetch_line<Cache::l1>(later.from);
        from += cache_line, later.from += cache_line;
      }
    };
    if (streaming_ && bytes >= memory_.streaming_segment_bytes) {
      const auto head = static_cast<Index>(-address_of(to) % cache_line);
      if (head > 0) std::memcpy(to, from, to_size(head));
      to += head, bytes -= head, from += Copying ? head : head % vector;
      for (; bytes >= cache_line; next_line()) stream_line(to, from);
    }
    for (; bytes >= cache_line; next_line()) {
      prefetch_line<Cache::l1>(later.to);
      std::memcpy(to, from, cache_line);
    }
    if (bytes > 0) std::memcpy(to, from, to_size(bytes));
  }

  static void stream_line(std::byte* to, const std::byte* from) {
#ifdef JAGGED_X86
    JAGGED_UNROLL_BY_4
    for (int i = 0; i < cache_line / vector; ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + i));
    }
#else
    std::memcpy(to, from, cache_line);
#endif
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
  bool streaming_;
  const tuning::Memory& memory_;
};

template <class Segments>
struct CopyRange {
  CopyArgs<Segments> args;
  const tuning::Memory& memory;

  void operator()(Index first, Index last, Faults faults) const {
    constexpr Index longest = SegmentWriter::longest_short;
    const Segments segments = args.segments;  // locals, which the stores cannot alias
    const Index count = args.count;
    const SegmentWriter writer(args.style.padding,
                               segments[count] - segments[0] >= tuning::streaming_bytes, memory);
    const std::uintptr_t end = address_of(args.style.readable_end);
    const std::uintptr_t readable = end - lesser<std::uintptr_t>(end, longest);
    // Later segments of this range mend what one that starts this early writes beyond its end.
    const Index early = args.style.packed ? greater<Index>(last - longest - first, 0) : 0;

    for (Index s = args.segment_at(first); s < count; ++s) {
      const Segment segment = segments(s, faults);
      const Index start = segment.start;
      const bool is_short = in_range(segment.size, longest + 1);
      const bool may_read_on = address_of(segment.from) < readable;
      Addresses later{address_of(segment.to) + tuning::prefetch_copy_bytes,
                      address_of(segment.from) + tuning::prefetch_copy_bytes};
      if constexpr (requires { segments.addresses(s); }) {
        if (segment.size <= 2 * tuning::prefetch_copy_bytes)
          later = segments.addresses(lesser(s + tuning::prefetch_segments, count - 1));
      }
      if constexpr (requires { Segments::are_rows; }) {
        if (is_short && in_range(start - first, early) &&
            writer.stream_if_lines(segment, later.from))
          continue;
      }
      prefetch_line<Cache::l1>(later.from);
      if (is_short) prefetch_line<Cache::l1>(later.to);
      if (is_short && in_range(start - first, early) && may_read_on) [[likely]] {
        writer.write_over(segment);
        continue;
      }
      const bool whole = start >= first && start + segment.size <= last;
      if (is_short && whole && segment.size >= SegmentWriter::vector &&
          (may_read_on || segment.available >= segment.size)) {
        writer.write_short(segment);
      } else {
        // Copies, the second field by field, so that both can stay in registers.
        SegmentWriter(writer).write(
            {start, segment.size, segment.to, segment.from, segment.available}, later,
            greater<Index>(first - start, 0), lesser(last - start, segment.size));
      }
      if (start + segment.size >= last) break;
    }
    writer.finish();
  }
};

template <class Segments>
void run_segmented_copy(const cpu::Executor& exec, const CopyArgs<Segments>& args) {
  const Index first = args.segments[0], unit = args.style.unit;
  const CopyRange<Segments> range{args, memory_tuning(exec)};
  const auto copy_units = [=](Index from, Index to, Faults faults) {
    range(first + from * unit, first + to * unit, faults);
  };
  for_each_range(exec, greater<Index>(args.segments[args.count] - first, 0) / unit, copy_units,
                 2 * unit);
}

static_assert(HasSegmentedCopy<cpu::Executor>);

}  // namespace jagged::detail::cpu_backend
