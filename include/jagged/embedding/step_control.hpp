// What decides, in the tables' memory space, whether a step is taken and with which numbers.
#pragma once

#include <cstdint>

#include <jagged/embedding/output_gradient.hpp>

namespace jagged {

struct Progress {
  /// The steps that were taken.
  Index steps = 0;
  /// Those that were not, because their gradient was not finite.
  Index skipped_steps = 0;
  /// Whether the last step was one of those.
  bool last_skipped = false;
};

namespace detail {

template <class Rule>
struct StepControl {
  float learning_rate;
  float loss_scale;
  Progress progress;
  std::int32_t not_finite;
  Gate gate;
  Prepared<Rule> prepared;
};

struct FindNotFinite {
  GivenGradient gradient;
  const Index* rows_in_use;  // or null for all
  std::int32_t* found;

  JAGGED_HOST_DEVICE void operator()(Index row, Index first, Index last, Faults /*faults*/) const {
    if (rows_in_use != nullptr && row >= *rows_in_use) return;
    const std::byte* const start =
        gradient.data + row * gradient.stride * element_bytes(gradient.format);
    const bool any = gradient.format == Format::fp32 ? any_of<float>(start, first, last, 0x7f800000)
                     : gradient.format == Format::fp16
                         ? any_of<Half>(start, first, last, 0x7c00)
                         : any_of<BFloat16>(start, first, last, 0x7f80);
    if (any) raise_flag(found);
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
  std::int32_t* found;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    if (!is_finite(terms[i].factor)) raise_flag(found);
  }
};

template <class Rule>
struct BeginStep {
  Rule rule;
  Admission admission;
  StepControl<Rule>* control;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const {
    Progress& progress = control->progress;
    const bool admitted = admission(faults);
    progress.last_skipped = admitted && control->not_finite != 0;
    control->not_finite = 0;
    const bool open = admitted && !progress.last_skipped;
    progress.skipped_steps += progress.last_skipped ? 1 : 0;
    progress.steps += open ? 1 : 0;
    control->gate = {open, control->loss_scale, progress.steps};
    if (open) control->prepared = detail::prepare(rule, {control->learning_rate, progress.steps});
  }
};

struct UndoStep {
  const Gate* gate;
  Progress* progress;
  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const { progress->steps -= gate->open ? 1 : 0; }
};

}  // namespace detail
}  // namespace jagged
