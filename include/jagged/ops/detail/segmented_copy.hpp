// Sets up a segmented copy (backend/args/copy.hpp), and does it for a back end that has none.
#pragma once

#include <jagged/ops/detail/traverse.hpp>

namespace jagged::detail {

/// Segments that are the bags of an output, each of whose values has `value_bytes`.
template <class Offset>
struct BagSegments {
  Bounds<Offset> bounds;
  Index value_bytes;
  std::byte* out;

  JAGGED_HOST_DEVICE Index operator[](Index bag) const {
    const auto offset = static_cast<std::uint64_t>(Index{bounds.offsets[bag]});
    return static_cast<Index>(lesser(offset, to_size(bounds.capacity))) * value_bytes;
  }

  JAGGED_HOST_DEVICE Segment filled_from(Index bag, const std::byte* from, Index available) const {
    const Index start = (*this)[bag];
    return {start, (*this)[bag + 1] - start, out + start, from, available};
  }
};

template <class Segments>
struct CopyByUnit {
  CopyArgs<Segments> args;

  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    const Index position = i * args.style.unit, s = args.segment_at(position);
    if (s == args.count) return;
    const Segment segment = args.segments(s, faults);
    const Index at = position - segment.start;
    if (at < 0) return;
    const void* const padding = &args.style.padding;
    __builtin_memcpy(segment.to + at, at < segment.available ? segment.from + at : padding,
                     to_size(args.style.unit));
  }
};

/// Finds the widest unit that divides every size and address that it is shown.
class SegmentedCopy {
 public:
  void align_to(Index bytes) {
    while (bytes % style_.unit != 0) style_.unit /= 2;
  }

  void align_to(const void* address) {
    align_to(static_cast<Index>(address_of(address) % sizeof(CopyUnit)));
  }

  template <class T, class Space>
  void align_to(const MatrixView<T, Space>& matrix) {
    align_to(matrix.data());
    align_to(matrix.cols() * size_of<T>);
    align_to(matrix.row_stride() * size_of<T>);
  }

  /// The matrix in which all segments' sources lie.
  template <class T, class Space>
  void read_from(const MatrixView<T, Space>& matrix) {
    align_to(matrix);
    // What lies between rows is not ours to read.
    if (matrix.is_contiguous())
      style_.readable_end = bytes_of(matrix.data() + matrix.rows() * matrix.cols());
  }

  /// The matrix that the segments fill, in order.
  template <class T, class Space>
  void write_to(const MatrixView<T, Space>& matrix) {
    align_to(matrix);
    style_.packed = matrix.is_contiguous();
  }

  /// By default, zeros.
  template <class T>
  void pad_with(T value) {
    static_assert(sizeof(CopyUnit) % sizeof(T) == 0 && alignof(T) == sizeof(T), "cannot pad T");
    for (std::size_t at = 0; at < sizeof(CopyUnit); at += sizeof(T)) {
      __builtin_memcpy(bytes_of(&style_.padding) + at, &value, sizeof(T));
    }
  }

  const CopyStyle& style() const { return style_; }

  template <class Exec, class Segments>
  void run(const Exec& exec, const Segments& segments, Index count, Index bytes) const {
    if (count == 0 || bytes == 0) return;
    const CopyArgs<Segments> args{segments, count, bytes, style_};
    if constexpr (HasSegmentedCopy<Exec>) {
      run_segmented_copy(exec, args);
    } else {
      for_each_index(exec, bytes / style_.unit, CopyByUnit<Segments>{args});
    }
  }

  /// For `count` segments that lie end to end from their `out`, which has room for so many values.
  void fill_packed(const Executor auto& exec, const auto& segments, Index count, Index room) {
    align_to(segments.out);
    align_to(segments.value_bytes);
    style_.packed = true;
    run(exec, segments, count, room * segments.value_bytes);
  }

  /// For segments that are BagSegments.
  void fill_bags(const Executor auto& exec, const auto& segments) {
    fill_packed(exec, segments, segments.bounds.bags, segments.bounds.capacity);
  }

 private:
  CopyStyle style_;
};

}  // namespace jagged::detail
