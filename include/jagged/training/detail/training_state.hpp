// What an optimizer keeps from step to step, whatever its rules.
#pragma once

#include <cstdlib>

#include <jagged/backend/args/update.hpp>
#include <jagged/ops/detail/arguments.hpp>
#include <jagged/tables/detail/table_set.hpp>
#include <jagged/tables/detail/table_storage.hpp>
#include <jagged/training/options.hpp>
#include <jagged/training/rules.hpp>

namespace jagged::detail {

inline float require_positive(std::string_view what, float value) {
  if (value > 0 && is_finite(value)) return value;
  fail<ShapeError>(what, " is ", value, ", but must be finite and positive");
}

/// All of a rule but its formula.
struct RuleFacts {
  const char* name;
  Index element_states;
  Index row_states;
  bool elementwise;
  float learning_rate;
  bool frozen;
  float moment_ratio = 0;  // unless 0, its `reach` takes `m / sqrt(v)` to be within this
};

template <class Rule>
RuleFacts checked_facts(const Rule& rule) {
  require_not_negative("Optimizer: learning_rate", rule.learning_rate);
  if constexpr (requires { rule.check(); }) rule.check();
  RuleFacts facts{rule_name<Rule>(),    element_states<Rule>, row_states<Rule>,
                  is_elementwise<Rule>, rule.learning_rate,   std::same_as<Rule, Frozen>};
  if constexpr (trusts_moments<Rule>) facts.moment_ratio = adam_moment_ratio(rule);
  return facts;
}

/// Which tables have which rule. A rank's has those of the other ranks too.
struct RuleTable {
  Keys tables;
  Buffer<RuleFacts> rules = {};  // of each group
  Buffer<Index> groups = {};     // of each table, unless there is only one rule

  Index group_of(std::string_view table) const {
    return groups.empty() ? 0 : groups[tables.position(table)];
  }
  const RuleFacts& of(std::string_view table) const { return rules[group_of(table)]; }
};

struct TableStart {
  std::uintptr_t address;
  Index table;

  static int compare(const void* left, const void* right) {
    const auto &a = *static_cast<const TableStart*>(left),
               &b = *static_cast<const TableStart*>(right);
    return (a.address != b.address ? a.address < b.address : a.table < b.table) ? -1 : 1;
  }
};

template <class Space>
struct TrainingState {
  SharedTables<Space> tables;  // whose addresses are never used
  RuleTable rules;
  OptimizerOptions options;
  Buffer<Schedule, Space> schedule;
  Buffer<Step, Space> steps;                 // of each group
  Buffer<Extent> spans;                      // the tables from each group's first to its last
  std::vector<Matrix<float, Space>> memory;  // two for each table, unless they are borrowed
  CacheSet<Space> caches;                    // of the states for each weight
  std::vector<TableState> places;
  Buffer<TableState, Space> states;               // a copy of those
  Buffer<char, Space> labels;                     // of the tables' errors, each ending in a NUL
  bool handed_out = false;                        // a view through which a state can be written
  Share maker;                                    // the executor, on a back end with graphs
  void (*tell_graphs)(TrainingState&) = nullptr;  // of `handed_out`, which they cannot read

  // The last tables that were found trainable, and room to check others with no allocation.
  std::weak_ptr<const void> checked;
  Buffer<TableStart> starts;
  Share settled;

  Span<float, Space> learning_rate(Index group = 0) {
    if (!in_range(group, steps.size()))
      fail<IndexError>("Optimizer: no group ", group, ", as it has ", steps.size());
    return {&steps.data()[group].learning_rate, 1};
  }
  Span<float, Space> loss_scale() { return {&schedule.data()->loss_scale, 1}; }
  Span<Progress, Space> progress() { return {&schedule.data()->progress, 1}; }
};

/// Sets every group's, unchecked.
template <class Exec>
void write_learning_rate(const Exec& exec, TrainingState<SpaceFor<Exec>>& state, float rate) {
  for (Index g = 0; g < state.steps.size(); ++g) jagged::fill(exec, state.learning_rate(g), rate);
}

template <class Exec>
JAGGED_NOINLINE void write_seed(const Exec& exec, TrainingState<SpaceFor<Exec>>& state,
                                std::uint64_t seed) {
  for (Index t = 0; t < state.tables->size(); ++t)
    state.places[to_size(t)].noise = table_stream(~seed, state.tables->names[t]);
  jagged::copy(exec, upload(exec, state.places), state.states);
  state.options.seed = seed;
}

/// Where a kernel finds a table's states, given a view of each.
template <class Space>
TableState place_of_views(const TableView<Space>& table, std::string_view name,
                          const RuleFacts& rule, const MatrixView<float, Space>* views) {
  TableState place{};
  const auto floats_between = [](const float* from, const float* to) {
    return static_cast<Index>(address_of(to) - address_of(from)) / size_of<float>;
  };
  for (Index s = 0; s < rule.element_states + rule.row_states; ++s) {
    const std::string what = message("Optimizer: state ", s, " of table '", name, "'");
    const MatrixView<float, Space>& view = views[s];
    const bool by_row = s >= rule.element_states;
    require_shape(what, view, table.rows(), by_row ? 1 : table.dim());
    if (view.empty()) continue;
    if (s == rule.element_states) place.scalars = view.data();
    if (s == 0 && !by_row) place = TableState{.elements = view.data(), .stride = view.row_stride()};
    if (s == 1 && !by_row) place.plane = floats_between(place.elements, view.data());
    if (by_row) {
      const Index after = (s - rule.element_states) * table.rows();
      if (view.is_contiguous() && floats_between(place.scalars, view.data()) == after) continue;
      fail<ShapeError>(what, " must be contiguous, and follow any other state of the rows");
    }
    const bool apart = s == 0 || greater(place.plane, -place.plane) >= table.dim();
    if (apart && view.row_stride() == place.stride &&
        floats_between(place.elements, view.data()) == s * place.plane)
      continue;
    fail<ShapeError>(what, " must have its own memory, the first one's stride, and even spacing");
  }
  return place;
}

/// Gives `place` as many states as it counts, all zeros, in two matrices. Those for each weight lie
/// where their table does, behind a cache if it has one, which this returns. Those for each row are
/// small, so are near.
template <class Exec, class Space>
JAGGED_NOINLINE SharedCache<Space> allocate_states(const Exec& exec, const TableView<Space>& table,
                                                   std::string_view name, TableState& place,
                                                   Matrix<float, Space>* memory) {
  const std::string owner = message("the optimizer's state for table '", name, "'");
  const Index rows = table.rows(), pitch = padded_width<float, Space>(table.dim());
  // Behind a cache a row's states are side by side, and so move together.
  const Index abreast = table.has_cache() ? place.element_states : 1;
  SharedCache<Space> cache;
  memory[0] = allocate_rows<float>(exec, owner, table.placement(),
                                   table.has_cache() ? rows : place.element_states * rows,
                                   abreast * pitch, cache_plan_of(table), &cache);
  memory[1] = allocate_rows<float>(exec, owner, Placement::device, place.row_states * rows, 1);
  if (!cache || cache->file == nullptr) jagged::fill(exec, memory[0], 0.0f);
  jagged::fill(exec, memory[1], 0.0f);
  place.elements = memory[0].data(), place.scalars = memory[1].data();
  place.stride = memory[0].cols(), place.plane = cache ? pitch : rows * place.stride;
  place.cached = cache ? reinterpret_cast<float*>(cache->cached) : nullptr;
  place.slot_of = cache ? cache->slot_of : nullptr;
  return cache;
}

/// `borrowed` is null, or all tables' states.
template <class Exec>
JAGGED_NOINLINE Shared<TrainingState<SpaceFor<Exec>>> make_training_state(
    const Exec& exec, const SharedTables<SpaceFor<Exec>>& tables, RuleTable&& rules,
    const OptimizerOptions& options, const MatrixView<float, SpaceFor<Exec>>* borrowed = nullptr) {
  require_positive("Optimizer: loss_scale", options.loss_scale);
  require_positive("Optimizer: max_gradient", options.max_gradient.value_or(1));
  require_positive("Optimizer: max_norm", options.max_norm.value_or(1));
  auto state = share<TrainingState<SpaceFor<Exec>>>();
  state->tables = tables;
  state->rules = std::move(rules);
  state->options = options;
  state->starts = host_table<TableStart>(tables->size());
  keep_table(exec, List<Schedule>{{options.loss_scale, {}, {}, {}}}, state->schedule);
  auto steps = host_table<Step>(state->rules.rules.size());
  for (Index g = 0; g < steps.size(); ++g) steps[g] = {state->rules.rules[g].learning_rate, 0};
  state->spans = host_table<Extent>(steps.size());
  for (Extent& span : state->spans) span = {};
  state->places.resize(to_size(tables->size()));
  if (borrowed == nullptr) state->memory.resize(to_size(2 * tables->size()));
  state->caches.each.resize(to_size(tables->size()));
  for (Index t = 0; t < tables->size(); ++t) {
    const auto& table = (*tables)[t];
    const std::string& name = tables->names[t];
    const RuleFacts& rule = state->rules.of(name);
    TableState& place = state->places[to_size(t)];
    if (borrowed != nullptr) {
      place = place_of_views(table, name, rule, borrowed);
      borrowed += rule.element_states + rule.row_states;
    }
    place.first_row = table.origin().row, place.first_col = table.origin().col;
    place.element_states = static_cast<std::int16_t>(rule.element_states);
    place.row_states = static_cast<std::int16_t>(rule.row_states);
    place.group = static_cast<std::int32_t>(state->rules.group_of(name));
    Extent& span = state->spans[place.group];
    span = {span.size() == 0 ? t : span.first, t + 1};
    place.frozen = rule.frozen;
    if (borrowed == nullptr)
      state->caches.each[to_size(t)] =
          allocate_states(exec, table, name, place, &state->memory[to_size(2 * t)]);
  }
  bind_caches(exec, state->caches);
  state->handed_out = borrowed != nullptr;
  std::string labels;
  for (const std::string& name : tables->names) add_label(labels, {"step on table '", name, "'"});
  keep_table(exec, labels, state->labels);
  keep_table(exec, steps, state->steps);
  state->states = {exec, tables->size(), uninitialized};
  write_seed(exec, *state, options.seed);
  if constexpr (HasCapture<Exec>) {
    state->maker = share<Exec>(exec);
    state->tell_graphs = [](TrainingState<SpaceFor<Exec>>& told) {
      const Span<Maximum, SpaceFor<Exec>> flag(&told.schedule.data()->foreign_moments, 1);
      jagged::fill(*static_cast<const Exec*>(told.maker.owner().get()), flag, Maximum{1});
    };
  }
  state->settled = settle(exec);
  return state;
}

/// The rule's element states of a table, and then its row states.
template <class Space>
MatrixView<float, Space> state_at(const TableView<Space>& table, const TableState& place,
                                  Index which) {
  const Index elements = place.element_states, all = elements + place.row_states;
  if (!in_range(which, all)) {
    fail<IndexError>("Optimizer: no state ", which, ", as the rule has ", all);
  }
  const Index rows = table.rows(), dim = table.dim();
  if (which >= elements) return {place.scalars + (which - elements) * rows, rows, 1};
  return {place.elements + which * place.plane, rows, dim, greater(place.stride, dim)};
}

template <class Space>
MatrixView<float, Space> state_of(TrainingState<Space>& state, std::string_view name, Index which) {
  const Index t = find_table(state.tables->names, name);
  return state_at((*state.tables)[t], state.places[to_size(t)], which);
}

/// Makes a table's rows and states whole where they lie; see `flush_cache`.
template <class Exec, class Space>
void flush_table(const Exec& exec, const TableSet<Space>& tables, const TrainingState<Space>* state,
                 Index t, bool written) {
  flush_cache(exec, tables.caches.of(t), written);
  if (state != nullptr) flush_cache(exec, state->caches.of(t), written);
}

/// @throws ShapeError unless these are the state's tables, and a step can write each on its own.
template <class Space>
void require_trainable(const char* call, TrainingState<Space>& state,
                       const SharedTables<Space>& given) {
  if (state.checked.lock() == given.owner()) return;
  const TableSet<Space>& tables = *given;
  require_same_tables(call, *state.tables, tables);
  TableStart* const starts = state.starts.data();
  std::size_t count = 0;
  for (Index t = 0; t < tables.size(); ++t) {
    if (state.places[to_size(t)].frozen) continue;
    if (!tables[t].is_writable()) {
      fail<ShapeError>(call, ": table '", tables.names[t], "' is ",
                       is_quantized(tables[t].format())
                           ? "quantized"
                           : "read-only; bind the plan to views that are not const");
    }
    if (tables[t].rows() > 0) starts[count++] = {address_of(Access::parts(tables[t]).data), t};
  }
  if (count > 1) std::qsort(starts, count, sizeof *starts, TableStart::compare);
  for (std::size_t i = 1; i < count; ++i) {
    if (starts[i - 1].address != starts[i].address) continue;
    fail<ShapeError>(call, ": tables '", tables.names[starts[i - 1].table], "' and '",
                     tables.names[starts[i].table],
                     "' are the same memory; list it once, with both features");
  }
  state.checked = given.owner();
}

}  // namespace jagged::detail
