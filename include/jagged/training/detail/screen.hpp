// Clears a step without a trial, if the largest value of its gradient allows (backend/trial.hpp).
#pragma once

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/training/detail/output_gradient.hpp>

namespace jagged::detail {

/// Reads only the upper 16 bits of each element, whose maximum is one instruction everywhere.
struct MeasureGradient {
  GivenGradient gradient;
  const Index* rows_in_use;  // or null for all
  Maximum* largest;

  JAGGED_HOST_DEVICE void operator()(Index row, Index first, Index last, Faults /*faults*/) const {
    if (rows_in_use != nullptr && row >= *rows_in_use) return;
    const int size = element_bytes(gradient.format);
    const int upper = std::endian::native == std::endian::little ? size - 2 : 0;
    const std::byte* at = gradient.data + (row * gradient.stride + first) * size;
    const std::byte* const end = at + (last - first) * size;
    int top = 0;
#ifndef __CUDA_ARCH__
    // NOLINTNEXTLINE(modernize-use-using): nvcc drops the attribute from an alias
    typedef std::int16_t Words __attribute__((vector_size(16)));
    const auto larger = [](Words a, Words b) { return a > b ? a : b; };
    const auto load = [&](int offset) {
      Words words;
      __builtin_memcpy(&words, at + offset, sizeof words);
      return words & 0x7fff;
    };
    Words tops{};
    for (; end - at >= 64; at += 64) {
      prefetch<Cache::l2>(at, 8192);
      tops = larger(tops, larger(larger(load(0), load(16)), larger(load(32), load(48))));
    }
    for (int i = upper / 2; i < 8; i += size / 2) top = greater<int>(top, tops[i]);
#endif
    for (; at < end; at += size)
      top = greater(top, load_unaligned<std::int16_t>(at + upper) & 0x7fff);
    const float as_half = bit_cast<Half>(static_cast<std::uint16_t>(top));
    largest->raise_to(gradient.format == Format::fp16
                          ? bit_cast<std::uint32_t>(as_half)
                          : static_cast<std::uint32_t>(top) << 16 | 0xffff);
  }
};

/// Only the first `*rows_in_use` count, unless that is null.
template <class Exec>
void measure_gradient(const Exec& exec, const GivenGradient& grad, const Index* rows_in_use,
                      Maximum* largest) {
  const GivenGradient rows =
      grad.flat ? GivenGradient{grad.data, grad.format, 1, grad.rows, 0, false} : grad;
  for_rows(exec, rows.rows, rows.cols, 4, MeasureGradient{rows, rows_in_use, largest});
}

struct MeasureFactors {
  Terms terms;
  Maximum* largest;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    largest->raise_to(bit_cast<std::uint32_t>(terms[i].factor) & INT32_MAX);
  }
};

/// Opens the trial's gate unless the rule's `reach` shows that no row can overflow.
///
/// A move of less than half the last unit of a format's largest number is safe from any weight.
/// That is far in fp32 and bf16, but only 16 in fp16, which the sum of a frequent id may exceed. So
/// for fp16 tables every `spacing`th term looks at its run, and if that is long, at its weights.
template <class Rule>
struct SuspectStep {
  static constexpr Index spacing = 16;
  BackwardArgs args;
  Rule rule;
  const Gate* step_gate;

  JAGGED_HOST_DEVICE void operator()(Index k) const {
    if (step_gate->closed) return;
    if (k == 0 ? !(reach(args.terms.count) < 0x1p60f) : !fits_fp16((k - 1) * spacing))
      args.trial->gate.open();
  }

  /// Of a row with so many terms.
  JAGGED_HOST_DEVICE float reach([[maybe_unused]] Index terms) const {
    if constexpr (requires { Rule::reach_trusts_state; }) {
      if (args.foreign_state) return 0x1p127f;
    }
    if constexpr (requires { rule.reach(*args.step, 0.0f, 0.0f); }) {
      const Trial& trial = *args.trial;
      const float scaled = trial.gradient.as_float() * trial.repeats * trial.factor.as_float() *
                           static_cast<float>(terms);
      const float gradient = scaled / step_gate->loss_scale;
      const float move = rule.reach(*args.step, gradient, static_cast<float>(args.terms.widest));
      const bool finite = is_finite(scaled) && is_finite(gradient) && is_finite(move);
      if (finite && scaled < 0x1p120f && gradient >= 0 && gradient < 0x1p40f &&
          step_gate->loss_scale > 0x1p-120f)
        return move;
    }
    return 0x1p127f;
  }

  JAGGED_HOST_DEVICE bool fits_fp16(Index i) const {
    constexpr float always_safe = 15, largest = 65504;
    const Terms& terms = args.terms;
    if (i == 0 && reach(2 * spacing) >= always_safe) return false;
    const Index serial = terms.serials[i];
    // A run that holds only one of these terms is short. Others are seen from their first.
    if (i + spacing >= terms.count || terms.serials[i + spacing] != serial) return true;
    if (i > 0 && terms.serials[i - spacing] == serial) return true;
    const BoundTable& table = terms.tables[terms.table_of(serial)];
    const Index row = serial - table.first_serial;
    if (table.format != Format::fp16 || row == table.rows) return true;
    const float move = reach(terms.end_of_run(i) - i + spacing);
    const auto* const weights =
        reinterpret_cast<const Half*>(table.weights + row * table.row_stride);
    JAGGED_NO_UNROLL
    for (Index col = 0; move >= always_safe && col < table.dim; ++col) {
      if (math::abs<float>(weights[col]) + 2 * move > largest) return false;
    }
    return true;
  }
};

}  // namespace jagged::detail
