// The one door through which the library reaches the private parts of its public types.
#pragma once

namespace jagged::detail {

struct Access {
  /// What a type keeps behind its public face: it befriends Access, and has a member `parts_`.
  template <class Type>
  static auto parts(Type& object) -> decltype((object.parts_)) {
    return object.parts_;
  }

  /// The totals per key that a device view was told, with no copy.
  template <class Batch>
  static const auto& totals(const Batch& batch) {
    return batch.totals_;
  }

  /// The plan of a LookupPlan or a collection.
  template <class Tables>
  static auto plan(const Tables& tables) -> decltype(tables.bound()) {
    return tables.bound();
  }

  /// The same for a batch with these keys, to which a collection binds itself.
  template <class Exec, class Tables, class Keys>
  static auto plan_for(const Exec& exec, const Tables& tables, const Keys& batch_keys) {
    return tables.bound_for(exec, batch_keys);
  }
};

}  // namespace jagged::detail
