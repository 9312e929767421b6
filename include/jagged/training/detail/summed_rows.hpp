// Sums terms into one gradient for each distinct row.
#pragma once

#include <jagged/training/detail/output_gradient.hpp>

namespace jagged::detail {

/// Distinct rows in the order of their serials, and a term for each. Its source is the place of the
/// row's values, in units of a width that divides every table's: so no row is padded. A GPU's lists
/// may end in spare entries, as the host knows only a bound.
template <class Space>
struct SummedRows {
  Buffer<Index, Space> serials;
  Buffer<Index, Space> words;
  Buffer<Index, Space> rows;     // in their own tables
  Buffer<Index, Space> offsets;  // of each table's
  Buffer<float, Space> values;
  Index count = 0;
  Index floats = 0;
};

/// Gives the first term of each row's run 1, or if there is a `unit`, the row's width in those.
struct MarkRunHeads {
  Terms terms;
  Index unit;
  Index* marks;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index serial = terms.serials[i];
    marks[i] = 0;
    if (i > 0 && terms.serials[i - 1] == serial) return;
    const BoundTable& table = terms.tables[terms.table_of(serial)];
    if (serial - table.first_serial < table.rows) marks[i] = unit > 0 ? table.dim / unit : 1;
  }
};

struct WriteDistinctRows {
  Terms terms;
  const Index* slots;
  const Index* places;
  Index room;
  TermWriter out;
  Index* rows;
  Index* offsets;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    if (i < terms.count && slots[i + 1] > slots[i]) {
      const Index serial = terms.serials[i];
      out.set(slots[i], serial, places[i], 1);
      rows[slots[i]] = serial - terms.tables[terms.table_of(serial)].first_serial;
    }
    if (i >= slots[terms.count] && i < room)
      out.set(i, terms.tables[terms.num_tables].first_serial, 0, 0);
    if (i > terms.num_tables) return;
    offsets[i] =
        slots[first_above(terms.serials, Index{0}, terms.count, terms.tables[i].first_serial - 1)];
  }
};

/// Makes `out` the sums of some sorted terms, which must not refer to its own values. If this
/// throws, `out` is as it was.
template <class Exec, class Space>
void sum_rows(const Exec& exec, const Allocator<Space>& allocator, const TableSet<Space>& tables,
              Index unit, BackwardArgs args, SummedRows<Space>& out) {
  constexpr Label label = "SparseGradient";
  const Terms& terms = args.terms;
  const auto marks_before = [&](Index in_units_of) {
    auto marks = scratch<Index>(exec, terms.count + 1);
    for_each_index(exec, terms.count, MarkRunHeads{terms, in_units_of, marks.data() + 1}, 16);
    scan_in_place(exec, label, marks.data(), terms.count);
    return marks;
  };
  const auto slots = marks_before(0);
  const auto own_places = unit < tables.widest ? marks_before(unit) : Buffer<Index, Space>();
  const Index* const places = unit < tables.widest ? own_places.data() : slots.data();

  Index count = 0, floats = 0;
  if constexpr (on_host<Space>) {
    count = slots[terms.count], floats = places[terms.count] * unit;
  } else {
    for (const TableView<Space>& table : tables.views) {
      const Index rows = lesser(table.rows(), terms.count);
      count += rows, floats += rows * table.dim();
    }
    count = lesser(count, terms.count), floats = lesser(floats, count * tables.widest);
  }
  block_bits(label, 1, floats / unit);

  if (out.count > 0) {  // a pass over no table takes all the scratch that the real one will
    BackwardArgs rehearsal = args;
    rehearsal.last_table = rehearsal.first_table;
    store_gradient(exec, rehearsal);
  }

  // All grow or none, so that a failure loses nothing.
  SummedRows<Space> more;
  const auto grown = [&](auto& bigger, const auto& now, Index size) {
    if (now.size() < size) make_room(allocator, bigger, greater(size, now.size() * 3 / 2));
  };
  grown(more.serials, out.serials, count), grown(more.words, out.words, count);
  grown(more.rows, out.rows, count), grown(more.values, out.values, floats);
  make_room(allocator, out.offsets, tables.size() + 1);
  if (!more.values.empty()) out.values = std::move(more.values);
  if (!more.rows.empty()) {
    out.serials = std::move(more.serials), out.words = std::move(more.words);
    out.rows = std::move(more.rows);
  }

  out.count = out.floats = 0;
  if (!on_host<Space>) jagged::fill(exec, out.values.view().subspan(0, floats), 0.0f);
  args.slots = places, args.slot_rows = out.values.data(), args.slot_stride = unit;
  store_gradient(exec, args);
  for_each_index(exec, greater(terms.count, terms.num_tables + 1),
                 WriteDistinctRows{terms,
                                   slots.data(),
                                   places,
                                   count,
                                   {out.serials.data(), out.words.data()},
                                   out.rows.data(),
                                   out.offsets.data()},
                 32);
  out.count = count, out.floats = floats;
}

}  // namespace jagged::detail
