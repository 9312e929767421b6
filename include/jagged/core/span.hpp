// A view of contiguous elements that knows their memory space.
#pragma once

#include <span>

#include <jagged/core/detail/diagnostics.hpp>

namespace jagged {

template <class T, class Space = Host>
class Span;

namespace detail {

/// Says where a container's `data()` points. A back end specializes it for its fancy pointers.
template <class Pointer>
struct PointerTraits;

template <class T>
struct PointerTraits<T*> {
  using element_type = T;
  using space_type = Host;
  static constexpr T* raw(T* pointer) { return pointer; }
};

template <class Range>
using PointerTraitsOf = PointerTraits<decltype(std::declval<Range&>().data())>;

template <class Range>
struct SpaceOfImpl {
  using type = typename PointerTraitsOf<Range>::space_type;
};

template <class Range>
  requires requires { typename std::remove_cvref_t<Range>::space_type; }
struct SpaceOfImpl<Range> {
  using type = typename std::remove_cvref_t<Range>::space_type;
};

template <class Range>
using SpaceOf = typename SpaceOfImpl<Range>::type;

/// The type that `data()` points to, const if the range is read-only.
template <class Range>
using ElementOf = typename PointerTraitsOf<Range>::element_type;

template <class Range>
using ValueOf = std::remove_const_t<ElementOf<Range>>;

/// A Span, a Buffer, a `std::vector`, a `thrust::device_vector`, and the like.
template <class Range>
concept SpanLike = requires(Range& range) {
  typename ElementOf<Range>;
  range.size();
};

/// A Matrix or a MatrixView.
template <class M>
concept MatrixLike = requires(M& matrix) {
  typename ElementOf<M>;
  matrix.rows();
  matrix.cols();
  matrix.row_stride();
};

/// Whether a view of `T` in `Space` may point at the elements of `Range`.
template <class Range, class T, class Space>
concept Holds = std::same_as<SpaceOf<Range>, Space> &&
                (std::same_as<ElementOf<Range>, T> || std::same_as<const ElementOf<Range>, T>);

}  // namespace detail

/// A pointer and a size in `Space`. Converts from any contiguous container in that space, but not
/// from a temporary one. Elements of a device span can be reached only by device code.
template <class T, class Space>
class Span {
 public:
  using element_type = T;
  using value_type = std::remove_const_t<T>;
  using space_type = Space;

  constexpr Span() = default;

  template <std::integral Size>
  JAGGED_HOST_DEVICE constexpr Span(T* data, Size size)
      : data_(data), size_(static_cast<Index>(size)) {}

  template <class U>
    requires std::same_as<const U, T>
  JAGGED_HOST_DEVICE constexpr Span(const Span<U, Space>& other)
      : Span(other.data(), other.size()) {}

  template <detail::SpanLike Range>
    requires detail::Holds<Range, T, Space>
  constexpr Span(Range& range)
      : Span(detail::PointerTraitsOf<Range>::raw(range.data()), range.size()) {}

  template <class U, std::size_t Size>
    requires detail::Holds<std::span<U, Size>, T, Space>
  constexpr Span(std::span<U, Size>&& other) : Span(other.data(), other.size()) {}

  // A const temporary would otherwise bind to `Range&`.
  template <detail::SpanLike Range, class Advice = detail::advice::keep_the_owner_in_a_variable>
    requires(!std::same_as<Range, Span<value_type, Space>> && !std::same_as<Range, Span>)
  Span(const Range&& temporary) = delete;

  /// The first of the `size()` elements, unless it is `empty()`.
  JAGGED_HOST_DEVICE constexpr T* data() const { return data_; }
  JAGGED_HOST_DEVICE constexpr Index size() const { return size_; }
  JAGGED_HOST_DEVICE constexpr bool empty() const { return size_ == 0; }

  /// @pre `first + count <= size()`.
  JAGGED_HOST_DEVICE constexpr Span subspan(Index first, Index count) const {
    return {data_ + first, count};
  }

  // clang-format off
  /// As in `std::span`, neither this nor `front` and `back` check the bounds.
  constexpr T& operator[](Index i) const requires on_host<Space> { return data_[i]; }
  constexpr T& front() const requires on_host<Space> { return data_[0]; }
  constexpr T& back() const requires on_host<Space> { return data_[size_ - 1]; }
  constexpr T* begin() const requires on_host<Space> { return data_; }
  constexpr T* end() const requires on_host<Space> { return data_ + size_; }
#ifdef JAGGED_GPU_COMPILER
  JAGGED_DEVICE T& operator[](Index i) const requires(!on_host<Space>) { return data_[i]; }
  JAGGED_DEVICE T* begin() const requires(!on_host<Space>) { return data_; }
  JAGGED_DEVICE T* end() const requires(!on_host<Space>) { return data_ + size_; }
#endif

  /// A copy of the elements.
  std::vector<value_type> to_vector() const requires on_host<Space> { return {begin(), end()}; }
  // clang-format on

 private:
  T* data_ = nullptr;
  Index size_ = 0;
};

template <detail::SpanLike Range>
Span(Range&) -> Span<detail::ElementOf<Range>, detail::SpaceOf<Range>>;

}  // namespace jagged

// To std::ranges a Span is like a std::span: cheap to copy, and outlived by its iterators.
template <class T, class Space>
inline constexpr bool std::ranges::enable_view<jagged::Span<T, Space>> = true;
template <class T, class Space>
inline constexpr bool std::ranges::enable_borrowed_range<jagged::Span<T, Space>> = true;
