// Checks that a checkpoint fits some tables, and copies it into them.
#pragma once

#include <jagged/io/checkpoint/detail/saved_planes.hpp>
#include <jagged/training/detail/check_moments.hpp>

namespace jagged::detail {

JAGGED_DEFERRED void require_saved_rule(const SavedPlanes<>& planes, const RuleFacts& rule) {
  const auto& saved = planes.manifest.optimizer;
  if (!saved) fail<ShapeError>(planes.main.path(), ": it was saved without an optimizer");
  if (saved->rule == rule.name && saved->element_states == rule.element_states &&
      saved->row_states == rule.row_states) {
    return;
  }
  fail<ShapeError>(planes.main.path(), ": it has the state of ", excerpt(saved->rule), " (",
                   saved->element_states, " for each weight, ", saved->row_states,
                   " for each row), not that of '", rule.name, "' (", rule.element_states, ", ",
                   rule.row_states, "); load only the tables to change the rule");
}

/// That it has these tables, or if they may have grown, no more of them; and the state of any rule.
JAGGED_DEFERRED void require_saved(const SavedPlanes<>& planes,
                                   const std::vector<TableConfig>& configs, Format format,
                                   const RuleFacts* rule, bool allow_growth) {
  if (rule != nullptr) require_saved_rule(planes, *rule);
  for (const TableConfig& config : configs) {
    if (allow_growth && !planes.has_table(config.name)) continue;
    const SavedTable& saved = planes.table(config.name);
    const TableConfig& was = saved.config;
    const bool fits = was.rows <= config.rows && was.dim == config.dim && saved.format == format;
    if (fits && (allow_growth || was.rows == config.rows)) continue;
    fail<ShapeError>(planes.main.path(), ": table '", config.name, "' was saved as ",
                     to_string(saved.format), " ", was.rows, " x ", was.dim, ", but is ",
                     to_string(format), " ", config.rows, " x ", config.dim, " here",
                     fits ? "; allow_growth loads the rows that it has" : "");
  }
}

template <class Space>
const RuleFacts* rule_of(const TrainingState<Space>* optimizer) {
  return optimizer != nullptr ? &optimizer->groups.front().rule : nullptr;
}

/// Calls `visit(piece, plane)` on what has been saved of whole tables or shards, and of any states.
template <class Space>
void for_own_pieces(const SavedPlanes<>& saved, const TableSet<Space>& tables,
                    TrainingState<Space>* optimizer,
                    FunctionRef<void(const SavedPiece&, const TableView<Space>&)> visit) {
  for (const TableView<Space>& table : tables.views) {
    if (!saved.has_table(table.name())) continue;
    for (Index plane = 0; plane < (optimizer != nullptr ? saved.manifest.planes() : 1); ++plane) {
      const TableView<Space> to =
          plane == 0 ? table : TableView(state_of(*optimizer, table.name(), plane - 1));
      for_saved_pieces(saved, saved.table(table.name()), plane,
                       {table.origin(), to.rows(), to.dim()},
                       [&](const SavedPiece& piece) { visit(piece, to); });
    }
  }
}

/// Reads all that `load_planes` will, and the extras.
template <class Space>
void verify_planes(const SavedPlanes<>& saved, const TableSet<Space>& tables,
                   TrainingState<Space>* optimizer) {
  const Verifier<> verify(saved);
  for_own_pieces<Space>(saved, tables, optimizer,
                        [&](const SavedPiece& piece, const auto& /*plane*/) { verify(piece); });
  verify.check_extras();
}

/// Queues the copy of a piece to its place.
template <class Exec>
void copy_piece(const Exec& exec, const SavedPiece& piece, const TableView<SpaceFor<Exec>>& to) {
  const Index size = element_bytes(to.format());
  const MatrixView<std::uint8_t, SpaceFor<Exec>> all(const_cast<std::uint8_t*>(to.bytes().data()),
                                                     to.rows(), to.dim() * size, to.row_bytes());
  jagged::copy(
      exec, piece.bytes,
      all.block(piece.place.row, piece.place.col * size, piece.bytes.rows(), piece.bytes.cols()));
}

/// Loads whole tables or shards, and any `optimizer`. Waits.
template <class Exec>
void load_planes(const Exec& exec, const SavedPlanes<>& saved,
                 const TableSet<SpaceFor<Exec>>& tables, TrainingState<SpaceFor<Exec>>* optimizer) {
  using Space = SpaceFor<Exec>;
  // All that allocates comes before the first change.
  std::vector<std::pair<SavedPiece, TableView<Space>>> copies;
  for_own_pieces<Space>(
      saved, tables, optimizer,
      [&](const SavedPiece& piece, const TableView<Space>& to) { copies.emplace_back(piece, to); });
  if (optimizer != nullptr) {
    const SavedOptimizer& was = *saved.manifest.optimizer;
    write_seed(exec, *optimizer, was.options.seed);
    write_learning_rate(exec, *optimizer, bit_cast<float>(was.learning_rate_bits));
    jagged::fill(exec, optimizer->loss_scale(), bit_cast<float>(was.loss_scale_bits));
    jagged::fill(exec, optimizer->progress(), was.progress);
    for (Index t = 0; t < tables.size(); ++t) {
      const std::string& name = tables[t].name();
      if (saved.has_table(name) &&
          tables[t].origin().row + tables[t].rows() <= saved.table(name).config.rows)
        continue;
      for (Index which = 0; which + 1 < saved.manifest.planes(); ++which)
        jagged::fill(exec, state_of(*optimizer, name, which), 0.0f);
    }
  }
  for (const auto& [piece, to] : copies) copy_piece(exec, piece, to);
  if (optimizer != nullptr) check_moments(exec, *optimizer);
  exec.synchronize();
}

}  // namespace jagged::detail
