// Host-side lists: two for arguments that may be written in braces, one for shared metadata.
#pragma once

#include <jagged/core/detail/shared.hpp>
#include <jagged/core/error.hpp>
#include <jagged/core/span.hpp>

namespace jagged {

/// A parameter that takes `{1, 2, 3}` or any contiguous host container of `T`, without a copy.
/// Like `std::string_view`, it must not outlive its argument.
template <class T>
class List : public Span<const T> {
 public:
  List() = default;
  List(std::initializer_list<T> items) : Span<const T>(items.begin(), items.size()) {}

  template <detail::SpanLike Range>
    requires detail::Holds<const Range, const T, Host>
  List(const Range& range) : Span<const T>(range.data(), range.size()) {}
};

/// A parameter that takes `{1, 2, 3}` or any contiguous host container of any integer type.
class IndexList : public Span<const Index> {
 public:
  IndexList() = default;
  IndexList(std::initializer_list<Index> items) : Span(items.begin(), items.size()) {}

  template <detail::SpanLike Range>
    requires std::integral<detail::ValueOf<Range>> && on_host<detail::SpaceOf<Range>>
  IndexList(const Range& range) {
    Span<const Index>& items = *this;
    if constexpr (std::same_as<detail::ValueOf<Range>, Index>) {
      items = {range.data(), range.size()};
    } else {
      widened_.reserve(static_cast<std::size_t>(range.size()));
      for (const auto item : range) widened_.push_back(static_cast<Index>(item));
      items = widened_;
    }
  }

  IndexList(const IndexList&) = delete;
  IndexList& operator=(const IndexList&) = delete;

 private:
  std::vector<Index> widened_;
};

namespace detail {

/// An immutable list whose copies and slices share its storage, so that views cost no allocation.
template <class T>
class SharedList : public Span<const T> {
 public:
  SharedList() = default;

  explicit SharedList(std::vector<T>&& items) : storage_(new std::vector<T>(std::move(items))) {
    Span<const T>::operator=(*storage_);
  }

  SharedList slice(Index first, Index count) const {
    SharedList part = *this;
    part.Span<const T>::operator=(this->subspan(first, count));
    return part;
  }

 private:
  Shared<const std::vector<T>> storage_;
};

template <class A, class B>
JAGGED_NOINLINE bool same_elements(Span<A> a, Span<B> b) {
  bool same = a.size() == b.size();
  for (Index i = 0; same && i < a.size(); ++i) same = a[i] == b[i];
  return same;
}

/// `[0, x0, x0 + x1, ...]` of sizes that must not be negative.
JAGGED_SET_UP std::vector<Index> prefix_sums(std::string_view what, Span<const Index> sizes) {
  std::vector<Index> sums(to_size(sizes.size() + 1));
  for (Index i = 0; i < sizes.size(); ++i) {
    if (sizes[i] < 0) fail<ShapeError>(what, ": entry ", i, " is negative (", sizes[i], ")");
    sums[to_size(i + 1)] = checked_sum(what, sums[to_size(i)], sizes[i]);
  }
  return sums;
}

/// The inverse of prefix_sums.
JAGGED_DEFERRED std::vector<Index> differences(Span<const Index> sums) {
  std::vector<Index> sizes;
  for (Index i = 1; i < sums.size(); ++i) sizes.push_back(sums[i] - sums[i - 1]);
  return sizes;
}

inline void require_slice(std::string_view what, Index first, Index count, Index size) {
  if (first < 0 || count < 0 || count > size - first) {
    fail<IndexError>(what, ": cannot take ", count, " from position ", first, " of ", size);
  }
}

}  // namespace detail
}  // namespace jagged
