// Sharding plans in files, for people to edit.
#pragma once

#include <jagged/dist/plan/sharding_plan.hpp>

namespace jagged {
namespace detail {

// Defined in detail/plan_json.hpp.
JAGGED_DEFERRED void write_plan(const std::string& path, const ShardingPlan& plan);
JAGGED_DEFERRED ShardingPlan read_plan(const std::string& path);

}  // namespace detail

/// Atomically, with a line for each table.
inline void save_plan(const std::string& path, const ShardingPlan& plan) {
  detail::write_plan(path, plan);
}

/// A table's `placement` and `ranks` may be left out. A collection checks that the plan fits.
/// @throws FileError, or ParseError with the place and the cause.
inline ShardingPlan load_plan(const std::string& path) { return detail::read_plan(path); }

}  // namespace jagged
