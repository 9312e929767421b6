// Sums terms into one gradient for each distinct row.
#pragma once

#include <jagged/training/detail/output_gradient.hpp>

namespace jagged::detail {

struct MarkRunHeads {
  Terms terms;
  Index* marks;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index serial = terms.serials[i];
    bool head = i == 0 || terms.serials[i - 1] != serial;
    if (head) {
      const BoundTable& table = terms.tables[terms.table_of(serial)];
      head = serial - table.first_serial < table.rows;
    }
    marks[i] = head ? 1 : 0;
  }
};

struct WriteDistinctRows {
  Terms terms;
  const Index* slots;
  Index* rows;
  Index* offsets;  // of each table's

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    if (i < terms.count && slots[i + 1] > slots[i]) {
      const Index serial = terms.serials[i];
      rows[slots[i]] = serial - terms.tables[terms.table_of(serial)].first_serial;
    }
    if (i > terms.num_tables) return;
    offsets[i] =
        slots[first_above(terms.serials, Index{0}, terms.count, terms.tables[i].first_serial - 1)];
  }
};

/// A term for each row of a sparse gradient, the first being term `first`.
struct WriteRowTerms {
  const Index* rows;
  const Index* offsets;
  TableList tables;
  Index first;
  TermWriter out;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index t = first_above(offsets + 1, Index{0}, tables.count, i);
    out.set(first + i, tables.tables[t].first_serial + (t < tables.count ? rows[i] : 0), first + i,
            1);
  }
};

/// Notes how many rows a sparse gradient has, and whether a GPU has left anything out of it.
struct CountRows {
  const Gate* pass;
  const Index* rows_now;
  Gate* gate;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const {
    gate->rows = *rows_now;
    if (pass->closed) gate->close();
  }
};

/// The host counts the rows that each call adds, and does not see a graph being replayed.
struct RequireRowsAtMost {
  Gate* gate;
  Index expected;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const {
    if (gate->rows <= expected) return;
    gate->close();
    faults.report(
        FaultKind::capacity, 0, "SparseGradient::add",
        "it has # rows, but had at most # when this was captured; a graph that adds to it "
        "must also clear it",
        gate->rows, expected);
  }
};

/// The contents of a SparseGradient.
template <class Space>
struct RowGradients {
  SharedTables<Space> tables;
  Buffer<Index, Space> offsets;
  Buffer<Gate, Space> gate;
  Buffer<Index, Space> rows = {};
  Buffer<float, Space> values = {};
  Index most_rows = 0;  // exact on the host

  MatrixView<const float, Space> values_in_use() const {
    return {values.data(), most_rows, tables->widest};
  }
};

template <class Exec>
void clear_sums(const Exec& exec, RowGradients<SpaceFor<Exec>>& sums) {
  jagged::fill(exec, sums.offsets, 0);
  jagged::fill(exec, sums.gate, Gate{});
  sums.most_rows = 0;
}

template <class Exec>
RowGradients<SpaceFor<Exec>> zero_sums(const Exec& exec, const Allocator<SpaceFor<Exec>>& allocator,
                                       const SharedTables<SpaceFor<Exec>>& tables) {
  RowGradients<SpaceFor<Exec>> sums{
      tables, {allocator, tables->size() + 1, uninitialized}, {allocator, 1, uninitialized}};
  clear_sums(exec, sums);
  return sums;
}

/// A term for each row of `sums`, from term `first` on.
template <class Exec, class Space>
void write_row_terms(const Exec& exec, const RowGradients<Space>& sums, const TermWriter& out,
                     Index first) {
  for_each_index(
      exec, sums.most_rows,
      WriteRowTerms{sums.rows.data(), sums.offsets.data(), table_list(*sums.tables), first, out});
}

/// Both buffers grow or neither, so that a failure loses nothing.
template <class Space>
void grow_sums(const Allocator<Space>& allocator, RowGradients<Space>& sums, Index count) {
  if (count <= sums.rows.size()) return;
  count = greater(count, sums.rows.size() * 3 / 2);
  Buffer<Index, Space> more_rows(allocator, count, uninitialized);
  sums.values = {allocator, checked_product("SparseGradient", count, sums.tables->widest),
                 uninitialized};
  sums.rows = std::move(more_rows);
}

/// Makes `sums` those of some sorted terms, which must not refer to its own values.
template <class Exec, class Space>
void assign_sums(const Exec& exec, const Allocator<Space>& allocator, RowGradients<Space>& sums,
                 const Terms& terms, const GradientRows& gradient, const Gate* pass) {
  const TableSet<Space>& tables = *sums.tables;
  auto slots = scratch<Index>(exec, terms.count + 1);
  for_each_index(exec, terms.count, MarkRunHeads{terms, slots.data() + 1}, 16);
  scan_in_place(exec, "SparseGradient", slots.data(), terms.count);
  Index most = lesser(terms.count, tables.first_serial(tables.size()) - tables.size());
  if constexpr (on_host<Space>) most = slots[terms.count];
  grow_sums(allocator, sums, most);
  for_each_index(exec, greater(terms.count, terms.num_tables + 1),
                 WriteDistinctRows{terms, slots.data(), sums.rows.data(), sums.offsets.data()}, 32);
  for_each_index(exec, 1, CountRows{pass, slots.data() + terms.count, sums.gate.data()});
  sums.most_rows = most;

  bool padded = false;
  for (const TableView<Space>& table : tables.views) padded |= table.dim() < tables.widest;
  if (padded) jagged::fill(exec, sums.values.view().subspan(0, most * tables.widest), 0.0f);
  try {
    store_gradient(exec, {.terms = terms,
                          .gradient = gradient,
                          .gate = pass,
                          .slots = slots.data(),
                          .slot_rows = sums.values.data(),
                          .slot_stride = tables.widest});
  } catch (const std::bad_alloc&) {  // with the rows already replaced
    jagged::fill(exec, sums.gate, Gate{.closed = 1, .rows = most});
    throw;
  }
}

template <class Exec, class Space>
void merge_sums(const Exec& exec, const Allocator<Space>& allocator, RowGradients<Space>& sums,
                const RowGradients<Space>& other) {
  const Index own = sums.most_rows, count = own + other.most_rows, width = sums.tables->widest;
  block_bits("SparseGradient::add", 1, count);
  const auto pass = open_gate(exec, other.gate.data(), other.most_rows);
  Matrix<float, Space> both(exec.scratch(), count, width, uninitialized);
  jagged::copy(exec, sums.values_in_use(), both.view().block(0, 0, own, width));
  jagged::copy(exec, other.values_in_use(), both.view().block(own, 0, other.most_rows, width));
  TermList<Space> list;
  const TermWriter writer = list.reset(exec.scratch(), table_list(*sums.tables), count);
  write_row_terms(exec, sums, writer, 0);
  write_row_terms(exec, other, writer, own);
  list.sort(exec);
  assign_sums(exec, allocator, sums, list.terms(),
              {bytes_of(both.data()), Format::fp32, width, nullptr, 0, 0}, pass.data());
}

template <class Exec, class Space>
void begin_adding(const Exec& exec, RowGradients<Space>& sums, const TableSet<Space>& tables) {
  require_same_tables("SparseGradient::add", *sums.tables, tables);
  for_each_index(exec, 1, RequireRowsAtMost{sums.gate.data(), sums.most_rows});
}

template <class Exec>
void add_sums(const Exec& exec, const Allocator<SpaceFor<Exec>>& allocator,
              RowGradients<SpaceFor<Exec>>& sums, const RowGradients<SpaceFor<Exec>>& other) {
  begin_adding(exec, sums, *other.tables);
  merge_sums(exec, allocator, sums, other);
}

/// Adds the gradient of one lookup.
template <class Exec>
void add_lookup(const Exec& exec, const Allocator<SpaceFor<Exec>>& allocator,
                RowGradients<SpaceFor<Exec>>& sums, const Grouping<SpaceFor<Exec>>& ids,
                const GivenGradient& grad) {
  OutputGradient gradient("SparseGradient::add", ids, grad);
  begin_adding(exec, sums, *ids.plan->tables);
  const auto pass = open_gate(exec, ids.gate.data(), gradient.entries());
  const GradientRows rows = gradient.rows(exec, pass.data(), 0);
  if (sums.most_rows == 0) {
    return assign_sums(exec, allocator, sums, ids.terms.terms(), rows, pass.data());
  }
  auto part = zero_sums(exec, exec.scratch(), sums.tables);
  assign_sums(exec, exec.scratch(), part, ids.terms.terms(), rows, pass.data());
  merge_sums(exec, allocator, sums, part);
}

}  // namespace jagged::detail
