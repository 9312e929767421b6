// The lookup/ and train/ cases of the GPU benchmark.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "case.cuh"

namespace bench {

/// A feature for each table.
struct Shape {
  Integers rows;
  Integers dims;
  Integers lengths;  // 0 for skewed
  Index batch_size = 8192;
  Index small_batch_size = 256;
  bool power_law = false;
};

template <class T>
class Embeddings {
 public:
  Embeddings(const Executor& exec, Shape shape, bool small)
      : exec_(exec),
        shape_(std::move(shape)),
        samples_(small ? shape_.small_batch_size : shape_.batch_size) {
    std::mt19937_64 random;
    std::vector<jagged::TableView<Device>> views;
    std::vector<jagged::Feature> features;
    const jagged::Keys keys = numbered_keys(tables());
    for (Index t = 0; t < tables(); ++t) {
      // Rows shrink with the batch, so that ids repeat as often.
      const Index rows = shape_.rows[t] * samples_ / shape_.batch_size + 1;
      if (small) shape_.rows[t] = tables() == 1 ? 100'000 : static_cast<int>(rows);
      views.emplace_back(
          tables_.emplace_back(patterned<T>(exec, shape_.rows[t], shape_.dims[t])).view());
      features.push_back({keys[t], t});
      draw_bags(t, random);
    }
    plan_.emplace(exec, views, features, keys);
    ids_there_ = to_device(exec, ids_);
    offsets_there_ = to_device(exec, offsets_);
    batch_.emplace(keys, jagged::JaggedView(ids_there_, offsets_there_));
    rows_ = patterned<float>(exec, samples_, plan_->columns().size());
  }

  void look_up() { jagged::pooled_lookup(exec_, *plan_, *batch_, rows_); }

  template <class Rule>
  std::function<void()> make_step() {
    const auto optimizer = std::make_shared<jagged::Optimizer<Rule, Device>>(exec_, *plan_, Rule{});
    return [this, optimizer] { optimizer->step(exec_, *plan_, *batch_, rows_); };
  }

  /// Returns the last sample's output.
  std::vector<float> check_lookup() const {
    std::vector<float> out;
    for (Index sample = (samples_ - 1) % 61; sample < samples_; sample += 61) {
      out = read_floats(exec_, rows_.data() + sample * rows_.cols(), rows_.cols());
      for (Index t = 0, column = 0; t < tables(); ++t) {
        for (Index col = 0; col < shape_.dims[t]; ++col, ++column) {
          double sum = 0;
          for (const Index id : bag(t, sample)) sum += pattern(id * shape_.dims[t] + col);
          expect(out[column], sum, sample * rows_.cols() + column);
        }
      }
    }
    return out;
  }

  /// Returns the row of each table's first id.
  std::vector<float> check_step(bool rowwise) const {
    std::vector<float> all;
    for (Index t = 0; t < tables(); ++t) {
      const Index row = ids_[offsets_[t * samples_]], dim = shape_.dims[t];
      std::vector<double> grad(dim);
      for (Index sample = 0; sample < samples_; ++sample) {
        const auto uses = static_cast<double>(std::ranges::count(bag(t, sample), row));
        for (Index col = 0; uses > 0 && col < dim; ++col)
          grad[col] += uses * pattern(sample * rows_.cols() + plan_->columns().first(t) + col);
      }
      double mean_square = 0;
      for (const double g : grad) mean_square += g * g / static_cast<double>(dim);
      const double rate = 0.01 / (rowwise ? std::sqrt(mean_square) + 1e-8 : 1);
      const std::vector<float> weights = read_floats(exec_, tables_[t].data() + row * dim, dim);
      for (Index col = 0; col < dim; ++col)
        expect(weights[col], pattern(row * dim + col) - rate * grad[col], row * dim + col);
      all.insert(all.end(), weights.begin(), weights.end());
    }
    return all;
  }

  /// A lookup reads a row for each id. A step reads a row of the gradient for each, and reads and
  /// writes each distinct row of a table.
  Case describe(bool step) const {
    Case described{
        .inputs = {
            {"rows", shape_.rows}, {"dims", shape_.dims}, {"ids", ids_}, {"offsets", offsets_}}};
    Index each_id = 0, distinct = 0, gradient = 0;
    for (Index t = 0; t < tables(); ++t) {
      Integers ids(ids_.begin() + offsets_[t * samples_],
                   ids_.begin() + offsets_[(t + 1) * samples_]);
      const Index row_bytes = shape_.dims[t] * Index{sizeof(T)};
      each_id += std::ssize(ids) * row_bytes;
      gradient += std::ssize(ids) * shape_.dims[t] * 4;
      std::ranges::sort(ids);
      distinct += (std::unique(ids.begin(), ids.end()) - ids.begin()) * row_bytes;
    }
    const Index dense = samples_ * rows_.cols() * 4;
    described.read_bytes =
        4 * (std::ssize(ids_) + std::ssize(offsets_)) + (step ? gradient + distinct : each_id);
    described.written_bytes = step ? distinct : dense;
    described.repeated_bytes = step ? gradient - dense : each_id - distinct;
    return described;
  }

 private:
  Index tables() const { return std::ssize(shape_.rows); }

  jagged::Span<const std::int32_t> bag(Index t, Index sample) const {
    const auto* const at = &offsets_[t * samples_ + sample];
    return {ids_.data() + at[0], at[1] - at[0]};
  }

  /// The power law's exponent is 1.05, and its hot rows are scattered, as by a hash.
  void draw_bags(Index t, std::mt19937_64& random) {
    const Index rows = shape_.rows[t];
    const double span = std::pow(static_cast<double>(rows + 1), -0.05) - 1;
    for (Index sample = 0; sample < samples_; ++sample) {
      for (int left = shape_.lengths[t] > 0 ? shape_.lengths[t] : skewed_length(random); left > 0;
           --left) {
        const double u = std::uniform_real_distribution(0.0, 1.0)(random);
        const double rank =
            shape_.power_law ? std::pow(1 + u * span, -20) - 1 : u * static_cast<double>(rows);
        ids_.push_back(static_cast<std::int32_t>(static_cast<Index>(rank) * 2654435761 % rows));
      }
      offsets_.push_back(static_cast<std::int32_t>(ids_.size()));
    }
  }

  Executor exec_;
  Shape shape_;
  Index samples_;
  Integers ids_;
  Integers offsets_{0};
  std::vector<jagged::Matrix<T, Device>> tables_;
  std::optional<jagged::LookupPlan<jagged::Formats<T>, Device>> plan_;
  jagged::Buffer<std::int32_t, Device> ids_there_;
  jagged::Buffer<std::int32_t, Device> offsets_there_;
  std::optional<jagged::KeyedJaggedView<std::int32_t, Device, std::int32_t>> batch_;
  jagged::Matrix<float, Device> rows_;  // a lookup's output, or a step's gradient
};

template <class T>
MakeCase lookup_case(const Shape& shape) {
  return [shape](const Executor& exec, bool small) {
    const auto all = std::make_shared<Embeddings<T>>(exec, shape, small);
    Case made = all->describe(/*step=*/false);
    made.run = [all] { all->look_up(); };
    made.check = [all] { return all->check_lookup(); };
    return made;
  };
}

template <class Rule>
MakeCase train_case(const Shape& shape) {
  return [shape](const Executor& exec, bool small) {
    const auto all = std::make_shared<Embeddings<float>>(exec, shape, small);
    Case made = all->describe(/*step=*/true);
    made.run = all->template make_step<Rule>();
    made.check = [all] { return all->check_step(std::same_as<Rule, jagged::RowwiseAdagrad>); };
    return made;
  };
}

inline Cases embedding_cases() {
  constexpr int most = 4'000'000;  // rows, which makes 12 GB in all
  const Shape mlperf{
      {most, 39060, 17295, 7424, 20265, 3,  7122, 1543, 63,   most,   3067956, 405282, 10,
       2209, 11938, 155,   4,    976,   14, most, most, most, 590152, 12973,   108,    36},
      Integers(26, 128),
      {3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1}};
  Shape power_law = mlperf, mixed = mlperf;
  power_law.power_law = true;
  constexpr int widths[] = {4, 8, 16, 24, 32, 64, 100, 128, 256};
  for (std::size_t t = 0; t < mixed.dims.size(); ++t) mixed.dims[t] = widths[t % std::size(widths)];
  mixed.batch_size *= 4;
  mixed.small_batch_size *= 4;
  const Shape skewed{Integers(8, most), Integers(8, 64), Integers(8, 0), 32768, 512};
  // When small, these are the shapes of cuEmbed's counters in counters.py.
  const auto one_table = [](int dim, int length) {
    return lookup_case<float>({{4 * most}, {dim}, {length}, (1 << 27) / (dim * length), 512});
  };
  return {{"lookup/mlperf_uniform_fp32", lookup_case<float>(mlperf)},
          {"lookup/mlperf_uniform_fp16", lookup_case<jagged::Half>(mlperf)},
          {"lookup/mlperf_power_law_fp32", lookup_case<float>(power_law)},
          {"lookup/mixed_widths", lookup_case<float>(mixed)},
          {"lookup/skewed_bags", lookup_case<float>(skewed)},
          {"lookup/d128_length_20", one_table(128, 20)},
          {"lookup/d128_length_1", one_table(128, 1)},
          {"lookup/d16_length_20", one_table(16, 20)},
          {"train/mlperf_uniform_sgd", train_case<jagged::Sgd>(mlperf)},
          {"train/mlperf_uniform_rowwise_adagrad", train_case<jagged::RowwiseAdagrad>(mlperf)},
          {"train/mlperf_power_law_sgd", train_case<jagged::Sgd>(power_law)},
          {"train/mixed_widths_sgd", train_case<jagged::Sgd>(mixed)},
          {"train/skewed_bags_sgd", train_case<jagged::Sgd>(skewed)}};
}

}  // namespace bench
