// Bags from Arrow columns, through its C data interface.
#pragma once

#include <jagged/interop/detail/arrow_column.hpp>
#include <jagged/tensor/keyed_jagged_tensor.hpp>

namespace jagged {

/// A view of an Arrow column, which owns whatever part of it had to be converted. Copies are cheap.
template <class Value, IndexType Offset>
class ArrowBags : public JaggedView<Value, Host, Offset> {
 public:
  ArrowBags(const JaggedView<Value, Host, Offset>& view, std::shared_ptr<const void> converted)
      : JaggedView<Value, Host, Offset>(view), converted_(std::move(converted)) {}

  /// Whether both the values and the offsets are Arrow's own.
  bool is_in_place() const { return converted_ == nullptr; }

 private:
  std::shared_ptr<const void> converted_;
};

namespace detail {

/// The bags of `rows` rows of each column from `first`. `skip(row)` makes a row's bags empty.
template <class Value, class Offset, class Skip>
JaggedTensor<Value, Host, Offset> join_columns(const std::vector<ArrowColumn>& columns, Index first,
                                               Index rows, const Skip& skip) {
  auto offsets = host_table<Offset>(checked_product("from_arrow", std::ssize(columns), rows) + 1);
  Index total = 0, bag = 0;
  offsets[0] = 0;
  for (const ArrowColumn& column : columns) {
    column.require_convertible<Value>();
    for (Index row = 0; row < rows; ++row) {
      total += skip(row) ? 0 : column.bag(first + row).size();
      ++bag;
      offsets[bag] = narrow_offset<Offset>(column.where(), total, bag);
    }
  }
  Matrix<Value> values(host_allocator(), total, 1, uninitialized);
  Value* out = values.data();
  for (const ArrowColumn& column : columns) {
    for (Index row = 0; row < rows; ++row) {
      if (!skip(row)) out = column.copy_bag(first + row, out);
    }
  }
  return {std::move(values), std::move(offsets)};
}

}  // namespace detail

/// A bag for each row of a column of lists (also large, of fixed size, or views), of strings
/// (bags of bytes) or of numbers (bags of one). A null is an empty bag. It may be a slice.
///
/// The values stay in place if they are of type `Value` and no null covers any. The offsets do too
/// if they are of type `Offset`: 32 bits for `list`, 64 for `large_list`. The array is borrowed:
/// release it after the last use of the result.
///
/// @throws ShapeError for another format; OffsetError; ValueError for a null inside a list;
///         OverflowError for a value that `Value` cannot hold.
template <Storable Value = std::int64_t, IndexType Offset = std::int32_t>
ArrowBags<Value, Offset> from_arrow(const ArrowSchema& schema, const ArrowArray& array) {
  detail::require_unreleased(schema, array);
  const detail::ArrowColumn column(schema, array);
  const auto values = column.values_in_place<Value>();
  if (!values || column.size() == 0) {
    const auto copy = std::make_shared<const JaggedTensor<Value, Host, Offset>>(
        detail::join_columns<Value, Offset>({column}, 0, column.size(),
                                            [](Index) { return false; }));
    return {*copy, copy};
  }
  if (const Offset* const offsets = column.offsets_in_place<Offset>()) {
    return {{*values, {offsets, column.size() + 1}}, nullptr};
  }
  const auto offsets =
      std::make_shared<Buffer<Offset>>(host_allocator(), column.size() + 1, uninitialized);
  for (Index i = 0; i <= column.size(); ++i) {
    (*offsets)[i] = detail::narrow_offset<Offset>(column.where(), column.offset(i), i);
  }
  return {{*values, *offsets}, offsets};
}

/// A batch from the columns of a record batch or struct array that `keys` names, by default all.
/// This copies, as a batch has one buffer.
/// @throws KeyError if a column is missing; otherwise as `from_arrow`.
template <Storable Value = std::int64_t, IndexType Offset = std::int64_t>
KeyedJaggedTensor<Value, Host, Offset> keyed_from_arrow(
    const ArrowSchema& schema, const ArrowArray& array,
    const std::optional<Keys>& keys = std::nullopt) {
  detail::require_unreleased(schema, array);
  if (std::string_view(schema.format) != "+s") {
    detail::fail<ShapeError>("keyed_from_arrow: the format is '", schema.format,
                             "', but must be that of a record batch, '+s'");
  }
  detail::check_arrow("keyed_from_arrow", schema, array, 1, schema.n_children);
  std::vector<std::string> names;
  for (const ArrowSchema* child : Span(schema.children, schema.n_children)) {
    names.emplace_back(child->name != nullptr ? child->name : "");
  }
  const Keys all(std::move(names)), wanted = keys.value_or(all);
  std::vector<detail::ArrowColumn> columns;
  for (Index k = 0; k < wanted.size(); ++k) {
    const Index c = keys ? all.position(wanted[k]) : k;
    const auto& column = columns.emplace_back(*schema.children[c], *array.children[c]);
    detail::require_slice(column.where(), array.offset, array.length, column.size());
  }
  return {wanted, Strides::uniform(wanted.size(), array.length),
          detail::join_columns<Value, Offset>(columns, array.offset, array.length, [&](Index row) {
            return detail::is_null(array, row);
          })};
}

}  // namespace jagged
