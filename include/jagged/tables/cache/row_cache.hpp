// A cache of the rows of one matrix: a table's weights, or its optimizer's state for each weight.
//
// Any row may take any *slot*. A call first *fetches* all the rows that it needs, so its kernels
// see one plain matrix, and a row has one live copy.
#pragma once

#include <mutex>

#include <jagged/backend/detail/atomics.hpp>
#include <jagged/backend/optional_calls.hpp>
#include <jagged/backend/stream_order.hpp>
#include <jagged/core/detail/system/scratch_file.hpp>

namespace jagged {

/// What a row cache has done since it was made.
struct CacheStats {
  /// The ids of lookups, but for one of each row that was brought in.
  Index hits = 0;
  /// The rows that were brought in, by any call.
  Index misses = 0;
  /// From the table's backing, and in `bytes_written` to it.
  Index bytes_read = 0;
  Index bytes_written = 0;
};

namespace detail {

/// The part that lies in the cache's space and changes, so that a captured call needs no host.
struct CacheState {
  Index clock = 0;  // counts fetches
  Index hand = 0;   // counts misses since it was last empty
  // Of the fetch under way.
  Index sweep = 0;
  Index homeless = 0;
  // For the statistics.
  Index looked_up = 0;
  Index rows_read = 0;
  Index rows_written = 0;

  JAGGED_HOST_DEVICE void end_fetch() { ++clock, sweep = homeless = 0; }
};

/// As kernels see it. All is null for a table that has none.
struct BoundCache {
  static constexpr std::int32_t absent = -1, wanted = -2;
  static constexpr std::uint64_t dirty = 1;

  std::uint8_t* backing;
  std::uint8_t* cached;
  Index row_bytes;  // the stride of both
  Index slots;
  std::int32_t* slot_of;  // each row
  Index* row_of;          // each slot, unless its stamp is 0
  std::uint64_t* stamps;  // `now` at its last use, and `dirty`
  CacheState* state;
  const char* label;
  const ScratchFile<>* file;  // unless the backing is memory

  /// Slots of this stamp are pinned.
  JAGGED_HOST_DEVICE std::uint64_t now() const { return to_size(state->clock + 1) * 2; }

  /// Asks for a row's pages, if it would be read from a file. This needs no turn.
  void expect(Index row, PageRequests<>& requests) const {
    if (file != nullptr && load_shared(slot_of[row]) < 0)
      requests.add(backing + row * row_bytes, row_bytes);
  }

  /// The live copy of a row, for a kernel that writes it with no fetch.
  JAGGED_HOST_DEVICE std::uint8_t* row_to_write(Index row) const {
    const Index slot = slot_of[row];
    if (slot < 0) return backing + row * row_bytes;
    store_shared(stamps[slot], load_shared(stamps[slot]) | dirty);
    return cached + slot * row_bytes;
  }
};

/// It does not own the backing.
template <class Space>
struct RowCache : BoundCache {
  std::string name = {};    // for errors
  std::string folder = {};  // of a file
  Buffer<std::uint8_t, Space> memory = {};
  Buffer<char, Space> label_text = {};
  std::mutex mutex = {};
  const void* holder = nullptr;  // stands for its thread
  Shared<StreamTurns> turns = {};
};

template <class Space>
using SharedCache = Shared<RowCache<Space>>;

JAGGED_DEFERRED [[noreturn]] JAGGED_COLD void refuse_stale_view(const std::string& name) {
  fail<ShapeError>(name, " has a cache, which may hold newer rows; pass the executor, as in ",
                   "weights(exec, table), state(exec, table, which) or view.flushed(exec)");
}

/// Where a table's rows lie, if they are behind a cache.
struct CachePlan {
  Index slots = 0;
  std::string_view folder = {};
};

/// An empty one over some rows. `name` begins any error's message.
template <class Exec>
JAGGED_SMALL SharedCache<SpaceFor<Exec>> make_cache(const Exec& exec, const std::string& name,
                                                    CachePlan plan, void* backing, Index rows,
                                                    Index row_bytes, const ScratchFile<>* file) {
  compile_for_size();
  using Space = SpaceFor<Exec>;
  auto cache = share<RowCache<Space>>();
  rows = greater<Index>(rows, 1);  // so that row 0 can stand for any bad one
  const Index slots = lesser(plan.slots, rows);
  const Index sizes[] = {size_of<CacheState>, 8 * slots, 8 * slots, 4 * rows, slots * row_bytes};
  Index starts[std::size(sizes) + 1] = {};
  for (std::size_t i = 0; i < std::size(sizes); ++i)
    starts[i + 1] = starts[i] + round_up<Index>(sizes[i], 256);
  try {
    cache->memory = Buffer<std::uint8_t, Space>(exec, starts[std::size(sizes)]);
  } catch (const OutOfMemory& error) {
    fail<OutOfMemory>("the cache of ", name, ": ", error.what());
  }
  std::uint8_t* const memory = cache->memory.data();
  jagged::fill(exec, Span<std::uint8_t, Space>(memory + starts[3], sizes[3]), 0xff);
  std::string label;
  add_label(label, {name});
  keep_table(exec, label, cache->label_text);
  static_cast<BoundCache&>(*cache) =
      BoundCache{.backing = static_cast<std::uint8_t*>(backing),
                 .cached = memory + starts[4],
                 .row_bytes = row_bytes,
                 .slots = slots,
                 .slot_of = reinterpret_cast<std::int32_t*>(memory + starts[3]),
                 .row_of = reinterpret_cast<Index*>(memory + starts[2]),
                 .stamps = reinterpret_cast<std::uint64_t*>(memory + starts[1]),
                 .state = reinterpret_cast<CacheState*>(memory),
                 .label = cache->label_text.data(),
                 .file = file};
  append(cache->name, {name});
  append(cache->folder, {plan.folder});
  if constexpr (HasStreams<Exec>) cache->turns = make_stream_turns(exec);
  return cache;
}

/// The caches of some tables, which one call uses together.
template <class Space>
struct CacheSet {
  std::vector<SharedCache<Space>> each;  // for each table, or null; empty if all would be
  Buffer<BoundCache, Space> bound;
  Buffer<RowCache<Space>*> by_address;  // the order in which all threads lock them
  Index widest_row = 0;

  bool empty() const { return each.empty(); }
  RowCache<Space>* of(Index table) const { return empty() ? nullptr : each[to_size(table)].get(); }
};

/// Fills the rest of a set from its `each`.
template <class Exec>
JAGGED_SMALL void bind_caches(const Exec& exec, CacheSet<SpaceFor<Exec>>& set) {
  compile_for_size();
  using Pointer = RowCache<SpaceFor<Exec>>*;
  auto bound = host_table<BoundCache>(std::ssize(set.each));
  Index count = 0;
  for (const auto& cache : set.each) count += cache ? 1 : 0;
  if (count == 0) return set.each.clear();
  set.by_address = host_table<Pointer>(count);
  for (Index t = 0, next = 0; t < bound.size(); ++t) {
    bound[t] = set.of(t) != nullptr ? BoundCache(*set.of(t)) : BoundCache{};
    if (set.of(t) != nullptr) set.by_address[next++] = set.of(t);
    set.widest_row = greater(set.widest_row, bound[t].row_bytes);
  }
  std::qsort(static_cast<void*>(set.by_address.data()), to_size(count), sizeof(Pointer),
             [](const void* a, const void* b) { return std::memcmp(a, b, sizeof(Pointer)); });
  for (Index i = 1; i < count; ++i) {
    if (set.by_address[i - 1] != set.by_address[i]) continue;
    fail<ShapeError>("LookupPlan: ", set.by_address[i]->name,
                     " has a cache, so list it once, with all its features");
  }
  keep_table(exec, bound, set.bound);
}

/// Spans a call's use of some caches. Even a lookup changes them, so threads and streams take
/// turns. Those of tables come before those of optimizers.
template <class Space>
class [[nodiscard]] CacheTurn {
 public:
  CacheTurn(const Executor auto& exec, Span<RowCache<Space>* const> caches)
      : CacheTurn(caches.data()) {
    if constexpr (!on_host<Space>) stream_ = exec.allocator().stream;
    for (RowCache<Space>* const cache : caches) {
      static thread_local char thread = 0;
      if (__atomic_load_n(&cache->holder, __ATOMIC_RELAXED) == &thread) {
        fail<ShapeError>(cache->name, " has a cache, which this thread is using already; a pool ",
                         "must not run other calls while it waits for one");
      }
      cache->mutex.lock();
      __atomic_store_n(&cache->holder, &thread, __ATOMIC_RELAXED);
      ++held_;
      if constexpr (!on_host<Space>) cache->turns->begin(stream_);
    }
  }
  CacheTurn(const Executor auto& exec, const CacheSet<Space>& set)
      : CacheTurn(exec, set.by_address.view()) {}

  CacheTurn(const CacheTurn&) = delete;
  CacheTurn& operator=(const CacheTurn&) = delete;

  ~CacheTurn() {
    for (Index i = 0; i < held_; ++i) {
      if constexpr (!on_host<Space>) caches_[i]->turns->end(stream_);
      __atomic_store_n(&caches_[i]->holder, nullptr, __ATOMIC_RELAXED);
      caches_[i]->mutex.unlock();
    }
  }

 private:
  /// After this, the destructor runs if another constructor throws.
  explicit CacheTurn(RowCache<Space>* const* caches) : caches_(caches) {}

  RowCache<Space>* const* caches_;
  Index held_ = 0;
  StreamHandle stream_ = nullptr;
};

/// Waits.
template <class Exec>
CacheStats read_cache_stats(const Exec& exec, RowCache<SpaceFor<Exec>>* cache) {
  if (cache == nullptr) return {};
  const CacheTurn<SpaceFor<Exec>> turn(exec, {&cache, 1});
  const CacheState state = read_and_wait(exec, cache->state);
  return {greater<Index>(state.looked_up - state.rows_read, 0), state.rows_read,
          state.rows_read * cache->row_bytes, state.rows_written * cache->row_bytes};
}

}  // namespace detail
}  // namespace jagged
