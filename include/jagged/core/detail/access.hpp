// The one door through which the library reaches the private parts of its public types.
#pragma once

namespace jagged::detail {

struct Access {
  /// What a type keeps behind its public face: it befriends Access, and has a member `parts_`.
  static auto parts(auto& object) -> decltype((object.parts_)) { return object.parts_; }

  /// The totals per key that a device view was told, with no copy.
  static const auto& totals(const auto& batch) { return batch.totals_; }

  /// What a table keeps beside its weights, or null.
  static auto& ledger(auto& table) { return table.ledger_; }

  /// As `padded`, `placed` and `with_origin`, without their copies.
  static void own(auto& table, auto placement, auto origin) {
    table.padded_ = true, table.placement_ = placement, table.origin_ = origin;
  }

  static auto& padding_id(auto& table) { return table.padding_id_; }

  /// A table's row cache, or null.
  static auto& cache(auto& table) { return table.cache_; }

  static auto& replicas(auto& sharded_optimizer) { return sharded_optimizer.replicas_; }

  /// The plan of a LookupPlan or a collection.
  static auto plan(const auto& tables) -> decltype(tables.bound()) { return tables.bound(); }

  /// The same for a batch with these keys, to which a collection binds itself.
  static auto plan_for(const auto& exec, const auto& tables, const auto& batch_keys) {
    return tables.bound_for(exec, batch_keys);
  }
};

}  // namespace jagged::detail
