// A sequence lookup that sends each table's distinct ids once, and copies their rows at home.
#pragma once

#include <jagged/dist/collections/detail/router.hpp>
#include <jagged/ops/keyed/unique.hpp>

namespace jagged::detail {

struct FeatureSerials {
  Index first;
  bool mapped;
  PaddingId padding;
};

/// Lists and checks the ids, as the router otherwise would.
struct NumberListedIds {
  const FeatureSerials* features;
  Index* ids;
  Index* serials;
  Index* inverse;
  Index* skipped;

  JAGGED_HOST_DEVICE void operator()(const IdList& list, const ListedBag& at, Faults faults) const {
    const FeatureSerials own = features[at.feature];
    for (Index entry = at.first; entry < at.last; ++entry) {
      const Index id = ids[entry] = list.ids[entry + at.shift];
      inverse[entry] = -1;
      if (own.padding.is(id)) continue;
      if (own.mapped || in_range(id, at.bound->rows)) {
        serials[entry] = own.first + (own.mapped ? 0 : id);
      } else if (list.skip_bad_ids) {
        fetch_add(*skipped, 1);
      } else {
        list.report_bad_id_at(faults, list.features[at.feature], entry + at.shift);
      }
    }
  }

  JAGGED_HOST_DEVICE void spare(Index /*entry*/) const {}
};

/// Points entries with no id at the row after the others, and counts each id's entries.
struct SettleInverse {
  Index distinct;
  Index* inverse;
  std::int32_t* counts;  // or null

  JAGGED_HOST_DEVICE void operator()(Index entry) const {
    if (inverse[entry] < 0) {
      inverse[entry] = distinct;
    } else if (counts != nullptr) {
      fetch_add(counts[inverse[entry]], 1);
    }
  }
};

template <class Space>
class DistinctIds {
 public:
  /// Waits.
  template <class Exec>
  DistinctIds(const Exec& exec, const ShardLayout& layout, const IdList& list)
      : first_entries(read_first_entries(exec, list)) {
    constexpr Label label = "sharded lookup";
    const Index entries = first_entries.back();
    if (entries > INT32_MAX) fail<OverflowError>(label, ": ", entries, " ids exceed 2^31");
    std::vector<Index> sizes;
    for (const TableConfig& config : layout.configs)
      sizes.push_back(config.id_map ? 1 : config.rows);
    const std::vector<Index> starts = prefix_sums(label, sizes);
    std::vector<FeatureSerials> features;
    for (const Feature& feature : layout.features) {
      const TableConfig& config = layout.configs[to_size(feature.table)];
      features.push_back(
          {starts[to_size(feature.table)], config.id_map.has_value(), config.padding_id});
    }

    SortedPairs pairs(exec, entries, starts.back());
    auto ids = scratch<Index>(exec, entries);
    Buffer<Index, Space> skipped(exec, 1);
    inverse_ = {exec, entries, uninitialized};
    for_listed_bags(exec, list, entries,
                    NumberListedIds{upload(exec, features).data(), ids.data(), pairs.keys(),
                                    inverse_.data(), skipped.data()});
    ids_.emplace(distinct_ids<Index>(exec, label, pairs, starts, ids.data(), layout.has_maps,
                                     inverse_.data(), Capacity{}));
    skipped_ids = read_and_wait(exec, skipped.data());
    count_ = ids_->capacity();
    if (layout.has_maps) counts_ = Buffer<std::int32_t, Space>(exec, count_);
    for_each_index(exec, entries, SettleInverse{count_, inverse_.data(), counts_.data()});
  }

  /// With a key for each feature, of which each table's first has one bag: that table's ids. For
  /// id maps, each id's count travels in the bits of its weight.
  KeyedJaggedView<Index, Space> batch(const ShardLayout& layout, const Keys& keys) const {
    std::vector<Index> bags;
    for (std::size_t f = 0; f < layout.features.size(); ++f)
      bags.push_back(f == 0 || layout.features[f].table != layout.features[f - 1].table ? 1 : 0);
    typename JaggedView<Index, Space>::Weights counts;
    if (layout.has_maps) counts.emplace(reinterpret_cast<const float*>(counts_.data()), count_);
    return {keys, Strides::variable(keys.size(), 1, bags),
            JaggedView<Index, Space>(ids_->values(), ids_->offsets(), counts)};
  }

  /// Room for a row for each distinct id, and one of zeros for the entries that have none.
  Matrix<float, Space> make_rows(const Executor auto& exec, Index dim) const {
    Matrix<float, Space> rows(exec.scratch(), count_ + 1, dim, uninitialized);
    jagged::fill(exec, rows.view().block(count_, 0, 1, dim), 0.0f);
    return rows;
  }

  void expand(const Executor auto& exec, MatrixView<const float, Space> rows,
              MatrixView<float, Space> out) const {
    gather_rows(exec, rows, inverse_.data(), out);
  }

  void sum(const Executor auto& exec, MatrixView<const float, Space> grad,
           MatrixView<float, Space> rows) const {
    sum_by_index(exec, inverse_.data(), grad, rows);
  }

  std::vector<Index> first_entries;  // of each feature in the batch as it was given, and the end
  Index skipped_ids = 0;

 private:
  std::optional<JaggedTensor<Index, Space>> ids_;
  Index count_ = 0;
  Buffer<std::int32_t, Space> counts_;
  Buffer<Index, Space> inverse_;
};

}  // namespace jagged::detail
