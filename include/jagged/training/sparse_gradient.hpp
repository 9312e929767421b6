// The gradient of some tables, as their distinct rows.
#pragma once

#include <jagged/training/detail/row_gradients.hpp>
#include <jagged/training/grouped_ids.hpp>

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
      : parts_(detail::zero_sums(exec, exec.allocator(), detail::Access::plan(tables)->tables)),
        made_in_capture_(detail::in_capture(exec)) {}

  /// A key for each table, with one bag: its rows, in rising order.
  KeyedJaggedView<Index, Space> rows() const {
    return keyed<Index>({parts_.rows.data(), parts_.most_rows, 1});
  }

  /// The same bags, with the gradient of each row. All are as wide as the widest table, and end in
  /// zeros if their own is narrower.
  KeyedJaggedView<float, Space> values() const { return keyed<float>(parts_.values_in_use()); }

  /// Adds the gradient of one lookup. The arguments are those of `Optimizer::step`.
  template <ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id, class Offset,
            detail::GradientIn<Exec> Grad>
  void add(const Exec& exec, const Tables& tables, const KeyedJaggedView<Id, Space, Offset>& batch,
           const Grad& grad) {
    const auto ids = detail::grouped_by_row(
        exec, detail::Access::plan_for(exec, tables, batch.keys()), {"backward", batch});
    detail::add_lookup(exec, allocator(exec), parts_, ids, detail::given_gradient(grad));
  }

  template <ExecutorFor<Space> Exec, detail::GradientIn<Exec> Grad>
  void add(const Exec& exec, const GroupedIds<Space>& ids, const Grad& grad) {
    detail::add_lookup(exec, allocator(exec), parts_, detail::Access::parts(ids),
                       detail::given_gradient(grad));
  }

  /// Adds another gradient of tables with the same shapes.
  void add(const ExecutorFor<Space> auto& exec, const SparseGradient& other) {
    detail::add_sums(exec, allocator(exec), parts_, other.parts_);
  }

  void clear(const ExecutorFor<Space> auto& exec) { detail::clear_sums(exec, parts_); }

 private:
  friend struct detail::Access;

  template <class T>
  KeyedJaggedView<T, Space> keyed(MatrixView<const T, Space> values) const {
    return {parts_.tables->names, JaggedView<T, Space>(values, parts_.offsets)};
  }

  Allocator<Space> allocator(const Executor auto& exec) const {
    return made_in_capture_ ? exec.allocator() : detail::lasting_allocator(exec);
  }

  detail::RowGradients<Space> parts_;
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
