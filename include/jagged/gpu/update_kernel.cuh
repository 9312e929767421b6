// Sums the runs of a backward pass, and applies a rule to the row of each.
//
// Mapping: a block stages a tile of terms, and splits into groups of lanes as wide as the tile's
//          widest table needs. Each takes an equal share of the terms, wherever the runs begin, and
//          updates in registers the rows whose runs begin there. Rows wider than a warp's registers
//          take a second launch, through scratch.
// Bound:   memory bandwidth. The gradients, weights and states of several terms load together.
// Order:   a run adds the sums of later shares; those of later tiles, which a launch before has
//          made; and the terms of its first share, from last to first. Only a warp's width changes
//          that.
#pragma once

#include <jagged/gpu/detail/last_block.cuh>
#include <jagged/gpu/detail/term_tile.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

template <class Group>
JAGGED_DEVICE void sum_leading_piece(const BackwardArgs& args, int count, int dim, float* out,
                                     TermTile& shared) {
  const TermShare<Group> share(dim, 0, count);
  for (Group group = share.group; group.first_col < dim; group.first_col += Group::max_columns) {
    share.share_head(group, share.end, TermFormat::of(args), shared);
    if (thread() < group.lanes) {
      typename Group::Fragment sum{};
      share.add_heads(sum, thread(), 0, count, shared);
      store_row(group, out, sum);
    }
    sync_block();
  }
}

/// Block `b` fills row `b + 1` of the partial sums, if a run reaches into that tile.
JAGGED_DEFERRED JAGGED_KERNEL(tuning::loop_resident_blocks)
void partials_kernel(JAGGED_IN_PLACE(BackwardArgs) args, const Partials partials) {
  JAGGED_SHARED(TermTile, shared);
  const Terms& terms = args.terms;
  const Index tile = block_index() + 1, first = tile * tile_terms;
  const Index serial = terms.serials[first - 1];
  if (terms.serials[first] != serial || terms.is_spare(serial) || args.gate->closed) return;
  if (block_warp() == block_warps - 1) {  // which a short piece leaves idle
    const Index after =
        warp_first_above(FirstSerials{terms.tables}, 1, terms.num_tables + 1, serial);
    if (warp_lane() == 0) shared.tables_after[0] = after;
  }

  int count = 0;
  bool aligned = true;
  for (int i = thread(); count == i - thread() && i < tile_terms; i += block_threads) {
    const bool ours = first + i < terms.count && terms.serials[first + i] == serial;
    if (ours) {
      const Term term = terms[first + i];
      shared.terms[i] = {args.gradient.row(term.source), term.factor, 0, {}, false};
      aligned &= holds_quads(shared.terms[i].gradient, args.gradient.format);
    }
    count += sync_block_count(ours);
  }
  const Index t = shared.tables_after[0] - 1;
  const BoundTable& table = terms.tables[t];
  if (!args.covers(t) || serial == table.first_serial + table.rows) return;
  const bool plain = aligned && table.dim % 4 == 0 && table.dim <= PlainGroup::max_columns;
  if (sync_block_and(plain)) {
    sum_leading_piece<PlainGroup>(args, count, table.dim, partials[tile], shared);
  } else {
    sum_leading_piece<GeneralGroup>(args, count, table.dim, partials[tile], shared);
  }
}

/// Where the rows of a tile's runs lie, under the first term of each.
template <class Rule>
class StagedRows {
 public:
  /// Returns whether the row is aligned.
  JAGGED_DEVICE bool stage(const UpdateArgs<Rule>& args, int i, Index term, const BoundTable& table,
                           TermTarget target) {
    constexpr bool stateful = element_states<Rule> + row_states<Rule> > 0;
    const RowPlace at = args.place(table, stateful ? args.states[target.table] : TableState{},
                                   target.row, term, element_states<Rule>, row_states<Rule>);
    weights_[i] = at.weights;
    if constexpr (element_states<Rule> > 0) elements_[i] = {at.elements, at.element_plane};
    if constexpr (row_states<Rule> > 0) scalars_[i] = {at.scalars, at.scalar_plane};
    const Format format = args.format(table);
    if (args.trial != nullptr) {
      tags_[i] = to_size(table.first_serial + target.row);
    } else if (format != Format::fp32) {
      tags_[i] = args.noise(target.table, target.row);
    }
    return holds_quads(at.weights, format) && is_aligned(at.elements, sizeof(Quad)) &&
           at.element_plane % 4 == 0;
  }

  JAGGED_DEVICE_INLINE RowPlace place(int i) const {
    const Planes elements = element_states<Rule> > 0 ? elements_[i] : Planes{};
    const Planes scalars = row_states<Rule> > 0 ? scalars_[i] : Planes{};
    return {weights_[i], elements.first, elements.pitch, scalars.first, scalars.pitch};
  }

  JAGGED_DEVICE std::uint64_t noise(int i) const { return tags_[i]; }
  JAGGED_DEVICE Index serial(int i) const { return static_cast<Index>(tags_[i]); }

 private:
  struct alignas(16) Planes {
    float* first;
    Index pitch;
  };

  std::byte* weights_[tile_terms];
  std::uint64_t tags_[tile_terms];  // a trial needs serials, and an update noise
  Planes elements_[element_states<Rule> > 0 ? tile_terms : 1];
  Planes scalars_[row_states<Rule> > 0 ? tile_terms : 1];
};

/// What is read from memory once for a tile, and not for each row.
template <class Rule>
struct RuleInput {
  TermFormat given;
  Prepared<Rule> numbers;
  float unscale;
};

/// Whether this thread's part of a row has passed its trial.
template <class Rule>
JAGGED_DEVICE_INLINE bool is_fit(auto& row, Format format) {
  float misfits = row.own_sum([format](float w, float /*g*/, auto... states) {
    return (fits(w, format) && ... && is_finite(states)) ? 0.0f : 1.0f;
  });
#pragma unroll
  for (int s = 0; s < row_states<Rule>; ++s) misfits += is_finite(row.state(s)) ? 0.0f : 1.0f;
  return misfits == 0;
}

/// Takes the terms `last - k` for `k` in `[0, Count)`, as far as `first`. Adds each to `sum`, and
/// updates a row if its run begins there. Only a PlainGroup takes several, as they share a format.
template <int Count, class Rule, class Group>
JAGGED_DEVICE_INLINE void take_terms(const UpdateArgs<Rule>& args, const RuleInput<Rule>& input,
                                     const Group& lanes, int first, int last,
                                     const TermTile& shared, const StagedRows<Rule>& rows,
                                     typename Group::Fragment& sum) {
  StagedTerm terms[Count];
#pragma unroll
  for (int k = 0; k < Count; ++k) terms[k] = shared.terms[greater(last - k, first)];
  const auto exists = [&](int k) { return last - k >= first; };
  const auto begins = [&](int k) { return exists(k) && terms[k].begins_run; };
  const auto weights_of = [&](int k) { return rows.place(last - k).weights; };
  const Group group = lanes.with_dim(terms[0].dim);
  const Format format = terms[0].format;

  Fragments<Group, Count> gradients, weights, elements[greater(element_states<Rule>, 1)];
  RowScalars<Rule> scalars[Count] = {};
  gradients.load(group, input.given.format, exists, [&](int k) { return terms[k].gradient; });
  weights.load(group, format, begins, weights_of);
#pragma unroll
  for (int s = 0; s < element_states<Rule>; ++s)
    elements[s].load(group, Format::fp32, begins,
                     [&](int k) { return rows.place(last - k).state(s); });
#pragma unroll
  for (int k = 0; k < Count; ++k) {
    if (begins(k)) scalars[k].load(rows.place(last - k));
  }
  input.given.widen_and_clamp(gradients);
  weights.widen(format);

#pragma unroll
  for (int k = 0; k < Count; ++k) {
    add_times(sum, terms[k].factor, gradients[k]);
    if (!begins(k)) continue;
    RowInRegisters<Rule, Group> row{group, scalars[k], weights[k], sum, {}};
#pragma unroll
    for (int s = 0; s < element_states<Rule>; ++s) row.elements[s] = elements[s][k];
    args.apply(row, input.numbers, input.unscale);
    if constexpr (!Group::plain) args.limit_norm(row);
    weights[k] = row.weights;
    sum = {};
    if (args.trial != nullptr) {
      if (!is_fit<Rule>(row, format)) args.trial->spoil(rows.serial(last - k));
      continue;
    }
    const RowPlace place = rows.place(last - k);
#pragma unroll
    for (int s = 0; s < element_states<Rule>; ++s)
      store_row(group, place.state(s), row.elements[s]);
    row.scalars.store(group, place);
  }
  if (args.trial != nullptr) return;
  weights.store(group, format, begins, weights_of, args.stochastic,
                [&](int k) { return rows.noise(last - k); });
}

/// All threads must call it.
template <class Group, class Rule>
JAGGED_DEVICE_INLINE void update_tile(const UpdateArgs<Rule>& args, Index tile,
                                      const Partials& partials, TermTile& shared,
                                      const StagedRows<Rule>& rows) {
  const RuleInput<Rule> input{TermFormat::of(args), args.numbers(), 1 / args.loss_scale()};
  const int count = shared.count;
  const TermShare<Group> share(shared.widest(), shared.next_run(0, count), count);
  const auto row_of = [&](int i) { return share.group.with_dim(shared.terms[i].dim); };
  const int first = shared.next_run(share.begin, share.end);
  share.share_head(row_of(lesser(share.begin, count - 1)), first, input.given, shared);
  if (first == share.end) return;

  // Going backward, a sum starts as what later shares have of the last run.
  const int stop = shared.next_run(share.end, count);
  typename Group::Fragment sum{};
  share.add_heads(sum, thread() + share.group.lanes, share.end, stop, shared);
  if (stop == count) add_later_tiles(sum, row_of(count - 1), partials, tile, shared);
  constexpr int in_flight = Group::plain ? tuning::updated_terms_in_flight : 1;
#pragma unroll 1
  for (int last = share.end - 1; last >= first; last -= in_flight)
    take_terms<in_flight>(args, input, share.group, first, last, shared, rows, sum);
}

template <class Rule>
inline constexpr int update_blocks = element_states<Rule> > 0 ? tuning::element_state_blocks
                                     : row_states<Rule> > 0   ? tuning::row_state_blocks
                                                              : tuning::stateless_blocks;

template <class Rule>
JAGGED_KERNEL(update_blocks<Rule>)
void update_kernel(JAGGED_IN_PLACE(UpdateArgs<Rule>) args, const Partials partials, Faults faults,
                   unsigned* finished_blocks) {
  JAGGED_SHARED(TermTile, shared);
  JAGGED_SHARED(StagedRows<Rule>, rows);
  const bool runs = args.runs();
  for (Index tile = block_index(); runs && tile * tile_terms < args.terms.count;
       tile += grid_blocks()) {
    const bool plain = stage_terms<false>(
        args, tile, shared, [&](int i, const BoundTable& table, TermTarget target) {
          return rows.stage(args, i, tile * tile_terms + i, table, target);
        });
    if (plain) {
      update_tile<PlainGroup>(args, tile, partials, shared, rows);
    } else if (shared.widest() > 0) {
      update_tile<GeneralGroup>(args, tile, partials, shared, rows);
    }
    sync_block();
  }
  if (args.decision.schedule == nullptr) return;
  if ((runs ? is_last_block(finished_blocks) : block_index() == 0) && thread() == 0)
    args.decide(faults);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
