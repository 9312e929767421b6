// Matches a batch's keys to tables, once.
#pragma once

#include <jagged/lookup/detail/bound_plan.hpp>

namespace jagged {

/// Everything about a lookup, and its backward pass, that does not change from batch to batch:
/// which key goes to which table, and where its output lies. It serves any batch size.
///
///     const LookupPlan plan(exec, {users, items}, {{"user", 0}, {"item", 1}}, batch.keys());
///
/// Immutable and cheap to copy; threads may share it. It holds the tables' addresses, so they must
/// outlive its use. Any stream of its GPU may use it, and it may be dropped while work
/// is queued. Naming only the formats in use shortens compilation.
template <class FormatList = FloatFormats, class Space = Host>
class LookupPlan {
 public:
  using space_type = Space;

  /// `batch_keys` may come in any order, and may include keys that no feature uses.
  /// @throws KeyError if a feature's key is missing from them, or repeated.
  /// @throws ShapeError if a table has no columns, or a format outside FormatList.
  template <ExecutorFor<Space> Exec>
  LookupPlan(const Exec& exec, std::type_identity_t<List<TableView<Space>>> tables,
             List<Feature> features, const Keys& batch_keys, BadIds bad_ids = BadIds::error)
      : bound_(detail::bind_views(exec, tables.to_vector(), features, batch_keys, bad_ids,
                                  FormatList::contains)) {
    if constexpr (!on_host<Space>) {
      bound_->order.after_write(exec);
      bound_->tables->order.order = bound_->order.order;
    }
  }

  const Keys& batch_keys() const { return bound_->batch_keys; }

  /// The output's columns: one block for each feature, in their order.
  const KeyedColumns& columns() const { return bound_->columns; }

 private:
  friend struct detail::Access;

  const detail::SharedPlan<Space>& bound() const { return bound_; }
  template <class Exec>
  detail::SharedPlan<Space> bound_for(const Exec& /*exec*/, const Keys& /*batch_keys*/) const {
    return bound_;
  }

  detail::SharedPlan<Space> bound_;
};

template <Executor Exec>
LookupPlan(const Exec&, std::type_identity_t<List<TableView<typename Exec::space_type>>>,
           List<Feature>, const Keys&, BadIds = BadIds::error)
    -> LookupPlan<FloatFormats, typename Exec::space_type>;

namespace detail {

/// A LookupPlan, or a collection, which binds itself to each batch's keys.
template <class T, class Space>
concept Tables = requires(const T& tables) {
  { Access::plan(tables) } -> std::same_as<const SharedPlan<Space>&>;
};

/// A const plan may view writable tables, as a const Span may; a const collection's are const.
template <class T, class Space>
concept WritableTables =
    Tables<std::remove_cvref_t<T>, Space> &&
    !(std::is_const_v<std::remove_reference_t<T>> && requires(T& tables) { tables.configs(); });

}  // namespace detail
}  // namespace jagged
