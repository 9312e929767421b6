// What a back end's backward kernels are given.
//
// Every backward pass is a list of *terms*, each a row of some gradient times a factor, sorted by
// the serial of the table row that it belongs to. A back end sums each run of equal serials and
// applies a rule to that row, once.
//
// It cuts the list into chunks of a fixed size. The piece of a run that reaches into a chunk from
// the one before is summed first, on its own; the chunk in which the run begins then adds those
// partial sums to its own. So all threads share a frequent id, yet no order depends on them.
#pragma once

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/backend/detail/norm.hpp>
#include <jagged/backend/detail/random.hpp>
#include <jagged/backend/feature.hpp>
#include <jagged/backend/rule.hpp>
#include <jagged/backend/trial.hpp>

namespace jagged::detail {

/// One word, so that a sort can carry it.
struct Term {
  std::uint32_t source;  // see GradientRows
  float factor;
};

struct alignas(16) GradientBlock {
  Index offset;  // in elements
  Index stride;  // added to the gradient's own
};

/// A gradient of any layout, as blocks of rows. The low bits of a source choose the block, and the
/// others its row; so terms can be made before the gradient's address, stride or type is known.
struct GradientRows {
  const std::byte* data;
  Format format;
  Index stride;                 // in elements
  const GradientBlock* blocks;  // or null for one block, at the start
  int block_bits;
  float limit;         // each element, once unscaled, is clamped to this; 0 for no limit
  bool scaled = true;  // whether it still carries the loss scale

  JAGGED_HOST_DEVICE Index block_of(std::uint32_t source) const {
    return source & ((Index{1} << block_bits) - 1);
  }

  JAGGED_HOST_DEVICE GradientBlock block(Index number) const {
    return blocks != nullptr ? blocks[number] : GradientBlock{0, 0};
  }

  JAGGED_HOST_DEVICE const std::byte* row(std::uint32_t source) const {
    const GradientBlock own = block(block_of(source));
    return data + (own.offset + (Index{source} >> block_bits) * (own.stride + stride)) *
                      element_bytes(format);
  }
};

struct FirstSerials {
  const BoundTable* tables;
  JAGGED_HOST_DEVICE Index operator[](Index table) const { return tables[table].first_serial; }
};

struct Terms {
  IndexArray serials;
  IndexArray words;  // Terms, or in 32 bits only the sources of such whose factors are all 1
  Index count;
  const BoundTable* tables;  // and one more, with no rows, whose serial the unused terms have
  Index num_tables;
  Index widest;

  JAGGED_HOST_DEVICE Term operator[](Index i) const {
    if (words.is_wide()) return bit_cast<Term>(words.as<Index>()[i]);
    return {words.as<std::uint32_t>()[i], 1};
  }

  JAGGED_HOST_DEVICE bool is_spare(Index serial) const {
    return serial == tables[num_tables].first_serial;
  }

  JAGGED_HOST_DEVICE Index table_of(Index serial) const {
    return first_above(FirstSerials{tables}, Index{1}, num_tables + 1, serial) - 1;
  }

  /// The end of the run that holds term `i`. Gallops, as most runs are short.
  JAGGED_HOST_DEVICE Index end_of_run(Index i) const {
    return gallop_above(serials, i + 1, count, serials[i]);
  }
};

/// An optimizer's state for one table: planes of floats, one for each of the rule's states.
struct TableState {
  float* elements = nullptr;  // [state][row][column]
  Index stride = 0;
  Index plane = 0;           // from one state to the next, which may lie before it
  float* scalars = nullptr;  // [state][row]
  std::uint64_t noise = 0;
  Index first_row = 0;  // in the whole table, if this is a shard
  Index first_col = 0;
  std::int16_t element_states = 0;
  std::int16_t row_states = 0;
  std::int32_t group = 0;  // of tables with one rule
  bool frozen = false;
  float* cached = nullptr;  // any cache of `elements`, in their layout
  const std::int32_t* slot_of = nullptr;

  JAGGED_HOST_DEVICE float* elements_of(Index row) const {
    return slot_of != nullptr ? cached + slot_of[row] * stride : elements + row * stride;
  }

  /// The seed of one row's stochastic rounding, which adds each column to the low half.
  JAGGED_HOST_DEVICE std::uint64_t row_noise(std::uint64_t table_noise, Index row) const {
    const std::uint64_t seed = mix(table_noise, first_row + row);
    return seed >> 32 << 32 | static_cast<std::uint32_t>(seed + to_size(first_col));
  }
};

/// One of some labels that each end in a NUL.
JAGGED_HOST_DEVICE inline const char* nth_label(const char* labels, Index number) {
  for (Index skipped = 0; skipped < number; ++labels) skipped += *labels == '\0' ? 1 : 0;
  return labels;
}

/// One row that a rule is applied to.
struct RowPlace {
  std::byte* weights;
  float* elements;
  Index element_plane;
  float* scalars;
  Index scalar_plane;

  JAGGED_HOST_DEVICE float* state(int which) const { return elements + which * element_plane; }
};

/// All that does not depend on the rule.
struct BackwardArgs {
  Terms terms;
  GradientRows gradient;
  const Gate* gate;
  // The terms of other tables are another pass's.
  Index first_table = 0;
  Index last_table = INT64_MAX;
  std::int32_t group = -1;             // or -1 for any
  const Step* step = nullptr;          // or null, for a rule that ignores it and writes fp32
  const TableState* states = nullptr;  // or null, for a rule with no state that writes fp32
  bool stochastic = false;
  bool has_fp16 = false;        // among the tables
  bool has_caches = false;      // likewise, so that a GPU need not read `slot_of`
  bool trusts_moments = false;  // the rule's `reach` does
  float max_norm = 0;           // or 0
  Trial* trial = nullptr;  // unless null, rows are not stored, and those not finite are noted here
  Decision decision = {};  // unless it has no schedule, a back end calls `decide` after all rows
  float* partials = nullptr;  // from `sum_partials`, if that was called ahead
  // Unless null, the run that begins at term `i` goes not to its table but `slots[i]` strides on.
  const Index* slots = nullptr;
  float* slot_rows = nullptr;
  Index slot_stride = 0;

  JAGGED_HOST_DEVICE bool covers(Index t) const {
    return first_table <= t && t < last_table && (group < 0 || states[t].group == group);
  }
  JAGGED_HOST_DEVICE float loss_scale() const { return gradient.scaled ? gate->loss_scale : 1; }

  JAGGED_HOST_DEVICE Format format(const BoundTable& table) const {
    return slots != nullptr ? Format::fp32 : table.format;
  }

  JAGGED_HOST_DEVICE std::byte* weights(const BoundTable& table, Index row, Index term) const {
    if (slots != nullptr)
      return reinterpret_cast<std::byte*>(slot_rows + slots[term] * slot_stride);
    return table.row(row);
  }

  JAGGED_HOST_DEVICE RowPlace place(const BoundTable& table, const TableState& state, Index row,
                                    Index term, int element_states, int row_states) const {
    RowPlace at{weights(table, row, term), nullptr, 0, nullptr, table.rows};
    if (element_states > 0) {
      at.elements = state.elements_of(row);
      at.element_plane = state.plane;
    }
    if (row_states > 0) at.scalars = state.scalars + row;
    return at;
  }

  /// Closes the step's gate if its trials found a row that would not be finite.
  JAGGED_HOST_DEVICE void decide(Faults faults) const {
    if (!decision.refuses()) return;
    const Index serial = decision.schedule->trial.first_spoiled(), t = terms.table_of(serial);
    faults.report(FaultKind::value, 0, nth_label(decision.labels, t),
                  "row # or its state would not be finite, so nothing was changed; lower the "
                  "learning rate, or set check_finite to skip such steps",
                  states[t].first_row + serial - terms.tables[t].first_serial);
  }

  /// What the seeds of a table's stochastic rounding share in this step.
  JAGGED_HOST_DEVICE std::uint64_t table_noise(Index t) const {
    return mix(states[t].noise, step->count);
  }

  JAGGED_HOST_DEVICE std::uint64_t noise(Index t, Index row) const {
    return states[t].row_noise(table_noise(t), row);
  }
};

template <class Rule>
struct UpdateArgs : BackwardArgs {
  Rule rule;
  const Prepared<Rule>* prepared;  // or null, for a rule that ignores it

  /// Whether there is anything to do: the input is good, and a trial is of a suspect step.
  JAGGED_HOST_DEVICE bool runs() const {
    return !gate->closed &&
           (trial == nullptr || trial->suspect.value != 0 || !(reach(terms.count) < 0x1p60f));
  }

  /// How far the step can move a weight whose row has so many terms (backend/rule.hpp).
  JAGGED_HOST_DEVICE float reach([[maybe_unused]] Index count) const {
    if (trusts_moments && trial->foreign_moments) return unbounded;
    if constexpr (requires { rule.reach(*step, 0.0f, 0.0f); }) {
      const float scaled =
          trial->gradient * trial->repeats * trial->factor * static_cast<float>(count);
      const float sum = scaled / gate->loss_scale;
      const float move = rule.reach(*step, sum, static_cast<float>(terms.widest));
      const bool finite = is_finite(scaled) && is_finite(sum) && is_finite(move);
      if (finite && scaled < 0x1p120f && sum >= 0 && sum < 0x1p40f && gate->loss_scale > 0x1p-120f)
        return move;
    }
    return unbounded;
  }

  JAGGED_HOST_DEVICE Prepared<Rule> numbers() const {
    return prepared != nullptr ? *prepared : Prepared<Rule>{};
  }

  JAGGED_GENERIC void apply(auto& row, Prepared<Rule> for_step, float unscale) const {
    const Rule formula = rule;  // a copy, which the stores cannot alias
    if (unscale != 1) row.each([=](auto& /*w*/, auto& g, auto&...) { g *= unscale; });
    formula(row, for_step);
  }

  /// Follows `apply`.
  JAGGED_GENERIC void limit_norm(auto& row) const {
    if (max_norm == 0) return;
    const float norm = small_norm<0>(row), most = max_norm * norm_unit;
    if (norm > most) row.each([shrink = most / norm](auto& w, auto&...) { w *= shrink; });
  }
};

/// For each term, unsorted: `out[i]` = its factor times the dot product of its gradient row and its
/// table row, or 0 if it has none.
struct DotArgs {
  Terms terms;
  GradientRows gradient;
  const Gate* gate;
  float* out;
};

}  // namespace jagged::detail
