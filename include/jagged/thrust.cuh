// All of <jagged/gpu.cuh>, and Thrust iterators over bags, for Thrust's algorithms and CUB's
// segmented calls. CUDA only.
#pragma once

#include <jagged/gpu.cuh>

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

namespace jagged {
namespace detail {

template <class Value, class Offset>
struct BagAt {
  JaggedRef<Value, Device, Offset> bags;
  JAGGED_HOST_DEVICE Span<const Value, Device> operator()(Index bag) const { return bags[bag]; }
};

template <class Value, class Offset>
struct LengthAt {
  JaggedRef<Value, Device, Offset> bags;
  JAGGED_HOST_DEVICE Index operator()(Index bag) const { return bags.extent(bag).size(); }
};

/// One type serves both ends, as some of CUB's calls ask.
template <class Value, class Offset>
struct ElementOffsetAt {
  JaggedRef<Value, Device, Offset> bags;
  bool is_end;

  JAGGED_HOST_DEVICE Index operator()(Index bag) const {
    const Extent place = bags.extent(bag);
    return (is_end ? place.last : place.first) * bags.width();
  }
};

template <class Function>
auto over_bags(const Function& function) {
  return thrust::make_transform_iterator(thrust::counting_iterator<Index>(0), function);
}

}  // namespace detail

/// An iterator over the `bags.size()` bags, each a device Span of its elements.
///
/// Like the other three, it reads the offsets through a JaggedRef. So only device code may
/// dereference it, and a bag whose offsets lie is empty.
template <class Value, class Offset>
auto make_bag_iterator(const JaggedView<Value, Device, Offset>& bags) {
  return detail::over_bags(detail::BagAt<Value, Offset>{bags});
}

/// An iterator over the number of values in each bag.
template <class Value, class Offset>
auto make_length_iterator(const JaggedView<Value, Device, Offset>& bags) {
  return detail::over_bags(detail::LengthAt<Value, Offset>{bags});
}

/// An iterator over where each bag's elements begin in `bags.values()`: CUB's `d_begin_offsets`.
///
///     cub::DeviceSegmentedReduce::Max(temp, bytes, bags.values().data(), out, bags.size(),
///                                     make_begin_offset_iterator(bags),
///                                     make_end_offset_iterator(bags), stream);
template <class Value, class Offset>
auto make_begin_offset_iterator(const JaggedView<Value, Device, Offset>& bags) {
  return detail::over_bags(detail::ElementOffsetAt<Value, Offset>{bags, /*is_end=*/false});
}

/// An iterator over where they end: CUB's `d_end_offsets`.
template <class Value, class Offset>
auto make_end_offset_iterator(const JaggedView<Value, Device, Offset>& bags) {
  return detail::over_bags(detail::ElementOffsetAt<Value, Offset>{bags, /*is_end=*/true});
}

}  // namespace jagged
