// Tables behind caches, over each backing that the back end has.
#pragma once

#include "support/online.hpp"
#include "support/temp_file.hpp"

namespace test {

inline jagged::Placement each_backing() {
  using jagged::Placement;
#ifdef JAGGED_HAS_POSIX
  if constexpr (jagged::on_host<Space>) return GENERATE(Placement::managed, Placement::disk);
#endif
  return Placement::managed;
}

inline jagged::TableConfig cached(jagged::TableConfig config, jagged::Placement backing,
                                  Index rows) {
  config.placement = backing, config.cache_rows = rows;
  return config;
}

inline std::string scratch_folder() {
  static const TempFolder folder;
  return folder / "";
}

/// Trainers of one table "t", with a cache and without.
template <class Rule = jagged::Adam>
struct Twins {
  Twins(const Exec& exec, const jagged::TableConfig& config, jagged::Placement backing, Index slots,
        jagged::CollectionOptions options = {})
      : plain(exec, {config}, {}, options),
        own(exec, {cached(config, backing, slots)}, {},
            (options.folder = scratch_folder(), options)) {}

  void train(const Ids& ids) { plain.train(ids), own.train(ids); }

  bool agree() const {
    bool same = own.weights("t") == plain.weights("t");
    for (Index s = 0; s < own.optimizer.num_states; ++s)
      same &= own.state("t", s) == plain.state("t", s);
    return same;
  }

  jagged::CacheStats stats() const { return own.tables.read_cache_stats(own.exec, "t"); }

  Trainer<Rule> plain, own;
};

}  // namespace test
