// Checks that a checkpoint fits some tables, and copies it into them.
#pragma once

#include <jagged/io/checkpoint/detail/saved_planes.hpp>
#include <jagged/training/detail/check_moments.hpp>
#include <jagged/training/id_map/rehash.hpp>

namespace jagged::detail {

/// A frozen table has no state, so it may take up or give up any rule.
JAGGED_DEFERRED bool has_saved_state(const SavedPlanes<>& planes, const std::string& table,
                                     const RuleFacts& rule) {
  if (!planes.has_table(table) || rule.frozen) return false;
  const SavedRule& saved = planes.table(table).rule;
  if (saved.name == Frozen::name) return false;
  if (saved.name == rule.name && saved.element_states == rule.element_states &&
      saved.row_states == rule.row_states) {
    return true;
  }
  fail<ShapeError>(planes.main.path(), ": table '", table, "' has the state of ",
                   excerpt(saved.name), " (", saved.element_states, " for each weight, ",
                   saved.row_states, " for each row), not that of '", rule.name, "' (",
                   rule.element_states, ", ", rule.row_states,
                   "); load only the tables to change the rule");
}

/// The bits of each group's learning rate, if it has a table that was trained.
JAGGED_DEFERRED auto saved_rates(const SavedPlanes<>& planes, const RuleTable& rules) {
  if (!planes.manifest.optimizer)
    fail<ShapeError>(planes.main.path(), ": it was saved without an optimizer");
  std::vector<std::optional<std::uint32_t>> rates(to_size(rules.rules.size()));
  for (const std::string& table : rules.tables) {
    if (!has_saved_state(planes, table, rules.of(table))) continue;
    const std::uint32_t own = planes.table(table).rule.learning_rate_bits;
    auto& rate = rates[to_size(rules.group_of(table))];
    if (std::exchange(rate, own).value_or(own) == own) continue;
    fail<ShapeError>(planes.main.path(), ": table '", table,
                     "' had another learning rate than others of its group; give it its own");
  }
  return rates;
}

/// That it has these tables, or if they may have grown, no more of them; and the state of any
/// rules.
JAGGED_DEFERRED void require_saved(const SavedPlanes<>& planes,
                                   const std::vector<TableConfig>& configs, Format format,
                                   const RuleTable* rules, bool allow_growth) {
  if (rules != nullptr) saved_rates(planes, *rules);
  for (const TableConfig& config : configs) {
    if (allow_growth && !planes.has_table(config.name)) continue;
    const SavedTable& saved = planes.table(config.name);
    const TableConfig& was = saved.config;
    if (was.id_map.has_value() != config.id_map.has_value()) {
      fail<ShapeError>(planes.main.path(), ": table '", config.name, "' was saved with",
                       was.id_map ? "" : "out", " an id map, but has ", was.id_map ? "none" : "one",
                       " here");
    }
    const bool fits = was.rows <= config.rows && was.dim == config.dim && saved.format == format;
    if (fits && (allow_growth || was.rows == config.rows)) continue;
    fail<ShapeError>(planes.main.path(), ": table '", config.name, "' was saved as ",
                     to_string(saved.format), " ", was.rows, " x ", was.dim, ", but is ",
                     to_string(format), " ", config.rows, " x ", config.dim, " here",
                     fits ? "; allow_growth loads the rows that it has" : "");
  }
}

/// One whole table or shard, and where each of its planes comes from.
template <class Space>
struct TableLoad {
  const TableView<Space>& table;
  const SavedTable* saved;           // or null, if it is new
  std::vector<Plane<Space>> planes;  // as `planes_of` lists them
  std::vector<Index> sources = {};   // the saved plane of each, or -1
  Extent rows = {};                  // the saved ones that it needs
  bool rehashes = false;

  TableLoad(const SavedPlanes<>& file, const TableView<Space>& own, const TableState& place,
            bool with_states)
      : table(own),
        saved(file.has_table(own.name()) ? &file.table(own.name()) : nullptr),
        planes(planes_of(own, place)),
        sources(planes.size(), -1) {
    if (saved == nullptr) return;
    const Index of_map = std::ssize(planes) - map_planes;
    for (const Index plane : saved->planes()) {
      const Index p = is_of_map(plane) ? of_map + plane - first_map_plane : plane;
      if (plane == 0 || is_of_map(plane) || with_states) sources[to_size(p)] = plane;
    }
    const Index old_rows = saved->config.rows;
    const Index new_rows = own.has_id_map() ? Access::ledger(own)->slots.whole_rows : old_rows;
    rehashes = new_rows > old_rows;
    rows = old_rows_under({own.origin(), own.rows(), own.dim()}, rehashes, old_rows, new_rows);
  }

  /// Calls `visit(p, piece)` on all that it loads. A piece's place is among `rows`.
  void for_pieces(const SavedPlanes<>& file,
                  FunctionRef<void(std::size_t, const SavedPiece&)> visit) const {
    for (std::size_t p = 0; p < planes.size(); ++p) {
      if (sources[p] < 0 || planes[p].cols() == 0) continue;
      for_saved_pieces(
          file, *saved, sources[p],
          saved->part_of(sources[p], {{rows.first, table.origin().col}, rows.size(), table.dim()}),
          [&](const SavedPiece& piece) { visit(p, piece); });
    }
  }
};

template <class Space>
std::vector<TableLoad<Space>> table_loads(const SavedPlanes<>& saved, const TableSet<Space>& tables,
                                          const TrainingState<Space>* optimizer) {
  std::vector<TableLoad<Space>> loads;
  for (Index t = 0; t < tables.size(); ++t) {
    const std::string& name = tables[t].name();
    loads.emplace_back(
        saved, tables[t], optimizer != nullptr ? optimizer->places[to_size(t)] : TableState{},
        optimizer != nullptr && has_saved_state(saved, name, optimizer->rules.of(name)));
  }
  return loads;
}

/// Loads whole tables or shards, and any optimizer. Making it reads and checks all that it will
/// load, and the extras, and changes nothing.
template <class Space>
class PlaneLoader {
 public:
  PlaneLoader(const Executor auto& exec, const SavedPlanes<>& saved, const TableSet<Space>& tables,
              TrainingState<Space>* optimizer)
      : saved_(saved), optimizer_(optimizer), loads_(table_loads(saved, tables, optimizer)) {
    const Verifier<> verify(saved);
    verify.check_extras();
    for (const TableLoad<Space>& load : loads_) {
      load.for_pieces(saved, [&](std::size_t /*p*/, const SavedPiece& piece) { verify(piece); });
      if (load.saved != nullptr) check_saved_map(saved, *load.saved, load.rows);
      if (load.rehashes) {
        plan_rehash(exec, load);
      } else {
        plan_copies(load);
      }
    }
    if (optimizer != nullptr) rates_ = saved_rates(saved, optimizer->rules);
    for (Index t = 0; t < tables.size(); ++t)
      flush_table(exec, tables, optimizer, t, /*written=*/true);
  }

  /// Waits.
  void run(const Executor auto& exec) const {
    if (optimizer_ != nullptr) load_schedule(exec);
    for (const Plane<Space>& plane : zeroed_) jagged::fill(exec, plane, 0);
    for (const auto& [from, to] : copies_) jagged::copy(exec, from, to);
    for (const Growth& growth : growths_)
      growth.rehash.apply(exec, growth.old, growth.load->planes);
    for (const TableLoad<Space>& load : loads_) {
      if (!load.table.has_id_map()) continue;
      const SavedClock clock = load.saved != nullptr ? load.saved->clock : SavedClock{};
      Index dropped = 0;
      for (const Growth& growth : growths_)
        dropped += growth.load == &load ? growth.rehash.dropped() : 0;
      // The steps of an optimizer that is not loaded say nothing of the time since the save.
      restart_ledger(exec, *Access::ledger(load.table), clock.clock,
                     optimizer_ != nullptr ? clock.steps : INT64_MAX, dropped);
    }
    if (optimizer_ != nullptr) check_moments(exec, *optimizer_);
    exec.synchronize();
  }

 private:
  struct Growth {
    const TableLoad<Space>* load;
    OldBand<Space> old;
    Rehash<Space> rehash;
  };

  static Plane<Space> place_in(const Plane<Space>& plane, const SavedPiece& piece) {
    return plane.block(piece.place.row, piece.place.col * facts(piece.array.dtype()).bytes,
                       piece.bytes.rows(), piece.bytes.cols());
  }

  /// What is not loaded starts at zero, but for the weights.
  void plan_copies(const TableLoad<Space>& load) {
    for (std::size_t p = 1; p < load.planes.size(); ++p) {
      if (load.sources[p] < 0 || load.rows.size() < load.table.rows())
        zeroed_.push_back(load.planes[p]);
    }
    load.for_pieces(saved_, [&](std::size_t p, const SavedPiece& piece) {
      copies_.emplace_back(piece.bytes, place_in(load.planes[p], piece));
    });
  }

  void plan_rehash(const Executor auto& exec, const TableLoad<Space>& load) {
    OldBand<Space> old{load.rows.first, load.saved->config.rows};
    for (std::size_t p = 0; p < load.planes.size(); ++p) {
      const Index rows =
          is_of_map(load.sources[p]) ? padded_slots(load.rows.size()) : load.rows.size();
      old.add_plane(exec, load.table, load.sources[p] < 0 ? 0 : rows, load.planes[p]);
    }
    load.for_pieces(saved_, [&](std::size_t p, const SavedPiece& piece) {
      jagged::copy(exec, piece.bytes, place_in(old.planes[p], piece));
    });
    Rehash<Space> rehash(exec, old, load.table);
    growths_.push_back({&load, std::move(old), std::move(rehash)});
  }

  void load_schedule(const Executor auto& exec) const {
    const SavedOptimizer& was = *saved_.manifest.optimizer;
    write_seed(exec, *optimizer_, was.options.seed);
    for (Index g = 0; g < std::ssize(rates_); ++g) {
      if (const auto& bits = rates_[to_size(g)])
        jagged::fill(exec, optimizer_->learning_rate(g), bit_cast<float>(*bits));
    }
    jagged::fill(exec, optimizer_->loss_scale(), bit_cast<float>(was.loss_scale_bits));
    jagged::fill(exec, optimizer_->progress(), was.progress);
  }

  const SavedPlanes<>& saved_;
  TrainingState<Space>* optimizer_;
  std::vector<TableLoad<Space>> loads_;
  std::vector<Plane<Space>> zeroed_;
  std::vector<std::pair<MatrixView<const std::uint8_t>, Plane<Space>>> copies_;
  std::vector<Growth> growths_;
  std::vector<std::optional<std::uint32_t>> rates_;
};

}  // namespace jagged::detail
