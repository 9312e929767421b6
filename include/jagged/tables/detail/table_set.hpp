// Some tables together: what a plan looks up, and what an optimizer or a gradient is for.
#pragma once

#include <jagged/backend/feature.hpp>
#include <jagged/backend/optional_calls.hpp>
#include <jagged/backend/stream_order.hpp>
#include <jagged/tables/detail/winner_log.hpp>
#include <jagged/tables/table_view.hpp>
#include <jagged/tensor/keys.hpp>

namespace jagged::detail {

/// Immutable, so that threads can share it. It does not own the rows.
template <class Space>
struct TableSet {
  std::vector<TableView<Space>> views;
  Keys names;
  /// As kernels see them, with one more that has no rows.
  Buffer<BoundTable> bound;
  Buffer<BoundTable, Space> uploaded;
  Buffer<BoundLedger, Space> ledgers;  // one for each, if any has one
  CacheSet<Space> caches;
  Shared<WinnerLogs<Space>> winner_logs;  // if any feature takes a maximum
  bool has_versions = false;
  Index widest = 0;
  mutable OrderGuard<Space> order;  // if it is a LookupPlan's

  Index size() const { return names.size(); }
  const TableView<Space>& operator[](Index table) const { return views[to_size(table)]; }
  Index first_serial(Index table) const { return bound[table].first_serial; }

  /// Or null.
  JAGGED_NOINLINE WinnerLog<Space>* winner_log(Index table, const std::string& key) const {
    if (!winner_logs) return nullptr;
    const TableView<Space>& view = (*this)[table];
    for (WinnerLog<Space>* const log : winner_logs->each) {
      if (log != nullptr && log->is_of(Access::parts(view).data, view.dim(), key)) return log;
    }
    return nullptr;
  }
};

template <class Space>
using SharedTables = Shared<const TableSet<Space>>;

template <class Exec>
JAGGED_SMALL Shared<TableSet<SpaceFor<Exec>>> make_table_set(
    const Exec& exec, std::vector<TableView<SpaceFor<Exec>>>&& views) {
  compile_for_size();
  auto set = share<TableSet<SpaceFor<Exec>>>();
  const Index count = std::ssize(views);
  set->views.swap(views);
  set->bound = host_table<BoundTable>(count + 1);
  NameList<> names(count);
  auto ledgers = host_table<BoundLedger>(count);
  Index serial = 0, with_ledgers = 0;
  for (Index t = 0; t < count; ++t) {
    const auto& table = (*set)[t];
    names.add({table.name().empty() ? MessagePart(t) : table.name()});
    set->widest = greater(set->widest, table.dim());
    set->bound[t] = {const_cast<std::byte*>(Access::parts(table).data),
                     table.rows(),
                     table.row_bytes(),
                     serial,
                     static_cast<std::int32_t>(table.dim()),
                     table.format()};
    if (const auto& cache = Access::cache(table)) {
      auto& each = set->caches.each;
      // `resize` would compile the code that moves elements.
      if (each.empty()) std::vector<SharedCache<SpaceFor<Exec>>>(to_size(count)).swap(each);
      each[to_size(t)] = cache;
      set->bound[t].weights = reinterpret_cast<std::byte*>(cache->cached);
      set->bound[t].slot_of = cache->slot_of;
    }
    const Ledger<SpaceFor<Exec>>* const ledger = Access::ledger(table).get();
    ledgers[t] = ledger != nullptr ? BoundLedger(*ledger) : BoundLedger{};
    ledgers[t].padding = table.padding_id();
    set->has_versions |= ledgers[t].versions != nullptr;
    if (ledger != nullptr) with_ledgers = count;
    serial = checked_sum("LookupPlan: the rows of all tables", serial + 1, table.rows());
  }
  set->bound[count] = {nullptr, 0, 0, serial, 0, Format::fp32};
  set->names = names.finish();
  keep_table(exec, set->bound, set->uploaded);
  keep_table(exec, Span(ledgers.data(), with_ledgers), set->ledgers);
  bind_caches(exec, set->caches);
  return set;
}

/// What was made for one set of tables may serve another with the same names and shapes.
template <class Space>
void require_same_tables(std::string_view call, const TableSet<Space>& first,
                         const TableSet<Space>& now) {
  if (&first == &now) return;
  if (first.names != now.names) {
    fail<ShapeError>(call, ": it is for tables ", first.names.summary(), ", but was given ",
                     now.names.summary());
  }
  for (Index t = 0; t < first.size(); ++t) {
    if (first[t].rows() == now[t].rows() && first[t].dim() == now[t].dim()) continue;
    fail<ShapeError>(call, ": table '", now.names[t], "' is ", now[t].rows(), " x ", now[t].dim(),
                     ", but was ", first[t].rows(), " x ", first[t].dim());
  }
}

JAGGED_DEFERRED Index find_table(const Keys& names, std::string_view name) {
  if (!names.contains(name)) fail<KeyError>("no table '", name, "' among ", names.summary());
  return names.position(name);
}

/// The weights of a table of `T`. Whoever asks for a `T` that is not const owns them.
template <class T, class Space>
MatrixView<T, Space> weights_of(const TableView<Space>& table) {
  return {reinterpret_cast<T*>(const_cast<std::byte*>(table.data())), table.rows(), table.dim(),
          table.row_bytes() / size_of<T>};
}

}  // namespace jagged::detail
