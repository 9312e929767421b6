// The owner of a list.
#pragma once

#include <jagged/core/detail/access.hpp>
#include <jagged/core/executor.hpp>
#include <jagged/core/list.hpp>

namespace jagged {

template <class T, class Space = Host>
class Buffer;

namespace detail {

/// The memory of a Buffer, whatever its elements.
template <class Space>
class Allocation {
 public:
  Allocation() = default;

  JAGGED_NOINLINE Allocation(const Allocator<Space>& allocator, Index count, Index element_bytes)
      : allocator_(allocator),
        bytes_(to_size(checked_product("Buffer: the size in bytes",
                                       require_count("Buffer: size", count), element_bytes))) {
    if (count > 0) data_ = allocator_.resource->allocate(bytes_, allocator_.stream);
  }

  JAGGED_NOINLINE Allocation(Allocation&& other) noexcept { swap(other); }

  JAGGED_NOINLINE ~Allocation() {
    if (data_ != nullptr) allocator_.resource->deallocate(data_, bytes_, allocator_.stream);
  }

  JAGGED_NOINLINE void swap(Allocation& other) noexcept {
    allocator_.resource.swap(other.allocator_.resource);
    std::swap(allocator_.stream, other.allocator_.stream);
    std::swap(bytes_, other.bytes_);
    std::swap(data_, other.data_);
  }

  const Allocator<Space>& allocator() const { return allocator_; }
  std::size_t bytes() const { return bytes_; }
  void* data() const { return data_; }

 private:
  Allocator<Space> allocator_;
  std::size_t bytes_ = 0;
  void* data_ = nullptr;
};

template <class Exec, class Space, SpanLike Range>
Buffer<ValueOf<Range>, Space> clone(const Exec& exec, const Allocator<Space>& allocator,
                                    const Range& range) {
  Buffer<ValueOf<Range>, Space> result(allocator, std::ssize(range), uninitialized);
  jagged::copy(exec, range, result);
  return result;
}

template <class Exec>
using SpaceFor = typename Exec::space_type;

template <class T, class Exec>
Buffer<T, SpaceFor<Exec>> scratch(const Exec& exec, Index size) {
  return {exec.scratch(), size, uninitialized};
}

/// For a host table that its maker fills: a `std::vector` of each type would be slow to compile.
template <class T>
JAGGED_NOINLINE Buffer<T> host_table(Index size) {
  return {host_allocator(), size, uninitialized};
}

/// For a copy to the host, which is only queued.
auto after_waiting(const Executor auto& exec, auto copy) {
  exec.synchronize();
  return copy;
}

}  // namespace detail

/// A fixed number of elements in `Space`. Copyable on the host, move-only on the device. Moving
/// it keeps its views valid. On the device it frees in the order of the stream that it was made
/// on, which must outlive it.
template <class T, class Space>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>);

 public:
  using value_type = T;
  using space_type = Space;

  Buffer() = default;

  Buffer(const Allocator<Space>& allocator, Index size, Uninitialized /*tag*/)
      : parts_(allocator, size, sizeof(T)) {}

  template <ExecutorFor<Space> Exec>
  Buffer(const Exec& exec, Index size, Uninitialized tag) : Buffer(exec.allocator(), size, tag) {}

  /// `size` zeros.
  Buffer(const ExecutorFor<Space> auto& exec, Index size) : Buffer(exec, size, uninitialized) {
    jagged::fill(exec, *this, T{});
  }

  /// A copy of host elements.
  explicit Buffer(List<T> items)
    requires on_host<Space>
      : Buffer(host_allocator(), items.size(), uninitialized) {
    if (!empty()) std::memcpy(data(), items.data(), parts_.bytes());
  }

  Buffer(const Buffer& other)
    requires on_host<Space>
      : Buffer(other.parts_.allocator(), other.size(), uninitialized) {
    if (!empty()) std::memcpy(data(), other.data(), parts_.bytes());
  }

  Buffer(Buffer&&) noexcept = default;

  Buffer& operator=(Buffer other) noexcept {
    parts_.swap(other.parts_);
    return *this;
  }

  /// The first of the `size()` elements, unless it is `empty()`.
  T* data() JAGGED_LIFETIMEBOUND { return static_cast<T*>(parts_.data()); }
  const T* data() const JAGGED_LIFETIMEBOUND { return static_cast<T*>(parts_.data()); }
  Index size() const { return static_cast<Index>(parts_.bytes() / sizeof(T)); }
  bool empty() const { return size() == 0; }

  /// All the elements.
  Span<T, Space> view() JAGGED_LIFETIMEBOUND { return {data(), size()}; }
  Span<const T, Space> view() const JAGGED_LIFETIMEBOUND { return {data(), size()}; }

  // clang-format off
  /// @pre `0 <= i < size()`.
  T& operator[](Index i) requires on_host<Space> { return data()[i]; }
  const T& operator[](Index i) const requires on_host<Space> { return data()[i]; }
  T* begin() requires on_host<Space> { return data(); }
  T* end() requires on_host<Space> { return data() + size(); }
  const T* begin() const requires on_host<Space> { return data(); }
  const T* end() const requires on_host<Space> { return data() + size(); }
  // clang-format on

  /// A copy in the executor's space. Does not wait.
  template <Executor Exec>
  Buffer<T, detail::SpaceFor<Exec>> to(const Exec& exec) const {
    return detail::clone(exec, exec.allocator(), *this);
  }

  /// A copy on the host. Waits for the executor, and throws any error that it has recorded.
  Buffer<T> to_host(const ExecutorFor<Space> auto& exec) const {
    return detail::after_waiting(exec, detail::clone(exec, host_allocator(), *this));
  }

 private:
  friend struct detail::Access;

  detail::Allocation<Space> parts_;
};

}  // namespace jagged
