// The idmap/ cases: our side, and Boost's.
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <jagged/storage.hpp>

#include <boost/unordered/unordered_flat_map.hpp>

#include "../inputs/workload.hpp"

namespace {

using bench::executor;
using bench::Index;
using jagged::Span;

/// On huge pages, as our maps are.
template <class T>
struct LikeOurs {
  using value_type = T;

  LikeOurs() = default;
  template <class U>
  LikeOurs(const LikeOurs<U>& /*other*/) {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(jagged::host_allocator().resource->allocate(count * sizeof(T), nullptr));
  }
  void deallocate(T* memory, std::size_t count) {
    jagged::host_allocator().resource->deallocate(memory, count * sizeof(T), nullptr);
  }
  friend bool operator==(LikeOurs, LikeOurs) = default;
};

using BoostMap = boost::unordered_flat_map<Index, Index, boost::hash<Index>, std::equal_to<>,
                                           LikeOurs<std::pair<const Index, Index>>>;

std::shared_ptr<BoostMap> boost_map(const Index* ids, Index count) {
  auto map = std::make_shared<BoostMap>();
  map->reserve(static_cast<std::size_t>(count));
  for (Index row = 0; row < count; ++row) map->emplace(ids[row], row);
  return map;
}

struct Model {
  explicit Model(const std::vector<jagged::TableConfig>& configs, bool track_changes = false)
      : tables(executor(), configs, {.track_changes = track_changes}),
        optimizer(executor(), tables, jagged::Sgd{}) {}

  /// Admits ids to its one table, and ends their pins as a step would.
  void see(const Index* ids, Index count) {
    const Index offsets[] = {0, count};
    const jagged::JaggedView<Index> bag(Span(ids, count), Span(&offsets[0], 2));
    jagged::admit(executor(), tables, optimizer, jagged::KeyedJaggedView(tables.keys(), bag));
    ++optimizer.progress()[0].steps;
  }

  jagged::EmbeddingBagCollection<float> tables;
  jagged::Optimizer<jagged::Sgd> optimizer;
};

/// One that has seen these ids, a few at a time.
std::shared_ptr<Model> filled_map(Index rows, const Index* ids, Index count) {
  auto model = std::make_shared<Model>(std::vector<jagged::TableConfig>{
      {.name = "t", .rows = rows, .dim = 1, .id_map = jagged::IdMapConfig{}}});
  for (Index first = 0; first < count; first += rows / 8)
    model->see(ids + first, std::min(rows / 8, count - first));
  return model;
}

std::vector<jagged::TableConfig> configs_of(const bench::Workload* w, bool with_maps) {
  std::vector<jagged::TableConfig> configs;
  for (Index t = 0; t < w->num_tables; ++t) {
    configs.push_back({"feature_" + std::to_string(t), w->rows[t], w->dims[t]});
    if (with_maps) configs.back().id_map.emplace();
  }
  return configs;
}

}  // namespace

/// Input `i` is the `batch` ids from `ids + i * batch`, here and below.
JAGGED_EXPORT bench::Job* make_find(Index rows, const Index* seen, Index count, const Index* ids,
                                    Index batch, Index* out) {
  return bench::make_job([=, map = filled_map(rows, seen, count)->tables.id_map("t")](Index input) {
    jagged::map_ids(executor(), map, Span(ids + input * batch, batch), Span(out, batch));
  });
}

JAGGED_EXPORT bench::Job* make_boost_find(const Index* held, Index count, const Index* ids,
                                          Index batch, Index* out) {
  return bench::make_job([=, map = boost_map(held, count)](Index input) {
    bench::in_equal_parts(batch, 64, [&, own = ids + input * batch](Index first, Index last) {
      const BoostMap& all = *map;
      for (Index i = first; i < last; ++i) {
        const auto found = all.find(own[i]);
        out[i] = found != all.end() ? found->second : -1;
      }
    });
  });
}

/// Fills a table for FBGEMM, whose CPU operator only reads: each id takes the first empty slot
/// from its home, if there is one within `probes`.
JAGGED_EXPORT void fill_by_probing(const Index* ids, const Index* homes, Index count, Index* slots,
                                   Index size, Index probes) {
  for (Index i = 0; i < count; ++i) {
    const Index home = homes[i];
    Index probe = 0;
    while (probe < probes && slots[(home + probe) % size] != -1) ++probe;
    if (probe < probes) slots[(home + probe) % size] = ids[i];
  }
}

/// Each call admits `steps` batches.
JAGGED_EXPORT bench::Job* make_admit(Index rows, const Index* seen, Index count, const Index* ids,
                                     Index batch, Index steps) {
  return bench::make_job([=, model = filled_map(rows, seen, count)](Index input) {
    for (Index step = 0; step < steps; ++step)
      model->see(ids + (input * steps + step) * batch, batch);
  });
}

/// The least that a map of fixed capacity must do: it evicts in turn, unless a row is in use.
JAGGED_EXPORT bench::Job* make_boost_admit(const Index* held, Index count, const Index* ids,
                                           Index batch, Index steps) {
  std::vector<Index> owners(held, held + count);
  std::vector<std::uint32_t> stamps(owners.size());
  return bench::make_job(
      [=, map = boost_map(held, count), now = 1U, next = std::size_t{0}](Index input) mutable {
        for (Index step = 0; step < steps; ++step, ++now) {
          for (const Index id : Span(ids + (input * steps + step) * batch, batch)) {
            if (const auto found = map->find(id); found != map->end()) {
              stamps[static_cast<std::size_t>(found->second)] = now;
              continue;
            }
            while (stamps[next] == now) next = (next + 1) % stamps.size();
            map->erase(std::exchange(owners[next], id));
            map->emplace(id, static_cast<Index>(next));
            stamps[next] = now;
          }
        }
      });
}

/// A lookup and a step, after an `admit` if it has maps. Those have seen `warm` already.
JAGGED_EXPORT bench::Job* make_collection_step(const bench::Workload* w,
                                               const bench::Workload* warm, float* out,
                                               const float* grad) {
  const auto model = std::make_shared<Model>(configs_of(w, warm != nullptr));
  const auto plan = model->tables.bind(executor(), model->tables.keys());
  if (warm != nullptr)
    jagged::admit(executor(), plan, model->optimizer, warm->batch<Index>(plan, 0));
  return bench::make_job([=](Index input) {
    const auto batch = w->batch<Index>(plan, input);
    const Index columns = plan.columns().size();
    jagged::admit(executor(), plan, model->optimizer, batch);
    jagged::pooled_lookup(executor(), plan, batch, jagged::MatrixView(out, w->batch_size, columns));
    model->optimizer.step(executor(), plan, batch,
                          jagged::MatrixView(grad, w->batch_size, columns));
  });
}

/// Saves a table of which `count` rows have changed since its checkpoint: whole, or as a delta.
JAGGED_EXPORT bench::Job* make_save(const char* path, Index rows, Index dim, const Index* ids,
                                    Index count, Index whole) {
  const auto model = std::make_shared<Model>(
      std::vector<jagged::TableConfig>{
          {.name = "t", .rows = rows, .dim = dim, .id_map = jagged::IdMapConfig{}}},
      /*track_changes=*/true);
  jagged::save_checkpoint(executor(), path, model->tables);
  model->see(ids, count);
  return bench::make_job([model, whole, file = std::string(path)](Index /*input*/) {
    if (whole != 0) return jagged::save_checkpoint(executor(), file, model->tables);
    jagged::save_delta(executor(), file, model->tables, /*since=*/1);
  });
}
