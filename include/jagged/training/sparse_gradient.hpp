// The gradient of some tables, as their distinct rows.
#pragma once

#include <jagged/training/detail/shown_rows.hpp>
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
      : parts_(detail::zero_sums(exec, detail::Access::plan(tables)->tables)),
        made_in_capture_(detail::in_capture(exec)) {
    last_.keep(exec);
  }

  /// A key for each table, with one bag: its rows, in rising order. Both accessors may work on
  /// the executor of the last addition, without waiting; their views last until the next change.
  KeyedJaggedView<Index, Space> rows() const {
    const auto& all = shown(/*with_values=*/false);
    return keyed<Index>({all.rows.data(), all.count, 1}, all);
  }

  /// The same bags, with the gradient of each row. All are as wide as the widest table, and end in
  /// zeros if their own is narrower.
  KeyedJaggedView<float, Space> values() const {
    const auto& all = shown(/*with_values=*/true);
    const Index width = parts_.tables->widest;
    const auto& padded = parts_.unit < width ? shown_.padded : all.values;
    return keyed<float>({padded.data(), all.count, width}, all);
  }

  /// Adds the gradient of one lookup. The arguments are those of `Optimizer::step`.
  template <ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id, class Offset,
            detail::GradientIn<Exec> Grad>
  void add(const Exec& exec, const Tables& tables, const KeyedJaggedView<Id, Space, Offset>& batch,
           const Grad& grad) {
    const auto ids = detail::grouped_by_row(
        exec, detail::Access::plan_for(exec, tables, batch.keys()), {"backward", batch});
    detail::add_lookup(exec, begin_change(exec), parts_, ids, detail::given_gradient(grad));
  }

  template <ExecutorFor<Space> Exec, detail::GradientIn<Exec> Grad>
  void add(const Exec& exec, const GroupedIds<Space>& ids, const Grad& grad) {
    detail::add_lookup(exec, begin_change(exec), parts_, detail::Access::parts(ids),
                       detail::given_gradient(grad));
  }

  /// Adds another gradient of tables with the same shapes.
  void add(const ExecutorFor<Space> auto& exec, const SparseGradient& other) {
    detail::add_sums(exec, begin_change(exec), parts_, other.parts_);
  }

  void clear(const ExecutorFor<Space> auto& exec) {
    shown_.merged_is_current = shown_.padded_is_current = false;
    detail::clear_sums(exec, parts_);
  }

 private:
  friend struct detail::Access;

  const detail::SummedRows<Space>& shown(bool with_values) const {
    static std::mutex readers;  // as threads may share what is const
    const std::lock_guard lock(readers);
    last_.show(last_.executor.owner().get(), parts_, with_values, shown_);
    return shown_.whole(parts_);
  }

  template <class T>
  KeyedJaggedView<T, Space> keyed(MatrixView<const T, Space> values,
                                  const detail::SummedRows<Space>& all) const {
    return {parts_.tables->names, JaggedView<T, Space>(values, all.offsets)};
  }

  /// Returns the allocator with which it may grow.
  Allocator<Space> begin_change(const Executor auto& exec) {
    last_.keep(exec);
    shown_.merged_is_current = shown_.padded_is_current = false;
    return made_in_capture_ ? exec.allocator() : detail::lasting_allocator(exec, in_graph_);
  }

  detail::RowGradients<Space> parts_;
  bool made_in_capture_;
  bool in_graph_ = false;
  detail::KeptExecutor<Space> last_;
  mutable detail::ShownRows<Space> shown_;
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
