// Sums terms into one gradient for each distinct row.
#pragma once

#include <concepts>
#include <memory>
#include <utility>

#include <jagged/embedding/output_gradient.hpp>

namespace jagged::detail {

struct MarkRunHeads {
  Terms terms;
  Index* marks;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index code = terms.codes[i];
    bool head = i == 0 || terms.codes[i - 1] != code;
    if (head) {
      const BoundTable& table = terms.tables[terms.table_of(code)];
      head = code - table.first_code < table.rows;
    }
    marks[i] = head ? 1 : 0;
  }
};

/// The distinct rows of each table.
struct RowList {
  Index* rows;
  Index* offsets;
};

struct WriteDistinctRows {
  Terms terms;
  const Index* slots;
  RowList out;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    if (i < terms.count && slots[i + 1] > slots[i]) {
      const Index code = terms.codes[i];
      out.rows[slots[i]] = code - terms.tables[terms.table_of(code)].first_code;
    }
    if (i > terms.num_tables) return;
    out.offsets[i] =
        slots[first_above(terms.codes, Index{0}, terms.count, terms.tables[i].first_code - 1)];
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
    out.set(first + i, tables.tables[t].first_code + (t < tables.count ? rows[i] : 0), first + i,
            1);
  }
};

/// Notes how many rows a sparse gradient has, and whether a GPU has left anything out of it.
struct SummarizeRows {
  const Gate* gate;
  const Index* rows_now;
  BatchSummary* summary;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const {
    summary->entries = *rows_now;
    if (!gate->open) summary->veto = 1;
  }
};

/// The host counts the rows that each call adds, and does not see a graph being replayed.
struct RequireRowsAtMost {
  BatchSummary* summary;
  Index expected;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const {
    if (summary->entries <= expected) return;
    summary->veto = 1;
    faults.report(
        FaultKind::capacity, 0, "SparseGradient::add",
        "it has # rows, but had at most # when this was captured; a graph that adds to it "
        "must also clear it",
        summary->entries, expected);
  }
};

/// The contents of a SparseGradient.
template <class Space>
class RowGradients {
 public:
  std::shared_ptr<const BoundFeatures<Space>> bound;
  Buffer<Index, Space> offsets;
  Buffer<Index, Space> rows;
  Buffer<float, Space> values;
  Buffer<BatchSummary, Space> summary;
  Index most_rows = 0;  // exact on the host

  template <class Exec>
  RowGradients(const Exec& exec, const Allocator<Space>& allocator,
               std::shared_ptr<const BoundFeatures<Space>> tables)
      : bound(std::move(tables)),
        offsets(allocator, bound->tables.size(), uninitialized),
        summary(allocator, 1, uninitialized) {
    clear(exec);
  }

  template <class Exec>
  void clear(const Exec& exec) {
    jagged::fill(exec, offsets, 0);
    jagged::fill(exec, summary, BatchSummary{});
    most_rows = 0;
  }

  Span<const float, Space> values_in_use() const {
    return {values.data(), most_rows * bound->widest_table};
  }

  GivenGradient given() const {
    return given_gradient(
        MatrixView<const float, Space>(values.data(), most_rows, bound->widest_table));
  }

  template <class Exec>
  void write_terms(const Exec& exec, const TermWriter& out, Index first, Index count) const {
    for_each_index(exec, count,
                   WriteRowTerms{rows.data(), offsets.data(), table_list(*bound), first, out});
  }

  /// Becomes the sums of these sorted terms, which must not refer to its own values.
  template <class Exec>
  void assign(const Exec& exec, const Allocator<Space>& allocator, const Terms& terms,
              const GradientRows& gradient, const Gate* gate) {
    auto slots = scratch<Index>(exec, terms.count + 1);
    for_each_index(exec, terms.count, MarkRunHeads{terms, slots.data() + 1}, 16);
    scan_in_place(exec, "SparseGradient", slots.data(), terms.count);
    Index most = lesser(terms.count, bound->tables_on_host.back().first_code - terms.num_tables);
    if constexpr (std::same_as<Space, Host>) most = slots[terms.count];
    grow(allocator, most);

    for_each_index(exec, greater(terms.count, terms.num_tables + 1),
                   WriteDistinctRows{terms, slots.data(), {rows.data(), offsets.data()}}, 32);
    for_each_index(exec, 1, SummarizeRows{gate, slots.data() + terms.count, summary.data()});
    most_rows = most;
    if (bound->mixed_tables) {
      jagged::fill(exec, Span<float, Space>(values.data(), most * bound->widest_table), 0.0f);
    }
    BackwardArgs args{};
    args.terms = terms;
    args.gradient = gradient;
    args.gate = gate;
    args.slots = slots.data();
    args.slot_rows = values.data();
    args.slot_stride = bound->widest_table;
    try {
      store_gradient(exec, args);
    } catch (const std::bad_alloc&) {  // with the rows already replaced
      jagged::fill(exec, summary, BatchSummary{most, 1});
      throw;
    }
  }

  template <class Exec>
  void add(const Exec& exec, const Allocator<Space>& allocator, const RowGradients& other) {
    const Index own = most_rows, count = own + other.most_rows, width = bound->widest_table;
    block_bits("SparseGradient::add", 1, count);
    const auto gate = open_gate(exec, {other.summary.data(), other.most_rows});
    auto both = scratch<float>(exec, count * width);
    jagged::copy(exec, values_in_use(), both.view().subspan(0, own * width));
    jagged::copy(exec, other.values_in_use(),
                 both.view().subspan(own * width, other.most_rows * width));
    TermList<Space> list;
    const TermWriter writer = list.reset(exec.scratch(), table_list(*bound), count);
    write_terms(exec, writer, 0, own);
    other.write_terms(exec, writer, own, other.most_rows);
    list.sort(exec);
    assign(exec, allocator, list.terms(),
           {bytes_of(both.data()), Format::fp32, width, nullptr, 0, 0}, gate.data());
  }

 private:
  /// Both buffers or neither, so that a failure loses nothing.
  void grow(const Allocator<Space>& allocator, Index count) {
    if (count <= rows.size()) return;
    count = greater(count, rows.size() * 3 / 2);
    Buffer<Index, Space> more_rows(allocator, count, uninitialized);
    values = {allocator, checked_product("SparseGradient", count, bound->widest_table),
              uninitialized};
    rows = std::move(more_rows);
  }
};

}  // namespace jagged::detail
