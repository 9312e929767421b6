// Host tensors to and from nested vectors. A bag of rows is its elements, row after row.
#pragma once

#include <jagged/tensor/keyed_jagged_tensor.hpp>

namespace jagged {

/// [bag][value].
template <class T>
using NestedBags = std::vector<std::vector<T>>;

/// [key][bag][value].
template <class T>
using NestedKeys = std::vector<NestedBags<T>>;

/// A copy of the values, without any weights.
template <class Value, class Offset>
NestedBags<Value> to_nested(const JaggedView<Value, Host, Offset>& bags) {
  NestedBags<Value> nested;
  for (Index bag = 0; bag < bags.size(); ++bag) nested.push_back(bags[bag].to_vector());
  return nested;
}

template <class Value, class Offset>
NestedKeys<Value> to_nested(const KeyedJaggedView<Value, Host, Offset>& batch) {
  NestedKeys<Value> nested;
  for (Index key = 0; key < batch.keys().size(); ++key)
    nested.push_back(jagged::to_nested(batch.at(key)));
  return nested;
}

/// Each value is `width` elements.
/// @throws ShapeError if a bag is not whole values, or the weights are too few or many.
template <class Value, IndexType Offset = std::int64_t>
JaggedTensor<Value, Host, Offset> from_nested(
    const NestedBags<Value>& bags, const std::optional<NestedBags<float>>& weights = std::nullopt,
    Index width = 1) {
  if (width < 1)
    detail::fail<ShapeError>("from_nested: width is ", width, ", but must be at least 1");
  if (weights && weights->size() != bags.size()) {
    detail::fail<ShapeError>("from_nested: ", weights->size(), " bags of weights for ", bags.size(),
                             " bags");
  }
  std::vector<Value> values;
  std::vector<float> flat_weights;
  std::vector<Index> lengths;
  for (std::size_t bag = 0; bag < bags.size(); ++bag) {
    values.insert(values.end(), bags[bag].begin(), bags[bag].end());
    lengths.push_back(std::ssize(bags[bag]) / width);
    if (std::ssize(bags[bag]) % width != 0) {
      detail::fail<ShapeError>("from_nested: the ", bags[bag].size(), " elements of bag ", bag,
                               " do not make values of width ", width);
    }
    if (!weights) continue;
    const std::vector<float>& own = (*weights)[bag];
    if (std::ssize(own) != lengths.back()) {
      detail::fail<ShapeError>("from_nested: bag ", bag, " has ", own.size(), " weights for ",
                               lengths.back(), " values");
    }
    flat_weights.insert(flat_weights.end(), own.begin(), own.end());
  }
  using Tensor = JaggedTensor<Value, Host, Offset>;
  const MatrixView<const Value> rows(values.data(), std::ssize(values) / width, width);
  return weights ? Tensor::from_lengths(rows, lengths, flat_weights)
                 : Tensor::from_lengths(rows, lengths);
}

/// A uniform batch. For a variable one, give the above's result and Strides to the constructor.
/// @throws ShapeError unless there are as many bags for each key.
template <class Value, IndexType Offset = std::int64_t>
KeyedJaggedTensor<Value, Host, Offset> keyed_from_nested(
    const Keys& keys, const NestedKeys<Value>& bags,
    const std::optional<NestedKeys<float>>& weights = std::nullopt, Index width = 1) {
  const auto joined = [&]<class T>(const NestedKeys<T>& nested) {
    if (std::ssize(nested) != keys.size()) {
      detail::fail<ShapeError>("keyed_from_nested: ", nested.size(), " lists for ", keys.size(),
                               " keys");
    }
    NestedBags<T> all;
    for (const NestedBags<T>& key : nested) {
      if (key.size() != nested.front().size()) {
        detail::fail<ShapeError>("keyed_from_nested: key '", keys[&key - nested.data()], "' has ",
                                 key.size(), " bags, but the first has ", nested.front().size());
      }
      all.insert(all.end(), key.begin(), key.end());
    }
    return all;
  };
  return {keys, jagged::from_nested<Value, Offset>(
                    joined(bags), weights ? std::optional(joined(*weights)) : std::nullopt, width)};
}

}  // namespace jagged
