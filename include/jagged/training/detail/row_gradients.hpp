// The contents of a SparseGradient.
//
// Each addition is summed into a part of its own. Once the later parts are as large as the first,
// all are merged into that: so n additions take time in proportion to n.
#pragma once

#include <jagged/training/detail/summed_rows.hpp>

namespace jagged::detail {

template <class Space>
struct RowGradients {
  SharedTables<Space> tables;
  Index unit;                // the greatest width that divides every table's
  Buffer<Gate, Space> gate;  // whose rows are `added`, unless a graph is replayed without a clear
  std::vector<SummedRows<Space>> parts = std::vector<SummedRows<Space>>(1);
  Index used = 0;
  Index later_floats = 0;  // in all parts but the first
  Index added = 0;

  Span<const SummedRows<Space>> in_use() const { return {parts.data(), used}; }

  Terms terms_of(const SummedRows<Space>& part) const {
    return {part.serials.data(),     part.words.data(), part.count,
            tables->uploaded.data(), tables->size(),    tables->widest};
  }
};

template <class Exec>
void clear_sums(const Exec& exec, RowGradients<SpaceFor<Exec>>& sums) {
  jagged::fill(exec, sums.parts.front().offsets, 0);
  jagged::fill(exec, sums.gate, Gate{});
  sums.parts.front().count = sums.parts.front().floats = 0;
  sums.used = sums.later_floats = sums.added = 0;
}

template <class Exec>
RowGradients<SpaceFor<Exec>> zero_sums(const Exec& exec,
                                       const SharedTables<SpaceFor<Exec>>& tables) {
  Index unit = greater<Index>(tables->widest, 1);
  for (const auto& table : tables->views) {
    for (Index rest = table.dim(); rest > 0;) unit = std::exchange(rest, unit % rest);
  }
  RowGradients<SpaceFor<Exec>> sums{tables, unit, {exec, 1, uninitialized}};
  sums.parts.front().offsets = {exec, tables->size() + 1, uninitialized};
  clear_sums(exec, sums);
  return sums;
}

/// Copies a part's terms, for values that have moved up by `shift` units.
struct ShiftTerms {
  Terms terms;
  Index first;
  Index shift;
  TermWriter out;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    out.set(first + i, terms.serials[i], terms[i].source + shift, 1);
  }
};

/// `out` may be one of the parts.
template <class Exec, class Space>
void merge_parts(const Exec& exec, const Allocator<Space>& allocator,
                 const RowGradients<Space>& sums, Span<const SummedRows<Space>> parts,
                 SummedRows<Space>& out) {
  [[maybe_unused]] const Use use(exec, sums.tables->order);
  Index count = 0, floats = 0;
  for (const SummedRows<Space>& part : parts) count += part.count, floats += part.floats;
  block_bits("SparseGradient::add", 1, floats / sums.unit);
  auto values = scratch<float>(exec, floats);
  TermList<Space> list;
  const TermWriter writer = list.reset(exec.scratch(), table_list(*sums.tables), count);
  count = floats = 0;
  for (const SummedRows<Space>& part : parts) {
    jagged::copy(exec, part.values.view().subspan(0, part.floats),
                 values.view().subspan(floats, part.floats));
    for_each_index(exec, part.count,
                   ShiftTerms{sums.terms_of(part), count, floats / sums.unit, writer});
    count += part.count, floats += part.floats;
  }
  list.sort(exec);
  const auto open = upload(exec, List<Gate>{Gate{}});
  sum_rows(exec, allocator, *sums.tables, sums.unit,
           {list.terms(),
            {bytes_of(values.data()), Format::fp32, sums.unit, nullptr, 0, 0},
            open.data()},
           out);
}

/// The host counts what each call adds, and does not see a graph being replayed.
struct CountAdded {
  const Gate* pass;
  Gate* gate;
  Index expected;
  Index more;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const {
    if (pass->closed || gate->rows != expected) gate->close();
    if (gate->rows != expected) {
      faults.report(FaultKind::capacity, 0, "SparseGradient::add",
                    "it has # rows, but had # when this was captured; a graph that adds to it must "
                    "also clear it",
                    gate->rows, expected);
    }
    gate->rows += more;
  }
};

/// `write(part)` sums the addition, behind the gate `pass`.
template <class Exec, class Space>
void add_part(const Exec& exec, const Allocator<Space>& allocator, RowGradients<Space>& sums,
              const Gate* pass, const auto& write) {
  if (std::ssize(sums.parts) == sums.used) sums.parts.emplace_back();
  SummedRows<Space>&first = sums.parts.front(), &part = sums.parts[to_size(sums.used)];
  write(part);
  const Index more = part.count;
  if (sums.used == 0 || sums.later_floats + part.floats < first.floats) {
    sums.later_floats += sums.used > 0 ? part.floats : 0;
    sums.used += more > 0 ? 1 : 0;
  } else {
    merge_parts(exec, allocator, sums, {sums.parts.data(), sums.used + 1}, first);
    sums.used = 1, sums.later_floats = 0;
  }
  for_each_index(exec, 1, CountAdded{pass, sums.gate.data(), sums.added, more});
  sums.added += more;
}

template <class Exec>
void add_sums(const Exec& exec, const Allocator<SpaceFor<Exec>>& allocator,
              RowGradients<SpaceFor<Exec>>& sums, const RowGradients<SpaceFor<Exec>>& other) {
  require_same_tables("SparseGradient::add", *sums.tables, *other.tables);
  const auto pass = open_gate(exec, other.gate.data(), other.added);
  add_part(exec, allocator, sums, pass.data(),
           [&](auto& part) { merge_parts(exec, allocator, sums, other.in_use(), part); });
}

/// Adds the gradient of one lookup.
template <class Exec>
void add_lookup(const Exec& exec, const Allocator<SpaceFor<Exec>>& allocator,
                RowGradients<SpaceFor<Exec>>& sums, const Grouping<SpaceFor<Exec>>& ids,
                const GivenGradient& grad, Winner* winners = nullptr) {
  OutputGradient gradient("SparseGradient::add", ids, grad, winners);
  require_same_tables("SparseGradient::add", *sums.tables, *ids.plan->tables);
  [[maybe_unused]] const Use<SpaceFor<Exec>> uses[] = {{exec, ids.plan->order}, {exec, ids.order}};
  auto pass = open_gate(exec, ids.gate.data(), gradient.entries());
  const auto& tables = *ids.plan->tables;
  std::optional<CacheTurn<SpaceFor<Exec>>> turn;  // only a maximum reads rows
  if (ids.plan->widest_max > 0) turn.emplace(exec, tables.caches);
  const BackwardArgs args{ids.terms.terms(), gradient.rows(exec, tables, pass.data(), 0),
                          pass.data()};
  add_part(exec, allocator, sums, pass.data(),
           [&](auto& part) { sum_rows(exec, allocator, *sums.tables, sums.unit, args, part); });
  gradient.use_up_forward(exec, tables, pass.data(), UsedUp::by_next_step);
}

}  // namespace jagged::detail
