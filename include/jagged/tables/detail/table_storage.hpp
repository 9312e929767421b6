// The memory and the initial weights of a table.
#pragma once

#include <jagged/backend/detail/random.hpp>
#include <jagged/backend/optional_calls.hpp>
#include <jagged/tables/detail/table_block.hpp>
#include <jagged/tables/table_config.hpp>

namespace jagged::detail {

/// `row_stream` is `mix` of the table's stream and the row, or the raw id that has it.
JAGGED_HOST_DEVICE inline float initial_weight(std::uint64_t row_stream, Index col, float bound) {
  return bound != 0 ? uniform(mix(row_stream, col), bound) : 0.0f;
}

/// Each call fills a few columns of one row, which spreads the division and the row's hash.
template <class T>
struct InitialWeights {
  static constexpr Index columns_per_call = 8;

  T* weights;
  Index dim;
  Index row_stride;
  std::uint64_t stream;
  float bound;
  Origin origin;

  JAGGED_HOST_DEVICE Index calls_per_row() const { return ceil_div(row_stride, columns_per_call); }

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index row = i / calls_per_row();
    const Index first = i % calls_per_row() * columns_per_call;
    const std::uint64_t row_stream = mix(stream, origin.row + row);
    for (Index col = first; col < lesser(first + columns_per_call, row_stride); ++col) {
      weights[row * row_stride + col] =
          col < dim ? initial_weight(row_stream, origin.col + col, bound) : 0.0f;
    }
  }
};

/// On a device, rows longer than 16 bytes are padded to a multiple of that, so that any width loads
/// as vectors.
template <class T, class Space>
Index padded_width(Index dim) {
  constexpr Index vector = 16 / size_of<T>;
  return !on_host<Space> && dim > vector ? round_up(dim, vector) : dim;
}

/// Uninitialized rows with their padding. `owner` begins any error's message. They are on disk only
/// if the `plan` has a folder. With its slots, they get a `cache`.
template <class T, class Exec>
JAGGED_NOINLINE Matrix<T, SpaceFor<Exec>> allocate_rows(
    const Exec& exec, const std::string& owner, Placement placement, Index rows, Index dim,
    CachePlan plan = {}, SharedCache<SpaceFor<Exec>>* cache = nullptr) {
  auto allocator = exec.allocator();
  ScratchFile<>* file = nullptr;
  if constexpr (on_host<SpaceFor<Exec>>) {
    if (placement == Placement::disk && !plan.folder.empty()) {
      const auto owned = share<ScratchFile<>>(message(plan.folder));
      allocator.resource = {owned.owner(), file = owned.get()};
    }
  }
  const char* advice = "";
  if constexpr (HasManagedMemory<Exec>) {
    if (placement == Placement::managed) allocator = exec.managed_allocator();
    if (placement == Placement::device)
      advice = "; with Placement::managed a table stays in the host's memory";
  }
  Matrix<T, SpaceFor<Exec>> matrix;
  try {
    matrix = {allocator, rows, padded_width<T, SpaceFor<Exec>>(dim), uninitialized};
  } catch (const OutOfMemory& error) {
    fail<OutOfMemory>(owner, ": ", error.what(), advice);
  } catch (const OverflowError& error) {
    fail<OverflowError>(owner, ": ", error.what());
  }
  if (cache != nullptr && plan.slots > 0 && dim > 0)
    *cache = make_cache(exec, owner, plan, matrix.data(), rows, matrix.cols() * size_of<T>, file);
  return matrix;
}

/// That of a table, for what else is kept for each of its rows.
template <class Space>
CachePlan cache_plan_of(const TableView<Space>& table) {
  const RowCache<Space>* const cache = Access::cache(table).get();
  return cache != nullptr ? CachePlan{cache->slots, cache->folder} : CachePlan{};
}

JAGGED_DEFERRED void require_disk_settings(const TableConfig& config, bool is_on_host,
                                           std::string_view folder) {
  const char* const lack = !is_on_host              ? "a CPU; a GPU has Placement::managed"
                           : config.cache_rows == 0 ? "cache_rows"
                           : folder.empty()         ? "a folder in its collection's options"
                                                    : nullptr;
  if (config.placement == Placement::disk && lack != nullptr)
    fail<ShapeError>("table '", config.name, "' has Placement::disk, which needs ", lack);
}

/// That of a copy which has no folder.
inline Placement in_memory(Placement placement) {
  return placement == Placement::disk ? Placement::device : placement;
}

/// What a block is made from, beside its configuration.
struct BlockOptions {
  std::uint64_t seed;
  bool track_changes;
  std::string_view folder;
};

/// An empty map if the configuration has one, and versions if they are wanted; in one allocation.
template <class Exec>
JAGGED_SMALL Shared<Ledger<SpaceFor<Exec>>> make_ledger(const Exec& exec, const TableConfig& config,
                                                        const TableBlock& block, bool versions) {
  compile_for_size();
  constexpr Index state_bytes = 256;  // which leaves the arrays aligned
  static_assert(sizeof(LedgerState) <= state_bytes);
  const IdMapConfig map = config.id_map.value_or(IdMapConfig{});
  const Index slots = padded_slots(block.rows);
  const auto entry_bytes = ledger_bytes(config.id_map, versions);
  Index bytes = state_bytes;
  for (const Index each : entry_bytes) bytes += each * slots;
  auto ledger = share<Ledger<SpaceFor<Exec>>>();
  ledger->memory = Buffer<std::uint8_t, SpaceFor<Exec>>(exec, bytes);
  void* arrays[std::tuple_size_v<decltype(entry_bytes)>];
  std::uint8_t* next = ledger->memory.data() + state_bytes;
  for (std::size_t i = 0; i < std::size(arrays); next += entry_bytes[i++] * slots)
    arrays[i] = entry_bytes[i] > 0 ? next : nullptr;
  static_cast<BoundLedger&>(*ledger) =
      BoundLedger{.slots = {static_cast<Index*>(arrays[0]), static_cast<std::uint8_t*>(arrays[1]),
                            block.rows, block.origin.row, config.rows},
                  .stamps = static_cast<std::uint32_t*>(arrays[2]),
                  .counts = static_cast<std::uint32_t*>(arrays[3]),
                  .sketch = static_cast<std::uint8_t*>(arrays[4]),
                  .versions = static_cast<std::uint32_t*>(arrays[5]),
                  .state = reinterpret_cast<LedgerState*>(ledger->memory.data()),
                  .has_map = config.id_map.has_value(),
                  .fails_when_full = map.fail_when_full.value_or(map.eviction == Eviction::never),
                  .eviction = map.eviction,
                  .min_sightings = map.min_sightings,
                  .half_life = map.half_life,
                  .stream = 0,
                  .bound = 0};
  return ledger;
}

/// Makes a block, with the initial weights that it has in the whole. `owner` gets its memory.
template <class Exec, class T>
JAGGED_SMALL TableView<SpaceFor<Exec>> make_block(const Exec& exec, const TableConfig& config,
                                                  BlockOptions options, const TableBlock& block,
                                                  Share& owner) {
  compile_for_size();
  if (overflows<T>(config.init_bound.value_or(0))) {
    fail<ValueError>("table '", config.name, "': init_bound is beyond ", to_string(format_of<T>));
  }
  if (config.id_map) require_mappable(config.name, block.rows);
  require_disk_settings(config, on_host<SpaceFor<Exec>>, options.folder);
  SharedCache<SpaceFor<Exec>> cache;
  const auto storage = share<Matrix<T, SpaceFor<Exec>>>(
      allocate_rows<T>(exec, message("table '", config.name, "'"), config.placement, block.rows,
                       block.cols, {config.cache_rows, options.folder}, &cache));
  const double all_rows = static_cast<double>(greater<Index>(config.rows, 1));
  const float bound = config.init_bound.value_or(static_cast<float>(__builtin_sqrt(1 / all_rows)));
  const std::uint64_t noise = table_stream(options.seed, config.name);
  const InitialWeights<T> init{storage->data(), block.cols, storage->cols(),
                               noise,           bound,      block.origin};
  for_each_index(exec, block.rows * init.calls_per_row(), init, 64);
  const Index padding_row = config.id_map ? -1 : config.padding_id.value_or(-1) - block.origin.row;
  if (in_range(padding_row, block.rows))
    jagged::fill(
        exec, Span<T, SpaceFor<Exec>>(storage->data() + padding_row * storage->cols(), block.cols),
        0.0f);
  owner = storage;
  TableView view(storage->view().block(0, 0, block.rows, block.cols), config.name);
  Access::own(view, config.placement, block.origin);
  Access::cache(view) = std::move(cache);
  if (config.id_map || options.track_changes) {
    auto ledger = make_ledger(exec, config, block, options.track_changes);
    ledger->stream = noise, ledger->bound = bound;
    Access::ledger(view) = std::move(ledger);
  }
  return view;
}

/// A `make_block`.
template <class Exec>
using MakeBlock = TableView<SpaceFor<Exec>> (*)(const Exec&, const TableConfig&, BlockOptions,
                                                const TableBlock&, Share&);

/// A server's copy of a table's id map, or null. Its slots may be on the host. Does not wait.
template <class Exec, class Space>
SharedLedger<SpaceFor<Exec>> copy_slots(const Exec& exec, const TableView<Space>& table) {
  if (!table.has_id_map()) return {};
  const IdSlots& from = Access::ledger(table)->slots;
  const Index slots = padded_slots(from.rows);
  auto ledger = share<Ledger<SpaceFor<Exec>>>();
  ledger->memory = {exec, slots * (size_of<Index> + 1), uninitialized};
  ledger->has_map = true;
  IdSlots& to = ledger->slots = from;
  to.ids = reinterpret_cast<Index*>(ledger->memory.data());
  to.tags = ledger->memory.data() + slots * size_of<Index>;
  jagged::copy(exec, Span<Index, Space>(from.ids, slots),
               Span<Index, SpaceFor<Exec>>(to.ids, slots));
  jagged::copy(exec, Span<std::uint8_t, Space>(from.tags, slots),
               Span<std::uint8_t, SpaceFor<Exec>>(to.tags, slots));
  return ledger;
}

}  // namespace jagged::detail
