// The versions of tables that track their changes.
//
// Each save ends a version. A change is marked with the next one, so the rows that a server lacks
// are those whose mark is above its own version, and any number of servers need no log.
#pragma once

#include <mutex>
#include <random>

#include <jagged/lookup/collection.hpp>

namespace jagged::detail {

/// Never 0.
inline Index new_run() {
  std::random_device random;
  return Index{1} << 62 | (Index{random()} << 30 ^ random());
}

/// Ends the version under way, and returns it. `run` serves if there is none yet. It comes before
/// the file is written: were the save to fail, no version would stand for two models.
template <class Exec>
Lineage end_version(const Exec& exec, const TableSet<SpaceFor<Exec>>& tables, Lineage& lineage,
                    Index run) {
  static std::mutex savers;  // as threads may share what is const
  const std::lock_guard lock(savers);
  if (lineage.version + 1 == UINT32_MAX) fail<OverflowError>("tables have at most 2^32 versions");
  if (lineage.run == 0) lineage.run = run;
  ++lineage.version;
  for (const auto& table : tables.views) {
    const Span<std::uint32_t, SpaceFor<Exec>> saved(&Access::ledger(table)->state->saved_version,
                                                    1);
    jagged::fill(exec, saved, static_cast<std::uint32_t>(lineage.version));
  }
  return lineage;
}

}  // namespace jagged::detail
