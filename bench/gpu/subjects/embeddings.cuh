// The tables and the batch of a lookup/ or train/ case, and the checks of their results.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "../case.cuh"

namespace bench {

/// A feature for each table.
struct Shape {
  Integers rows;
  Integers dims;
  Integers lengths;  // 0 for skewed
  Index batch_size = 8192;
  Index small_batch_size = 256;
  Index small_rows_divisor = 32;  // as much as the batch shrinks, so that ids repeat as often
  bool power_law = false;
  bool one_user = false;  // all samples share one bag of each even feature
};

inline constexpr int most_rows = 4'000'000;  // which makes 12 GB in all

inline Shape mlperf_shape() {
  constexpr int most = most_rows;
  return {{most, 39060, 17295, 7424, 20265, 3,  7122, 1543, 63,   most,   3067956, 405282, 10,
           2209, 11938, 155,   4,    976,   14, most, most, most, 590152, 12973,   108,    36},
          Integers(26, 128),
          {3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1}};
}

inline Shape power_law_shape() {
  Shape shape = mlperf_shape();
  shape.power_law = true;
  return shape;
}

inline Shape mixed_shape() {
  constexpr int widths[] = {4, 8, 16, 24, 32, 64, 100, 128, 256};
  Shape shape = mlperf_shape();
  for (std::size_t t = 0; t < shape.dims.size(); ++t) shape.dims[t] = widths[t % std::size(widths)];
  shape.batch_size *= 4;
  shape.small_batch_size *= 4;
  return shape;
}

inline Shape skewed_shape() {
  return {Integers(8, most_rows), Integers(8, 64), Integers(8, 0), 32768, 512, 64};
}

template <class T>
class Embeddings {
  using Batch = jagged::KeyedJaggedView<std::int32_t, Device, std::int32_t>;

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
      if (small) shape_.rows[t] = static_cast<int>(shape_.rows[t] / shape_.small_rows_divisor + 1);
      views.emplace_back(
          tables_.emplace_back(patterned<T>(exec, shape_.rows[t], shape_.dims[t])).view());
      features.push_back({keys[t], t});
      draw_bags(t, random);
    }
    plan_.emplace(exec, views, features, keys);
    there_ = to_device(exec, request());
    const jagged::JaggedView bags(there_.view().subspan(std::ssize(offsets_), std::ssize(ids_)),
                                  there_.view().subspan(0, std::ssize(offsets_)));
    batch_ = shape_.one_user ? with_shared_bags(keys, bags) : Batch(keys, bags);
    rows_ = patterned<float>(exec, samples_, plan_->columns().size());
  }

  void look_up() { jagged::pooled_lookup(exec_, *plan_, *batch_, rows_); }

  jagged::detail::PooledArgs pooled_args() {
    return jagged::detail::pooled_args(*jagged::detail::Access::plan(*plan_), {"bench", *batch_},
                                       rows_.data(), rows_.cols());
  }

  /// The batch as one buffer: its offsets, and then its ids.
  Integers request() const {
    Integers all = offsets_;
    all.insert(all.end(), ids_.begin(), ids_.end());
    return all;
  }
  jagged::Span<std::int32_t, Device> request_there() { return there_; }

  /// If `grouped`, the ids are sorted here, and not in each step.
  template <class Rule>
  std::function<void()> make_step(bool grouped) {
    const auto optimizer = std::make_shared<jagged::Optimizer<Rule, Device>>(exec_, *plan_, Rule{});
    if (!grouped) return [this, optimizer] { optimizer->step(exec_, *plan_, *batch_, rows_); };
    const auto ids =
        std::make_shared<jagged::GroupedIds<Device>>(jagged::group_ids(exec_, *plan_, *batch_));
    return [this, optimizer, ids] { optimizer->step(exec_, *plan_, *ids, rows_); };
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
      const Index row = ids_[offsets_[first_bags_[t]]], dim = shape_.dims[t];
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
      Integers ids(ids_.begin() + offsets_[first_bags_[t]],
                   ids_.begin() + offsets_[first_bags_[t + 1]]);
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
  Index bags_of(Index t) const { return shape_.one_user && t % 2 == 0 ? 1 : samples_; }

  Batch with_shared_bags(const jagged::Keys& keys, const Batch::Bags& bags) {
    std::vector<Index> strides;
    Integers inverse;
    for (Index t = 0; t < tables(); ++t) {
      strides.push_back(bags_of(t));
      for (Index sample = 0; sample < samples_; ++sample)
        inverse.push_back(static_cast<std::int32_t>(sample % bags_of(t)));
    }
    inverse_ = to_device(exec_, inverse);
    return Batch(keys, jagged::Strides::variable(tables(), 1, strides), bags)
        .with_inverse_indices({inverse_.data(), tables(), samples_});
  }

  jagged::Span<const std::int32_t> bag(Index t, Index sample) const {
    const auto* const at = &offsets_[first_bags_[t] + sample % bags_of(t)];
    return {ids_.data() + at[0], at[1] - at[0]};
  }

  /// The power law's exponent is 1.05, and its hot rows are scattered, as by a hash.
  void draw_bags(Index t, std::mt19937_64& random) {
    const Index rows = shape_.rows[t];
    const double span = std::pow(static_cast<double>(rows + 1), -0.05) - 1;
    first_bags_.push_back(first_bags_.back() + bags_of(t));
    for (Index b = 0; b < bags_of(t); ++b) {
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
  std::vector<Index> first_bags_{0};
  std::vector<jagged::Matrix<T, Device>> tables_;
  std::optional<jagged::LookupPlan<jagged::Formats<T>, Device>> plan_;
  jagged::Buffer<std::int32_t, Device> there_;
  jagged::Buffer<std::int32_t, Device> inverse_;
  std::optional<Batch> batch_;
  jagged::Matrix<float, Device> rows_;  // a lookup's output, or a step's gradient
};

}  // namespace bench
