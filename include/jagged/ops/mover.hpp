// Copies and fills that do not depend on the element type, so that each is compiled once.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <jagged/core/matrix_view.hpp>

namespace jagged::detail {

template <class T>
const std::byte* bytes_of(const T* data) {
  return reinterpret_cast<const std::byte*>(data);
}

template <class T>
std::byte* bytes_of(T* data) {
  return reinterpret_cast<std::byte*>(data);
}

/// Starts a CPU loading `bytes` at `ahead` bytes past `start`, where there need be no memory.
JAGGED_HOST_DEVICE inline void prefetch([[maybe_unused]] const void* start,
                                        [[maybe_unused]] Index ahead,
                                        [[maybe_unused]] Index bytes) {
#ifndef __CUDA_ARCH__
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(start) + to_size(ahead);
  for (std::uintptr_t at = first; at < first + to_size(bytes); at += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(at));  // NOLINT(performance-no-int-to-ptr)
    asm volatile("");                                       // or g++ deletes the loop
  }
#endif
}

/// Moves memory in units of up to 16 bytes: the widest that divides every size and address that it
/// has been shown.
class Mover {
 public:
  void admit(Index bytes) {
    while (bytes % unit_ != 0) unit_ /= 2;
  }

  void admit(const void* address) {
    admit(static_cast<Index>(reinterpret_cast<std::uintptr_t>(address) % 16));
  }

  template <class T, class Space>
  void admit(const MatrixView<T, Space>& matrix) {
    admit(matrix.data());
    admit(matrix.cols() * size_of<T>);
    admit(matrix.row_stride() * size_of<T>);
  }

  /// What `fill` writes. By default, zeros.
  template <class T>
  void set_padding(T value) {
    static_assert(sizeof(Unit) % sizeof(T) == 0 && alignof(T) == sizeof(T), "cannot pad this type");
    for (std::size_t at = 0; at < sizeof(Unit); at += sizeof(T)) {
      __builtin_memcpy(bytes_of(&padding_) + at, &value, sizeof(T));
    }
  }

  JAGGED_HOST_DEVICE Index unit() const { return unit_; }

  template <class T>
  Index units(Index elements) const {
    return elements * size_of<T> / unit_;
  }

  /// Copies units `[first, last)`.
  JAGGED_HOST_DEVICE void copy(std::byte* to, const std::byte* from, Index first,
                               Index last) const {
#ifdef __CUDA_ARCH__
    for (Index i = first; i < last; ++i) put(to + i * unit_, get(from + i * unit_));
#else
    if (first >= last) return;
    __builtin_memcpy(to + first * unit_, from + first * unit_, to_size((last - first) * unit_));
#endif
  }

  /// The same where sizes repeat, so that a CPU predicts a short loop, which then beats a call.
  JAGGED_HOST_DEVICE void copy_often(std::byte* to, const std::byte* from, Index first,
                                     Index last) const {
#ifndef __CUDA_ARCH__
    if (unit_ == 16 && last - first <= 4) {
      for (Index at = first * 16; at < last * 16; at += 16)
        __builtin_memcpy(to + at, from + at, 16);
      return;
    }
#endif
    copy(to, from, first, last);
  }

  JAGGED_HOST_DEVICE void fill(std::byte* to, Index first, Index last) const {
#ifdef __CUDA_ARCH__
    for (Index i = first; i < last; ++i) put(to + i * unit_, padding_);
#else
    if (first >= last) return;
    std::size_t left = to_size((last - first) * unit_);
    to += first * unit_;
    if ((padding_.low | padding_.high) == 0) {
      __builtin_memset(to, 0, left);
      return;
    }
    for (; left > sizeof(Unit); left -= sizeof(Unit), to += sizeof(Unit)) {
      __builtin_memcpy(to, &padding_, sizeof(Unit));
    }
    __builtin_memcpy(to, &padding_, left);
#endif
  }

  /// Copies those of units `[first, last)` that are among the first `available`, and pads the rest.
  JAGGED_HOST_DEVICE void copy_or_fill(std::byte* to, const std::byte* from, Index available,
                                       Index first, Index last) const {
    copy(to, from, first, lesser(last, available));
    fill(to, greater(first, available), last);
  }

  // On a CPU, memcpy's branches on the size cost more than a short bag's copy. These two have none,
  // at the price of touching more than they must. Each returns false if it does not apply.

  /// Copies `bytes`, and garbage after them: `room` bytes may be written, and all before `end`
  /// read.
  JAGGED_HOST_DEVICE static bool copy_short([[maybe_unused]] std::byte* to,
                                            [[maybe_unused]] const std::byte* from,
                                            [[maybe_unused]] Index bytes,
                                            [[maybe_unused]] Index room,
                                            [[maybe_unused]] const std::byte* end) {
#ifndef __CUDA_ARCH__
    constexpr Index size = 64;
    if (bytes <= size && room >= size && end - from >= size) {
      __builtin_memcpy(to, from, size);
      return true;
    }
#endif
    return false;
  }

  /// Writes `total` bytes, of which `bytes` are copied and the rest padded. All before `end` may be
  /// read.
  JAGGED_HOST_DEVICE bool pad_short([[maybe_unused]] std::byte* to,
                                    [[maybe_unused]] const std::byte* from,
                                    [[maybe_unused]] Index bytes, [[maybe_unused]] Index total,
                                    [[maybe_unused]] const std::byte* end) const {
#ifndef __CUDA_ARCH__
    if (total >= 16 && total <= longest_blend && end - from >= total) {
      using Vector = std::uint64_t __attribute__((vector_size(16)));
      const auto load = [](const void* at) {
        Vector vector;
        __builtin_memcpy(&vector, at, 16);
        return vector;
      };
      const Vector padding = load(&padding_);
      const unsigned char* const mask =
          ones_then_zeros.data() + (longest_blend - lesser(bytes, total));
      const auto blend = [&](Index at) {
        const Vector mixed = ((load(from + at) ^ padding) & load(mask + at)) ^ padding;
        __builtin_memcpy(to + at, &mixed, 16);
      };
      for (Index at = 0; at < total - 16; at += 16) blend(at);
      blend(total - 16);
      return true;
    }
#endif
    return false;
  }

 private:
  struct alignas(16) Unit {
    std::uint64_t low, high;
  };

  static constexpr Index longest_blend = 256;
  static constexpr auto ones_then_zeros = [] {
    std::array<unsigned char, 2 * longest_blend> bytes{};
    for (std::size_t i = 0; i < longest_blend; ++i) bytes[i] = 0xff;
    return bytes;
  }();

#ifdef __CUDACC__
  __device__ Unit get(const std::byte* from) const {
    if (unit_ == 16) return *reinterpret_cast<const Unit*>(from);
    if (unit_ == 8) return {*reinterpret_cast<const std::uint64_t*>(from), 0};
    if (unit_ == 4) return {*reinterpret_cast<const std::uint32_t*>(from), 0};
    if (unit_ == 2) return {*reinterpret_cast<const std::uint16_t*>(from), 0};
    return {*reinterpret_cast<const std::uint8_t*>(from), 0};
  }

  __device__ void put(std::byte* to, Unit bits) const {
    if (unit_ == 16) *reinterpret_cast<Unit*>(to) = bits;
    if (unit_ == 8) *reinterpret_cast<std::uint64_t*>(to) = bits.low;
    if (unit_ == 4) *reinterpret_cast<std::uint32_t*>(to) = static_cast<std::uint32_t>(bits.low);
    if (unit_ == 2) *reinterpret_cast<std::uint16_t*>(to) = static_cast<std::uint16_t>(bits.low);
    if (unit_ == 1) *reinterpret_cast<std::uint8_t*>(to) = static_cast<std::uint8_t>(bits.low);
  }
#endif

  Unit padding_{};
  Index unit_ = 16;
};

}  // namespace jagged::detail
