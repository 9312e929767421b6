// Host tensors as text for people. Long lists are cut short.
#pragma once

#include <iosfwd>

#include <jagged/tensor/keyed_jagged_view.hpp>
#include <jagged/tensor/keyed_tensor.hpp>

namespace jagged {
namespace detail {

inline constexpr Index printed_items = 16;

template <class T>
std::string number_text(T value) {
  if constexpr (std::integral<T>) {
    return std::to_string(+value);
  } else {
    return message(static_cast<double>(value));
  }
}

std::string list_text(Index count, const auto& item) {
  std::string text = "[";
  for (Index i = 0; i < lesser(count, printed_items); ++i) text += (i > 0 ? ", " : "") + item(i);
  return text + (count > printed_items ? message(", ... ", count - printed_items, " more]") : "]");
}

template <class T>
std::string numbers_text(Span<const T> numbers) {
  return list_text(numbers.size(), [&](Index i) { return number_text(numbers[i]); });
}

std::string lines_per_key(const Keys& keys, const auto& line) {
  constexpr Index printed_keys = 64;
  std::string text;
  for (Index key = 0; key < lesser(keys.size(), printed_keys); ++key)
    text += "\n  " + printable(keys[key]) + line(key);
  return keys.size() > printed_keys
             ? message(text, "\n  ... ", keys.size() - printed_keys, " more keys")
             : text;
}

}  // namespace detail

/// `[[7, 8], [], [9]]`, or with weights `[[7*0.5, 8*1], [], [9*2]]`. Offsets that lie are shown,
/// not thrown: this is what one calls to find out what is wrong.
template <class Value, class Offset>
std::string to_string(const JaggedView<Value, Host, Offset>& bags) {
  return detail::list_text(bags.size(), [&](Index bag) {
    const Index first = bags.offsets()[bag], last = bags.offsets()[bag + 1];
    if (first < 0 || last < first || last > bags.capacity()) {
      return detail::message("<bad offsets ", first, " to ", last, ">");
    }
    return detail::list_text(last - first, [&](Index i) {
      const Span<const Value> row = bags.value_rows().row(first + i);
      auto value = row.size() == 1 ? detail::number_text(row[0]) : detail::numbers_text(row);
      return bags.is_weighted() ? value + "*" + detail::number_text(bags.weights()[first + i])
                                : value;
    });
  });
}

template <class Value, class Offset>
std::string to_string(const KeyedJaggedView<Value, Host, Offset>& batch) {
  const Strides& strides = batch.strides();
  const std::string shape = strides.is_variable()
                                ? detail::message("variable, ranks: ", strides.num_ranks())
                                : detail::message("stride: ", strides.stride());
  return detail::message("KeyedJaggedTensor (keys: ", batch.keys().size(), ", ", shape, ")") +
         detail::lines_per_key(batch.keys(), [&](Index key) {
           std::string line = ": " + jagged::to_string(batch.at(key));
           if (strides.is_variable()) {
             line += "  strides " + detail::list_text(strides.num_ranks(), [&](Index rank) {
                       return std::to_string(strides.stride(key, rank));
                     });
           }
           if (const auto& inverse = batch.inverse_indices())
             line += "  inverse " + detail::numbers_text(inverse->row(key));
           return line;
         });
}

/// Writes `to_string(tensor)`.
template <class T>
std::string to_string(const KeyedView<T>& tensor) {
  return detail::message("KeyedTensor (", tensor.values().rows(), " x ", tensor.values().cols(),
                         ")") +
         detail::lines_per_key(tensor.keys(), [&](Index key) {
           const MatrixView<const T> block = tensor.at(key);
           return ": " + detail::list_text(block.rows(), [&](Index row) {
                    return detail::numbers_text(block.row(row));
                  });
         });
}

template <class Traits, detail::HasSpace Tensor>
  requires requires(const Tensor& tensor) { jagged::to_string(tensor); }
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const Tensor& tensor) {
  return out << jagged::to_string(tensor);
}

}  // namespace jagged
