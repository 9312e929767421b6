// Batches and plans that every rank can work out for all, and comparisons with an unsharded twin.
#pragma once

#include <cmath>

#include <jagged/sharding.hpp>

#include "support/reference.hpp"
#include "support/tables.hpp"
#include "support/temp_file.hpp"
#include "support/world.hpp"

namespace test {

using jagged::Sharding;

inline Index rank() { return world().rank(); }
inline Index ranks() { return world().size(); }

inline constexpr Sharding shardings[] = {Sharding::table_wise, Sharding::row_wise,
                                         Sharding::column_wise, Sharding::table_row_wise,
                                         Sharding::replicated};

/// Table `t` gets `kinds[t % count]`. Six ranks are two nodes of three.
inline jagged::ShardingPlan make_plan(const std::vector<jagged::TableConfig>& configs,
                                      jagged::List<Sharding> kinds) {
  const Index node = std::min<Index>(ranks(), 3);
  jagged::ShardingPlan plan{ranks(), node};
  for (Index t = 0; t < std::ssize(configs); ++t) {
    const Sharding kind = kinds[t % kinds.size()];
    const Index count = kind == Sharding::table_wise       ? 1
                        : kind == Sharding::column_wise    ? std::min(ranks(), configs[t].dim)
                        : kind == Sharding::table_row_wise ? node
                                                           : ranks();
    const Index first = kind == Sharding::table_row_wise ? t * node % ranks() : t % 2;
    jagged::TablePlan& entry = plan.tables.emplace_back(jagged::TablePlan{configs[t].name, kind});
    for (Index i = count; i-- > 0;) entry.ranks.push_back((first + i) % ranks());
  }
  return plan;
}

/// The samples of all ranks in one step. Their number differs by rank, and is often 0.
class GlobalBatch {
 public:
  GlobalBatch(jagged::Keys keys, Index limit, Index seed, bool weighted)
      : keys_(std::move(keys)), weighted_(weighted), bags_(keys_.size()) {
    reference::Random random(seed);
    for (Index r = 0; r < ranks(); ++r)
      starts_.push_back(starts_.back() + (seed % 7 == 3 ? 0 : random.below(5)));
    for (Rows<Index>& key : bags_) {
      key.resize(starts_.back());
      for (auto& bag : key) {
        bag.resize(random.below(4));
        for (Index& id : bag) id = random.below(limit);
      }
    }
  }

  Index first(Index r) const { return starts_[r]; }
  Batch all() const { return between(0, starts_.back()); }
  Batch of(Index r) const { return between(starts_[r], starts_[r + 1]); }

 private:
  Batch between(Index first, Index last) const {
    Rows<Index> bags;
    for (const Rows<Index>& key : bags_)
      bags.insert(bags.end(), key.begin() + first, key.begin() + last);
    const auto ids = reference::flatten(bags);
    if (!weighted_) return Batch::from_lengths(keys_, ids, reference::lengths(bags));
    std::vector<float> weights;
    for (const Index id : ids) weights.push_back(static_cast<float>(id % 3 + 1) / 2);
    return Batch::from_lengths(keys_, ids, reference::lengths(bags), weights);
  }

  jagged::Keys keys_;
  bool weighted_;
  std::vector<Rows<Index>> bags_;
  std::vector<Index> starts_{0};
};

inline bool close(const Rows<float>& a, const Rows<float>& b, float tolerance) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [&](const auto& x, const auto& y) {
    return std::equal(x.begin(), x.end(), y.begin(), y.end(), [&](float p, float q) {
      return std::abs(p - q) <= tolerance * (1 + std::abs(q));
    });
  });
}

/// Whether this rank's shards, and their first state, are those blocks of the whole tables.
template <class Sharded, class ShardedOptimizer, class Whole, class WholeOptimizer>
bool same_shards(const Exec& exec, const Sharded& tables, const ShardedOptimizer& optimizer,
                 const Whole& whole, const WholeOptimizer& twin, float tolerance) {
  bool all = optimizer.read_progress(exec).steps == twin.read_progress(exec).steps &&
             optimizer.read_progress(exec).skipped_steps == twin.read_progress(exec).skipped_steps;
  for (const jagged::TableConfig& config : tables.configs()) {
    const auto shard = tables.shard(config.name);
    if (!shard) continue;
    const auto same = [&](const auto& part, const auto& full) {
      return part.rows() == shard->rows &&
             close(to_rows(exec, part),
                   to_rows(exec, full.block(shard->origin.row, shard->origin.col, part.rows(),
                                            part.cols())),
                   tolerance);
    };
    all = all && same(tables.weights(config.name), whole.weights(config.name));
    if (twin.num_states > 0)
      all = all && same(optimizer.state(config.name), twin.state(config.name));
  }
  return all;
}

/// A path that every rank has.
inline std::string shared_path(const Exec& exec, const TempFolder& own, const std::string& name) {
  return jagged::detail::gather_bytes(exec, world(), "test", jagged::detail::Gatherer::every_rank,
                                      [&](jagged::detail::Fingerprint&) { return own / name; })[0];
}

}  // namespace test
