// The gradient of some tables, as their distinct rows.
#pragma once

#include <jagged/embedding/row_gradients.hpp>

namespace jagged {

/// For each table, the distinct rows that some batches used, and the gradient of each in fp32. It
/// can be read, added to over micro-batches, and given to a step. It keeps its memory when cleared.
///
/// A CPU that throws for bad input leaves it as it was. A GPU that records an error marks it, as
/// may a lack of memory; until `clear`, any step with it then changes nothing.
template <class Space = Host>
class SparseGradient {
 public:
  /// Zero. `tables` is a collection or a LookupPlan.
  template <ExecutorFor<Space> Exec, detail::Tables<Space> Tables>
  SparseGradient(const Exec& exec, const Tables& tables)
      : sums_(exec, exec.allocator(), bound_features(tables)),
        made_in_capture_(detail::in_capture(exec)) {}

  /// A key for each table, with one bag: its rows, in rising order.
  KeyedJaggedView<Index, Space> rows() const {
    return keyed<Index>({sums_.rows.data(), sums_.most_rows, 1});
  }

  /// The same bags, with the gradient of each row. All are as wide as the widest table, and end in
  /// zeros if their own is narrower.
  KeyedJaggedView<float, Space> values() const {
    return keyed<float>({sums_.values.data(), sums_.most_rows, sums_.bound->widest_table});
  }

  /// Adds the gradient of one lookup. The arguments are those of `Optimizer::step`.
  template <ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id, class Offset,
            detail::GradientIn<Exec> Grad>
  void add(const Exec& exec, const Tables& tables, const KeyedJaggedView<Id, Space, Offset>& batch,
           const Grad& grad) {
    detail::Grouping<Space> ids;
    ids.group(exec, exec.scratch(), bound_for(exec, tables, batch.keys()), batch);
    add_grouped(exec, ids, detail::given_gradient(grad));
  }

  template <ExecutorFor<Space> Exec, detail::GradientIn<Exec> Grad>
  void add(const Exec& exec, const GroupedIds<Space>& ids, const Grad& grad) {
    add_grouped(exec, grouping(ids), detail::given_gradient(grad));
  }

  /// Adds another gradient of tables with the same shapes.
  template <ExecutorFor<Space> Exec>
  void add(const Exec& exec, const SparseGradient& other) {
    begin_adding(exec, *other.sums_.bound);
    sums_.add(exec, allocator(exec), other.sums_);
  }

  template <ExecutorFor<Space> Exec>
  void clear(const Exec& exec) {
    sums_.clear(exec);
  }

 private:
  friend const detail::RowGradients<Space>& row_gradients(const SparseGradient& gradient) {
    return gradient.sums_;
  }

  template <class T>
  KeyedJaggedView<T, Space> keyed(MatrixView<const T, Space> values) const {
    return {sums_.bound->table_names, JaggedView<T, Space>(values, sums_.offsets)};
  }

  template <class Exec>
  Allocator<Space> allocator(const Exec& exec) const {
    return made_in_capture_ ? exec.allocator() : detail::lasting_allocator(exec);
  }

  template <class Exec>
  void begin_adding(const Exec& exec, const detail::BoundFeatures<Space>& bound) {
    detail::require_same_tables("SparseGradient::add", *sums_.bound, bound);
    for_each_index(exec, 1, detail::RequireRowsAtMost{sums_.summary.data(), sums_.most_rows});
  }

  template <class Exec>
  void add_grouped(const Exec& exec, const detail::Grouping<Space>& ids,
                   const detail::GivenGradient& grad) {
    detail::OutputGradient<Space> gradient("SparseGradient::add", ids, grad);
    begin_adding(exec, *ids.bound);
    const auto gate = detail::open_gate(exec, gradient.admission());
    const detail::GradientRows rows = gradient.rows(exec, gate.data(), 0);
    if (sums_.most_rows == 0) {
      return sums_.assign(exec, allocator(exec), ids.terms.terms(), rows, gate.data());
    }
    detail::RowGradients<Space> part(exec, exec.scratch(), sums_.bound);
    part.assign(exec, exec.scratch(), ids.terms.terms(), rows, gate.data());
    sums_.add(exec, allocator(exec), part);
  }

  detail::RowGradients<Space> sums_;
  bool made_in_capture_;
};

template <Executor Exec, class Tables>
SparseGradient(const Exec&, const Tables&) -> SparseGradient<typename Exec::space_type>;

/// The sparse gradient of one lookup. The arguments are those of `Optimizer::step`.
template <class Space, ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id,
          class Offset, detail::GradientIn<Exec> Grad>
SparseGradient<Space> backward(const Exec& exec, const Tables& tables,
                               const KeyedJaggedView<Id, Space, Offset>& batch, const Grad& grad) {
  SparseGradient<Space> gradient(exec, tables);
  gradient.add(exec, tables, batch, grad);
  return gradient;
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(backward);

}  // namespace jagged
