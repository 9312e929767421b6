// Looks for what is not finite in a gradient, before any row changes.
#pragma once

#include <jagged/training/detail/output_gradient.hpp>

namespace jagged::detail {

struct FindNotFinite {
  GivenGradient gradient;
  const Index* rows_in_use;  // or null for all
  Gate* gate;

  JAGGED_HOST_DEVICE void operator()(Index row, Index first, Index last, Faults /*faults*/) const {
    if (rows_in_use != nullptr && row >= *rows_in_use) return;
    const std::byte* const start =
        gradient.data + row * gradient.stride * element_bytes(gradient.format);
    const std::uint32_t exponent = gradient.format == Format::fp16 ? 0x7c00 : 0x7f80;
    const bool any = gradient.format == Format::fp32 ? any_of<float>(start, first, last, 0x7f800000)
                                                     : any_of<Half>(start, first, last, exponent);
    if (any) gate->close();
  }

  /// By the bits, which no compiler flag can assume away, in blocks that compilers vectorize.
  template <class T>
  JAGGED_HOST_DEVICE static bool any_of(const std::byte* row, Index first, Index last,
                                        std::uint32_t exponent) {
    using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>;
    const T* const elements = reinterpret_cast<const T*>(row);
    const auto is_special = [&](Index i) {
      return (bit_cast<Word>(elements[i]) & exponent) == exponent;
    };
    constexpr int block = 32;
    int any = 0;
    for (; last - first >= block; first += block) {
      for (int i = 0; i < block; ++i) any |= is_special(first + i);
    }
    for (; first < last; ++first) any |= is_special(first);
    return any != 0;
  }
};

/// A per-id weight that is not finite spoils a row's gradient as surely.
struct FindNotFiniteFactors {
  Terms terms;
  Gate* gate;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    if (!is_finite(terms[i].factor)) gate->close();
  }
};

/// Closes `gate` if there is any. Only the first `*rows_in_use` count, unless that is null.
template <class Exec>
void screen_gradient(const Exec& exec, const GivenGradient& grad, const Index* rows_in_use,
                     const Terms& terms, Gate* gate) {
  const GivenGradient rows =
      grad.flat ? GivenGradient{grad.data, grad.format, 1, grad.rows, 0, false} : grad;
  for_rows(exec, rows.rows, rows.cols, 4, FindNotFinite{rows, rows_in_use, gate});
  for_each_index(exec, terms.count, FindNotFiniteFactors{terms, gate});
}

}  // namespace jagged::detail
