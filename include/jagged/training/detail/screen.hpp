// Clears a step without a trial, if the largest value of its gradient allows (backend/trial.hpp).
#pragma once

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/ops/detail/find_largest.hpp>
#include <jagged/training/detail/output_gradient.hpp>

namespace jagged::detail {

/// Returns the bits of a float that no element exceeds. Magnitudes order as their bits do, with the
/// NaNs on top. It reads only the upper 16 of each element, whose maximum is cheap everywhere.
struct MeasureGradient {
  /// The items of the loop are pieces of rows.
  static constexpr Index piece_bytes = 16;

  const std::byte* data;
  Format format;
  Index row_bytes;
  Index stride;
  // Unless null, only so many times `entry_bytes` of all the rows' bytes count.
  const Index* entries;
  Index entry_bytes;

  JAGGED_HOST_DEVICE Index pieces_per_row() const { return ceil_div(row_bytes, piece_bytes); }

  template <int Step>
  JAGGED_HOST_DEVICE unsigned operator()(Index first, Index last, Stride<Step> /*stride*/,
                                         Faults /*faults*/) const {
    const Index in_use = entries != nullptr ? *entries * entry_bytes : INT64_MAX;
    const unsigned top =
        largest_of_rows<Step>(first, last, pieces_per_row(), [&](Index row, Index from, Index to) {
          const Index end = lesser(lesser(to * piece_bytes, row_bytes), in_use - row * row_bytes);
          return upper_bits<Step>(data + row * stride, from * piece_bytes, end);
        });
    const float as_half = bit_cast<Half>(static_cast<std::uint16_t>(top));
    return format == Format::fp16 ? bit_cast<std::uint32_t>(as_half) : top << 16 | 0xffff;
  }

  /// Of every Step-th piece among the bytes `[at, end)` of a row.
  template <int Step>
  JAGGED_HOST_DEVICE unsigned upper_bits(const std::byte* row, Index at, Index end) const {
    const int size = element_bytes(format);
    const int upper = std::endian::native == std::endian::little ? size - 2 : 0;
    unsigned top = 0;
#ifdef __CUDA_ARCH__
    if (is_aligned(row, piece_bytes)) {
      constexpr int block = Stride<Step>::block;
      const auto whole = static_cast<int>(greater<Index>(end - at + (Step - 1) * piece_bytes, 0) /
                                          (Step * piece_bytes));
      uint4 pieces[block];
      for (int k = 0; k < block; ++k)
        pieces[k] = k < whole ? reinterpret_cast<const uint4*>(row + at)[k * Step] : uint4{};
      const unsigned mask = size == 2 ? 0x7fff7fff : 0x7fff0000;
      for (const uint4& piece : pieces) {
        top = __vmaxu2(top, __vmaxu2(__vmaxu2(piece.x & mask, piece.y & mask),
                                     __vmaxu2(piece.z & mask, piece.w & mask)));
      }
      top = greater(top >> 16, top & 0xffff);
      at += whole * (Step * piece_bytes);
    }
#elif !defined(JAGGED_DEVICE_CODE)
    // NOLINTNEXTLINE(modernize-use-using): nvcc drops the attribute from an alias
    typedef std::int16_t Words __attribute__((vector_size(16)));
    const auto larger = [](Words a, Words b) { return a > b ? a : b; };
    const auto load = [&](int offset) {
      Words words;
      __builtin_memcpy(&words, row + at + offset, sizeof words);
      return words & 0x7fff;
    };
    Words tops{};
    for (; Step == 1 && end - at >= 64; at += 64) {
      prefetch<Cache::l2>(row + at, 8192);
      tops = larger(tops, larger(larger(load(0), load(16)), larger(load(32), load(48))));
    }
    for (int i = upper / 2; i < 8; i += size / 2)
      top = greater(top, static_cast<unsigned>(tops[i]));
#endif
    for (; at < end; at += Step * piece_bytes) {
      JAGGED_NO_UNROLL
      for (Index i = at; i < lesser(at + piece_bytes, end); i += size)
        top = greater(top, load_unaligned<std::uint16_t>(row + i + upper) & 0x7fffU);
    }
    return top;
  }
};

/// Calls `then` as `find_largest` does. Only the first `*rows_in_use` count, unless that is null.
template <class Exec, class Then>
void measure_gradient(const Exec& exec, const GivenGradient& grad, const Index* rows_in_use,
                      const Then& then) {
  const Index size = element_bytes(grad.format);
  const bool one_row = grad.stride == grad.cols;
  const MeasureGradient measure{
      grad.data,          grad.format, (one_row ? grad.rows : 1) * grad.cols * size,
      grad.stride * size, rows_in_use, grad.cols * size};
  find_largest(exec, (one_row ? 1 : grad.rows) * measure.pieces_per_row(),
               MeasureGradient::piece_bytes, measure, then);
}

struct MeasureFactors {
  Terms terms;

  template <int Step>
  JAGGED_HOST_DEVICE unsigned operator()(Index first, Index last, Stride<Step> /*stride*/,
                                         Faults /*faults*/) const {
    unsigned largest = 0;
    for (Index i = first; i < last; i += Step)
      largest = greater(largest, bit_cast<std::uint32_t>(terms[i].factor) & INT32_MAX);
    return largest;
  }
};

/// Raises one of a trial's bounds to what was measured.
struct RaiseBound {
  float* bound;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, unsigned bits, Faults /*faults*/) const {
    *bound = bit_cast<float>(greater(bit_cast<std::uint32_t>(*bound), bits));
  }
};

/// A move of less than half the last unit of a format's largest number is safe from any weight.
/// That is far in fp32 and bf16, but only 16 in fp16, which the sum of a frequent id may exceed. So
/// for fp16 tables every `spacing`th term looks at its run, and if that is long, at its weights.
template <class Rule>
struct SuspectFp16 {
  static constexpr Index spacing = 16;
  UpdateArgs<Rule> args;

  JAGGED_HOST_DEVICE void operator()(Index k) const {
    if (!args.gate->closed && !fits_fp16(k * spacing)) args.trial->suspect.raise_to(1);
  }

  JAGGED_HOST_DEVICE bool fits_fp16(Index i) const {
    constexpr float always_safe = 15, largest = 65504;
    const Terms& terms = args.terms;
    if (i == 0 && args.reach(2 * spacing) >= always_safe) return false;
    const Index serial = terms.serials[i];
    // A run that holds only one of these terms is short. Others are seen from their first.
    if (i + spacing >= terms.count || terms.serials[i + spacing] != serial) return true;
    if (i > 0 && terms.serials[i - spacing] == serial) return true;
    const Index t = terms.table_of(serial);
    const BoundTable& table = terms.tables[t];
    const Index row = serial - table.first_serial;
    if (table.format != Format::fp16 || row == table.rows || args.states[t].frozen) return true;
    const float move = args.reach(terms.end_of_run(i) - i + spacing);
    const auto* const weights = reinterpret_cast<const Half*>(table.row(row));
    JAGGED_NO_UNROLL
    for (Index col = 0; move >= always_safe && col < table.dim; ++col) {
      if (math::abs<float>(weights[col]) + 2 * move > largest) return false;
    }
    return true;
  }
};

}  // namespace jagged::detail
