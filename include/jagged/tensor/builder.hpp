// Makes a key-major batch from samples that arrive one at a time.
#pragma once

#include <jagged/tensor/keyed_jagged_tensor.hpp>

namespace jagged {

/// Whether a batch has a weight for each value.
enum class Weighted : bool { no, yes };

///     KeyedJaggedBuilder<std::int64_t> builder({"user", "item"});
///     builder.add("item", {3});
///     builder.add("user", {7, 8});
///     builder.end_sample();
///     tables.forward(exec, builder.build());
///     builder.clear();
///
/// It keeps its memory, so once it has seen the most values of each key it allocates no more. A
/// call that throws changes nothing.
template <class Value, IndexType Offset = std::int64_t>
class KeyedJaggedBuilder {
 public:
  explicit KeyedJaggedBuilder(Keys keys, Weighted weighted = Weighted::no)
      : keys_(std::move(keys)),
        weighted_(weighted == Weighted::yes),
        columns_(detail::to_size(keys_.size())) {}

  /// Those of every batch that it builds.
  const Keys& keys() const { return keys_; }
  /// The number that have been ended.
  Index samples() const { return samples_; }

  /// Appends to the current sample's bag for the key at `position`. Weights left out are 1.
  void add(Index position, List<Value> values, List<float> weights = {}) {
    detail::require_slice("KeyedJaggedBuilder: keys", position, 1, keys_.size());
    if (!weights.empty() && (!weighted_ || weights.size() != values.size())) {
      detail::fail<ShapeError>(
          "KeyedJaggedBuilder: key '", keys_[position], "' got ", weights.size(), " weights for ",
          values.size(), " values",
          weighted_ ? "" : ", but the builder was not made with Weighted::yes");
    }
    Column& column = columns_[detail::to_size(position)];
    const std::size_t size = column.values.size() + detail::to_size(values.size());
    if (weighted_ && column.weights.capacity() < size) column.weights.reserve(2 * size);
    column.values.insert(column.values.end(), values.begin(), values.end());
    column.weights.insert(column.weights.end(), weights.begin(), weights.end());
    if (weighted_) column.weights.resize(size, 1.0f);
    open_ = true;
  }

  /// @throws KeyError if the key is not one of `keys()`.
  void add(std::string_view key, List<Value> values, List<float> weights = {}) {
    add(keys_.position(key), values, weights);
  }

  /// Keys that got nothing have an empty bag.
  void end_sample() {
    ends_.resize(detail::to_size((samples_ + 1) * keys_.size()));
    Index* end = ends_.data() + samples_ * keys_.size();
    for (const Column& column : columns_) *end++ = std::ssize(column.values);
    ++samples_;
    open_ = false;
  }

  /// A view of the samples so far, valid until the next `build()`.
  /// @throws ShapeError if the last sample has not been ended.
  KeyedJaggedView<Value, Host, Offset> build() {
    if (open_) detail::fail<ShapeError>("KeyedJaggedBuilder: call end_sample() before build()");
    Index total = 0;
    for (const Column& column : columns_) total += std::ssize(column.values);
    detail::narrow_offset<Offset>("KeyedJaggedBuilder", total, keys_.size() * samples_);

    values_.clear();
    weights_.clear();
    offsets_.assign(1, 0);
    for (Index key = 0; key < keys_.size(); ++key) {
      for (Index sample = 0; sample < samples_; ++sample) {
        offsets_.push_back(static_cast<Offset>(
            std::ssize(values_) + ends_[detail::to_size(sample * keys_.size() + key)]));
      }
      const Column& column = columns_[detail::to_size(key)];
      values_.insert(values_.end(), column.values.begin(), column.values.end());
      weights_.insert(weights_.end(), column.weights.begin(), column.weights.end());
    }
    using Bags = JaggedView<Value, Host, Offset>;
    return {keys_, Strides::uniform(keys_.size(), samples_),
            Bags(values_, offsets_, weighted_ ? typename Bags::Weights(weights_) : std::nullopt)};
  }

  /// Forgets all samples.
  void clear() {
    for (Column& column : columns_) column.values.clear(), column.weights.clear();
    samples_ = 0;
    open_ = false;
  }

 private:
  struct Column {
    std::vector<Value> values;
    std::vector<float> weights;
  };

  Keys keys_;
  bool weighted_;
  std::vector<Column> columns_;
  std::vector<Index> ends_;  // [sample][key], in that key's column
  Index samples_ = 0;
  bool open_ = false;
  std::vector<Value> values_;
  std::vector<float> weights_;
  std::vector<Offset> offsets_;
};

}  // namespace jagged
