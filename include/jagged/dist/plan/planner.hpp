// Makes a ShardingPlan.
//
// One attempt takes the tables largest first, and gives each its cheapest sharding that has room
// and whose shards take no more than some limit of time, on the least busy ranks. Splitting costs
// traffic and buys balance, so several limits are tried, and the one with the least time wins.
#pragma once

#include <algorithm>
#include <numeric>

#include <jagged/dist/plan/detail/cache_sizes.hpp>

namespace jagged {
namespace detail {

struct Candidate {
  Sharding sharding;
  Placement placement;
  Index count;    // of shards
  RankLoad each;  // as that of the largest

  double total_seconds() const { return each.seconds * static_cast<double>(count); }
};

/// Cheapest first.
JAGGED_DEFERRED std::vector<Candidate> candidates(const CostModel<>& model, std::size_t t,
                                                  Placement placement) {
  const TableConfig& table = model.tables()[t];
  const Index world = model.topology().world_size, node = model.topology().ranks_per_node;
  std::vector<Candidate> all;
  const auto add = [&](Sharding sharding, Index count) {
    Shard largest = shard_of(table, sharding, count, 0);
    if (sharding == Sharding::column_wise)
      largest.cols = round_up<Index>(ceil_div(table.dim, count), 4);
    if (largest.rows <= INT32_MAX)
      all.push_back({sharding, placement, count,
                     model.load(t, sharding, placement, largest, table.cache_rows)});
  };
  const bool by_columns = model.job().split_columns && model.needs(t).elementwise;
  add(Sharding::table_wise, 1);
  for (Index count = 2; count < 2 * world; count *= 2) {
    add(Sharding::row_wise, lesser(count, world));
    // Narrower shards would waste most of each access to memory.
    if (by_columns && count <= world && table.dim >= 32 * count) {
      add(Sharding::column_wise, count);
    }
  }
  if (node > 1 && node < world) add(Sharding::table_row_wise, node);
  if (world > 1 && placement == Placement::device && !table.id_map)
    add(Sharding::replicated, world);
  std::stable_sort(all.begin(), all.end(), [](const Candidate& a, const Candidate& b) {
    return a.total_seconds() < b.total_seconds();
  });
  return all;
}

/// The loads of all ranks, as tables are added.
JAGGED_DEFERRED class Packing {
 public:
  explicit Packing(const CostModel<>& model)
      : model_(model),
        node_(to_size(model.topology().ranks_per_node)),
        loads_(to_size(model.topology().world_size)),
        host_bytes_(loads_.size() / node_) {}

  /// Returns the ranks, or nothing if there is no room.
  std::optional<std::vector<Index>> place(const Candidate& option) {
    std::vector<Index> ranks = option.sharding == Sharding::table_row_wise
                                   ? least_busy_node(option)
                                   : least_busy_ranks(option);
    if (std::ssize(ranks) < option.count) return std::nullopt;
    for (const Index r : ranks) {
      loads_[to_size(r)] += option.each;
      host_bytes_[to_size(r) / node_] += option.each.host_bytes;
    }
    std::sort(ranks.begin(), ranks.end());
    if (option.count > 1 && ranks.size() == loads_.size()) ranks.clear();
    return ranks;
  }

  double slowest() const {
    double seconds = 0;
    for (const RankLoad& load : loads_) seconds = greater(seconds, load.seconds);
    return seconds;
  }

  /// The most that a table spread over all ranks could take.
  RankLoad room() const {
    RankLoad least{0, model_.device_room(), model_.topology().host_memory};
    for (const RankLoad& load : loads_)
      least.device_bytes = lesser(least.device_bytes, model_.device_room() - load.device_bytes);
    for (const double used : host_bytes_)
      least.host_bytes = lesser(least.host_bytes, model_.topology().host_memory - used);
    return {0, least.device_bytes * static_cast<double>(loads_.size()),
            least.host_bytes * static_cast<double>(host_bytes_.size())};
  }

 private:
  bool has_room(std::size_t r, const Candidate& option, double host_bytes) const {
    return loads_[r].device_bytes + option.each.device_bytes <= model_.device_room() &&
           host_bytes <= model_.topology().host_memory;
  }

  std::vector<Index> least_busy_ranks(const Candidate& option) const {
    std::vector<std::pair<double, std::size_t>> open;
    for (std::size_t r = 0; r < loads_.size(); ++r) {
      if (has_room(r, option, host_bytes_[r / node_] + option.each.host_bytes))
        open.emplace_back(loads_[r].seconds, r);
    }
    std::vector<Index> ranks;
    if (std::ssize(open) < option.count) return ranks;
    // Shards on the host compete for their node's memory, so any rank may be needed.
    if (option.each.host_bytes > 0) {
      std::sort(open.begin(), open.end());
    } else {
      std::nth_element(open.begin(), open.begin() + option.count - 1, open.end());
    }
    std::vector<double> taken = host_bytes_;
    for (std::size_t i = 0; i < open.size() && std::ssize(ranks) < option.count; ++i) {
      const std::size_t r = open[i].second;
      taken[r / node_] += option.each.host_bytes;
      if (has_room(r, option, taken[r / node_])) ranks.push_back(static_cast<Index>(r));
    }
    return ranks;
  }

  std::vector<Index> least_busy_node(const Candidate& option) const {
    std::vector<Index> ranks;
    double least = std::numeric_limits<double>::infinity();
    for (std::size_t first = 0; first < loads_.size(); first += node_) {
      const double host_bytes =
          host_bytes_[first / node_] + option.each.host_bytes * static_cast<double>(node_);
      bool fits = true;
      double busiest = 0;
      for (std::size_t r = first; r < first + node_; ++r) {
        fits = fits && has_room(r, option, host_bytes);
        busiest = greater(busiest, loads_[r].seconds);
      }
      if (!fits || busiest >= least) continue;
      least = busiest;
      ranks.resize(node_);
      std::iota(ranks.begin(), ranks.end(), static_cast<Index>(first));
    }
    return ranks;
  }

  const CostModel<>& model_;
  std::size_t node_;
  std::vector<RankLoad> loads_;
  std::vector<double> host_bytes_;  // of each node
};

JAGGED_DEFERRED class Planner {
 public:
  explicit Planner(const CostModel<>& model) : model_(model) {
    for (std::size_t t = 0; t < model.tables().size(); ++t) {
      const TableConfig& table = model.tables()[t];
      const Placement apart = greater(table.placement, Placement::managed);
      items_.push_back(
          {t,
           model.load(t, Sharding::table_wise, Placement::device, {0, {}, table.rows, table.dim}),
           candidates(model, t, Placement::device), candidates(model, t, apart),
           table.placement != Placement::device,
           model
               .load(t, Sharding::table_wise, apart, {0, {}, table.rows, table.dim},
                     table.cache_rows)
               .device_bytes});
    }
  }

  ShardingPlan plan() {
    const std::vector<Item> as_asked = items_;
    send_coldest_to_host();
    search();
    if (!best_) {  // that choice may have left gaps which another would fill
      items_ = as_asked;
      search();
    }
    if (const std::string shortfall = shortfall_; !best_ && !try_other_divisions())
      fail<OutOfMemory>(shortfall);
    return *best_;
  }

 private:
  void search() {
    double mean = 0;
    for (const Item& item : items_)
      mean += item.first_choice().empty() ? 0 : item.first_choice().front().total_seconds();
    mean /= static_cast<double>(model_.topology().world_size);

    // By time balances best, and by size packs best. Spreading over all ranks packs best of all.
    for (const bool by_size : {false, true}) {
      const auto key = [by_size](const Item& item) {
        return by_size || item.first_choice().empty() ? item.whole.device_bytes
                                                      : item.first_choice().front().total_seconds();
      };
      std::stable_sort(items_.begin(), items_.end(),
                       [&](const Item& a, const Item& b) { return key(a) > key(b); });
      for (const double share : {64.0, 8.0, 2.0, 1.0, 0.5, 0.25, 0.125})
        attempt(share * mean, false);
    }
    attempt(0, true);
  }

  struct Item {
    std::size_t table;
    RankLoad whole;
    std::vector<Candidate> on_device;
    std::vector<Candidate> managed;
    bool to_host;
    double stays;  // on the device even so

    const std::vector<Candidate>& first_choice() const { return to_host ? managed : on_device; }
  };

  bool is_on_disk(const Item& item) const {
    return model_.tables()[item.table].placement == Placement::disk;
  }

  /// While the devices cannot hold them all, those that are read least for their size leave.
  void send_coldest_to_host() {
    const RankLoad room = Packing<>(model_).room();
    double excess = -room.device_bytes, host_room = room.host_bytes;
    for (const Item& item : items_) {
      excess += item.to_host ? item.stays : item.whole.device_bytes;
      if (item.to_host && !is_on_disk(item)) host_room -= item.whole.device_bytes;
    }
    std::stable_sort(items_.begin(), items_.end(), [](const Item& a, const Item& b) {
      return a.whole.seconds / (a.whole.device_bytes + 1) <
             b.whole.seconds / (b.whole.device_bytes + 1);
    });
    for (Item& item : items_) {
      if (excess <= 0 || item.to_host || item.whole.device_bytes > host_room) continue;
      item.to_host = true;
      excess -= item.whole.device_bytes, host_room -= item.whole.device_bytes;
    }
  }

  /// Which tables must leave for both memories to suffice is a subset sum. So this searches, the
  /// largest first, until a division can be packed, or so many steps have found none.
  bool try_other_divisions() {
    constexpr Index most_steps = 1 << 22, most_packings = 64;
    const RankLoad room = Packing<>(model_).room();
    const auto size = [](const Item& item) {  // of what would leave the device
      return item.managed.empty() ? 0 : item.whole.device_bytes - item.stays;
    };
    std::stable_sort(items_.begin(), items_.end(),
                     [&](const Item& a, const Item& b) { return size(a) > size(b); });
    double excess = -room.device_bytes, leaving = 0, undecided = 0;
    std::vector<Item*> free;
    for (Item& item : items_) {
      excess += is_on_disk(item) ? item.stays : item.whole.device_bytes;
      if (!is_on_disk(item)) (item.to_host ? leaving : undecided) += size(item);
      if (!item.to_host) free.push_back(&item);
    }
    std::size_t next = 0;
    for (Index step = 0, packings = 0; step < most_steps && packings < most_packings; ++step) {
      if (leaving <= room.host_bytes && leaving + undecided >= excess) {
        if (leaving >= excess) {
          ++packings;
          attempt(0, true);
          if (best_) break;
        }
        if (next < free.size()) {
          free[next]->to_host = true;
          leaving += size(*free[next]), undecided -= size(*free[next]);
          ++next;
          continue;
        }
      }
      while (next > 0 && !free[next - 1]->to_host) undecided += size(*free[--next]);
      if (next == 0) break;
      free[next - 1]->to_host = false;
      leaving -= size(*free[next - 1]);
    }
    if (best_) search();
    return best_.has_value();
  }

  static std::optional<TablePlan> place(Packing<>& packing, std::vector<Candidate> options,
                                        double limit, bool spread) {
    // Those within the limit stay cheapest first, and the others follow, smallest first.
    const auto size = [&](const Candidate& option) {
      return spread ? option.each.device_bytes + option.each.host_bytes
                    : greater(option.each.seconds, limit);
    };
    std::stable_sort(options.begin(), options.end(),
                     [&](const Candidate& a, const Candidate& b) { return size(a) < size(b); });
    for (const Candidate& option : options) {
      if (auto ranks = packing.place(option))
        return TablePlan{{}, option.sharding, std::move(*ranks), option.placement};
    }
    return std::nullopt;
  }

  void attempt(double limit, bool spread) {
    Packing<> packing(model_);
    ShardingPlan plan{model_.topology().world_size, model_.topology().ranks_per_node,
                      std::vector<TablePlan>(items_.size())};
    for (const Item& item : items_) {
      auto entry = place(packing, item.first_choice(), limit, spread);
      if (!entry && !item.to_host) entry = place(packing, item.managed, limit, spread);
      if (!entry) return note_shortfall(item, packing.room());
      entry->name = model_.tables()[item.table].name;
      entry->cache_rows = model_.tables()[item.table].cache_rows;
      plan.tables[item.table] = std::move(*entry);
    }
    if (best_ && packing.slowest() >= best_seconds_) return;
    best_ = std::move(plan);
    best_seconds_ = packing.slowest();
  }

  void note_shortfall(const Item& item, const RankLoad& room) {
    const TableConfig& table = model_.tables()[item.table];
    const double needed = item.whole.device_bytes;
    const double most = table.placement == Placement::managed
                            ? room.host_bytes
                            : greater(room.device_bytes, room.host_bytes);
    shortfall_ = message("plan_sharding: table '", table.name, "' does not fit");
    if (item.on_device.empty()) {
      shortfall_ += ", as even over all ranks a shard would have 2^31 rows or more";
      return;
    }
    if (needed > most) shortfall_ += message(", by ", (needed - most) / 1e9, " GB");
    shortfall_ += message(": with its optimizer's state it takes ", needed / 1e9,
                          " GB, and the larger tables leave ", room.device_bytes / 1e9,
                          " GB of device memory and ", room.host_bytes / 1e9, " GB of host memory");
  }

  const CostModel<>& model_;
  std::vector<Item> items_;
  std::optional<ShardingPlan> best_;
  double best_seconds_ = 0;
  std::string shortfall_;
};

}  // namespace detail

/// Balances the ranks' time, within their memory. A table goes to managed memory if its
/// configuration asks for that, or if it must. For sequences, give the tables `Pooling::none`.
///
/// @throws OutOfMemory naming a table that does not fit, and by how much; ShapeError.
JAGGED_DEFERRED ShardingPlan plan_sharding(List<TableConfig> tables, const Topology& topology,
                                           const TrainingJob& job = {}) {
  const detail::CostModel<> model(tables, topology, job);
  ShardingPlan plan = detail::Planner<>(model).plan();
  if (job.cache_hit_rate > 0) detail::add_caches(model, plan);
  return plan;
}

}  // namespace jagged
