// The idmap/ and cache/ cases of the GPU benchmark. They have no peer here.
#pragma once

#include <memory>

#include "embeddings.cuh"

namespace bench {

inline Index raw_id(Index number) {
  return static_cast<Index>(static_cast<std::uint64_t>(number + 1) * 0x9e3779b97f4a7c15);
}

enum class TableKind : std::uint8_t { plain, mapped, managed, cached };

struct RenewIds {
  Index* ids;
  Index spacing;
  JAGGED_HOST_DEVICE void operator()(Index i) const { ++ids[i * spacing]; }
};

/// Tables of which `load` of the rows are in use, and a batch of those.
class OnlineModel {
 public:
  OnlineModel(const Executor& exec, const Shape& shape, bool small, double load, TableKind kind)
      : exec_(exec),
        samples_(small ? shape.small_batch_size : shape.batch_size),
        tables_(exec, configs_of(shape, small, kind)),
        optimizer_(exec, tables_, jagged::Sgd{}),
        out_(exec, samples_, tables_.columns().size()),
        grad_(patterned<float>(exec, out_.rows(), out_.cols())) {
    std::mt19937_64 random;
    std::vector<Index> ids, lengths, in_use, counts;
    for (std::size_t t = 0; t < shape.rows.size(); ++t) {
      const auto rows = static_cast<double>(tables_.configs()[t].rows);
      const Index used = counts.emplace_back(std::max<Index>(std::lround(load * rows), 1));
      for (Index i = 0; i < used; ++i) in_use.push_back(raw_id(i));
      lengths.insert(lengths.end(), samples_, shape.lengths[t]);
      if (samples_ * shape.lengths[t] > busiest_ids_)
        busiest_first_ = std::ssize(ids), busiest_ids_ = samples_ * shape.lengths[t];
      for (Index i = 0; i < samples_ * shape.lengths[t]; ++i) {
        const Index number = std::uniform_int_distribution<Index>(0, used - 1)(random);
        ids.push_back(kind == TableKind::mapped ? raw_id(number) : number);
      }
    }
    using Batch = jagged::KeyedJaggedTensor<Index>;
    batch_ = Batch::from_lengths(tables_.keys(), ids, lengths).to(exec);
    // An interpreter has time only for the batch's own.
    if (small)
      in_use = ids, counts = Batch::from_lengths(tables_.keys(), ids, lengths).length_per_key();
    jagged::admit(exec, tables_, optimizer_,
                  Batch::from_lengths(tables_.keys(), in_use, counts).to(exec));
    exec.synchronize();
  }

  jagged::IdMap<Device> first_map() const { return tables_.id_map("k0"); }
  jagged::Span<const Index, Device> ids() const { return batch_->values(); }
  Index dense_bytes() const { return out_.flat().size() * 4; }

  void train() {
    jagged::admit(exec_, tables_, optimizer_, *batch_);
    tables_.forward(exec_, *batch_, out_);
    optimizer_.step(exec_, tables_, *batch_, grad_);
  }

  /// Puts ids that have no row in some places of the key that has most.
  void renew_ids(Index percent) {
    const Index count = ids().size() * percent / 100;
    const auto busiest = batch_->mutable_values().subspan(busiest_first_, busiest_ids_);
    for_each_index(exec_, count,
                   RenewIds{busiest.data(), busiest_ids_ / std::max<Index>(count, 1)});
  }

  /// That it has stepped, and that the last sample's ids had rows.
  std::vector<float> check_step() const {
    expect(static_cast<double>(optimizer_.read_progress(exec_).steps), 1, 0);
    const auto last = read_floats(exec_, out_.data() + (samples_ - 1) * out_.cols(), out_.cols());
    if (std::ranges::count(last, 0.0f) > out_.cols() / 10)
      throw std::runtime_error("ids lack rows");
    return last;
  }

 private:
  static std::vector<jagged::TableConfig> configs_of(const Shape& shape, bool small,
                                                     TableKind kind) {
    std::vector<jagged::TableConfig> configs;
    for (const std::string& key : numbered_keys(std::ssize(shape.rows))) {
      const Index rows = shape.rows[configs.size()];
      configs.push_back(
          {key, small ? std::min<Index>(rows, 1024) : rows, shape.dims[configs.size()]});
      if (kind == TableKind::mapped) configs.back().id_map.emplace();
      if (kind >= TableKind::managed) configs.back().placement = jagged::Placement::managed;
      if (kind == TableKind::cached) configs.back().cache_rows = configs.back().rows;
    }
    return configs;
  }

  Executor exec_;
  Index samples_;
  Index busiest_first_ = 0;
  Index busiest_ids_ = 0;
  jagged::EmbeddingBagCollection<float, Device> tables_;
  jagged::Optimizer<jagged::Sgd, Device> optimizer_;
  jagged::Matrix<float, Device> out_;
  jagged::Matrix<float, Device> grad_;
  std::optional<jagged::KeyedJaggedTensor<Index, Device>> batch_;
};

/// `map_ids` in a map of 2^25 rows.
inline MakeCase find_case(double load, bool misses) {
  return [=](const Executor& exec, bool small) {
    const auto model = std::make_shared<OnlineModel>(
        exec, Shape{{1 << 25}, {1}, {1}, 1 << 22, 2048}, small, load, TableKind::mapped);
    std::vector<Index> ids(model->ids().size());
    jagged::copy(exec, model->ids(), ids);
    exec.synchronize();
    for (Index& id : ids) id += misses ? 1 : 0;
    const auto asked = std::make_shared<jagged::Buffer<Index, Device>>(to_device(exec, ids));
    const auto rows = std::make_shared<jagged::Buffer<Index, Device>>(exec, asked->size());
    const auto check = [=] {
      const auto found = rows->to_host(exec),
                 owners = jagged::detail::clone(exec, jagged::host_allocator(),
                                                model->first_map().ids());
      exec.synchronize();
      double hits = 0;
      for (Index i = 0; i < found.size(); ++i)
        hits += found[i] >= 0 && owners[found[i]] == ids[i] ? 1 : 0;
      // A few ids of a map at 90% find their bucket full.
      expect(std::round(10 * hits / static_cast<double>(found.size())), misses ? 0 : 10, 0);
      return std::vector<float>{};
    };
    return Case{.run = [=] { jagged::map_ids(exec, model->first_map(), *asked, *rows); },
                .check = check,
                .read_bytes = (misses ? 8 + 128 : 8 + 9) * asked->size(),
                .written_bytes = 8 * asked->size(),
                .inputs = {}};
  };
}

/// An `admit`, a lookup and an SGD step on the MLPerf shape.
inline MakeCase online_step_case(TableKind kind, Index percent_new = 0) {
  return [=](const Executor& exec, bool small) {
    Shape shape = mlperf_shape();
    shape.small_batch_size = 32;
    const auto model = std::make_shared<OnlineModel>(exec, shape, small, 0.8, kind);
    const Index rows_bytes = model->ids().size() * 4 * shape.dims[0];
    return Case{.run = [=] { model->train(), model->renew_ids(percent_new); },
                .check = [=] { return model->check_step(); },
                .read_bytes = 2 * rows_bytes + model->dense_bytes(),
                .written_bytes = rows_bytes + model->dense_bytes(),
                .inputs = {}};
  };
}

inline Cases online_cases() {
  return {{"idmap/find_hits_50", find_case(0.5, false)},
          {"idmap/find_hits_90", find_case(0.9, false)},
          {"idmap/find_misses_90", find_case(0.9, true)},
          {"idmap/step_with_maps", online_step_case(TableKind::mapped)},
          {"idmap/step_with_new_ids_2", online_step_case(TableKind::mapped, 2)},
          {"idmap/step_with_new_ids_40", online_step_case(TableKind::mapped, 40)},
          {"idmap/step_without_maps", online_step_case(TableKind::plain)},
          {"cache/step_all_hits", online_step_case(TableKind::cached)},
          {"cache/step_managed_with_no_cache", online_step_case(TableKind::managed)}};
}

}  // namespace bench
