// The owner of a list.
#pragma once

#include <concepts>
#include <cstring>
#include <type_traits>
#include <utility>

#include <jagged/core/executor.hpp>
#include <jagged/core/list.hpp>

namespace jagged {

/// A fixed number of elements in `Space`. Copyable on the host, move-only on the device. Moving
/// it keeps its views valid. On the device it frees in the order of the stream that it was made
/// on, which must outlive it.
template <class T, class Space = Host>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>);
  static constexpr bool on_host = std::same_as<Space, Host>;

 public:
  using value_type = T;
  using space_type = Space;

  Buffer() = default;

  Buffer(Allocator<Space> allocator, Index size, Uninitialized /*tag*/)
      : allocator_(std::move(allocator)), size_(detail::require_count("Buffer: size", size)) {
    detail::checked_product("Buffer: the size in bytes", size, detail::size_of<T>);
    if (size > 0)
      data_ = static_cast<T*>(allocator_.resource->allocate(bytes(), allocator_.stream));
  }

  template <ExecutorFor<Space> Exec>
  Buffer(const Exec& exec, Index size, Uninitialized tag) : Buffer(exec.allocator(), size, tag) {}

  /// `size` zeros.
  template <ExecutorFor<Space> Exec>
  Buffer(const Exec& exec, Index size) : Buffer(exec, size, uninitialized) {
    jagged::fill(exec, *this, T{});
  }

  /// A copy of host elements.
  explicit Buffer(List<T> items)
    requires on_host
      : Buffer(host_allocator(), items.size(), uninitialized) {
    if (size_ > 0) std::memcpy(data_, items.data(), bytes());
  }

  Buffer(const Buffer& other)
    requires on_host
      : Buffer(other.allocator_, other.size_, uninitialized) {
    if (size_ > 0) std::memcpy(data_, other.data_, bytes());
  }

  Buffer(Buffer&& other) noexcept { swap(other); }

  Buffer& operator=(Buffer other) noexcept {
    swap(other);
    return *this;
  }

  ~Buffer() {
    if (data_ != nullptr) allocator_.resource->deallocate(data_, bytes(), allocator_.stream);
  }

  T* data() { return data_; }
  const T* data() const { return data_; }
  Index size() const { return size_; }
  bool empty() const { return size_ == 0; }

  Span<T, Space> view() { return {data_, size_}; }
  Span<const T, Space> view() const { return {data_, size_}; }

  // clang-format off
  T& operator[](Index i) requires on_host { return data_[i]; }
  const T& operator[](Index i) const requires on_host { return data_[i]; }
  T* begin() requires on_host { return data_; }
  T* end() requires on_host { return data_ + size_; }
  const T* begin() const requires on_host { return data_; }
  const T* end() const requires on_host { return data_ + size_; }
  // clang-format on

  /// A copy in the executor's space. Does not wait.
  template <Executor Exec>
  Buffer<T, typename Exec::space_type> to(const Exec& exec) const;

  /// A copy on the host. Waits for the executor, and throws any error that it has recorded.
  template <ExecutorFor<Space> Exec>
  Buffer<T> to_host(const Exec& exec) const;

 private:
  std::size_t bytes() const { return detail::to_size(size_) * sizeof(T); }

  void swap(Buffer& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  Allocator<Space> allocator_;
  T* data_ = nullptr;
  Index size_ = 0;
};

namespace detail {

template <class Exec, class Space, SpanLike Range>
Buffer<ValueOf<Range>, Space> clone(const Exec& exec, Allocator<Space> allocator,
                                    const Range& range) {
  Buffer<ValueOf<Range>, Space> result(std::move(allocator), static_cast<Index>(range.size()),
                                       uninitialized);
  jagged::copy(exec, range, result);
  return result;
}

/// Copies a host table that a call has built for its kernels, and may destroy on return. A back
/// end whose copies can read their source later supplies `upload_bytes`.
template <class Exec, class Space, SpanLike Range>
Buffer<ValueOf<Range>, Space> upload(const Exec& exec, Allocator<Space> allocator,
                                     const Range& table) {
  if constexpr (requires { upload_bytes(exec, nullptr, nullptr, Index{}); }) {
    Buffer<ValueOf<Range>, Space> result(std::move(allocator), static_cast<Index>(table.size()),
                                         uninitialized);
    upload_bytes(exec, table.data(), result.data(), result.size() * size_of<ValueOf<Range>>);
    return result;
  } else {
    return detail::clone(exec, std::move(allocator), table);
  }
}

}  // namespace detail

template <class T, class Space>
template <Executor Exec>
Buffer<T, typename Exec::space_type> Buffer<T, Space>::to(const Exec& exec) const {
  return detail::clone(exec, exec.allocator(), *this);
}

template <class T, class Space>
template <ExecutorFor<Space> Exec>
Buffer<T> Buffer<T, Space>::to_host(const Exec& exec) const {
  Buffer<T> result = detail::clone(exec, host_allocator(), *this);
  exec.synchronize();
  return result;
}

}  // namespace jagged
