// Keys, strides and the three tensors.
#pragma once

#include <sstream>

#include "expect.hpp"

namespace compat {

template <class T, class... Arrays>
constexpr bool all_hold = ((std::same_as<typename Arrays::value_type, T> &&
                            std::same_as<typename Arrays::space_type, Host>) &&
                           ...);

static_assert(all_hold<int, Span<int>, Buffer<int>, MatrixView<int>, Matrix<int>,
                       JaggedTensor<int>::View, KeyedTensor<int>::View>);
static_assert(all_hold<Index, Batch::View, Batch::Bags, Batch::OwnedBags, Batch::InverseIndices> &&
              all_hold<std::uint8_t, TableView<>::Bytes>);
static_assert(
    all_hold<float, Batch::Bags::Weights::value_type, Batch::OwnedBags::WeightBuffer::value_type>);
static_assert(std::same_as<Batch::offset_type, Index> &&
              std::same_as<Span<const int>::element_type, MatrixView<const int>::element_type>);

inline void use_jagged_tensors(const cpu::Executor& exec) {
  using Bags = JaggedTensor<float, Host, std::int32_t>;
  Bags bags = Bags::from_lengths({1, 2, 3}, {2, 0, 1}, {1, 1, 0.5f});
  EXPECT(bags == Bags::from_offsets({1, 2, 3}, {0, 2, 2, 3}, {1, 1, 0.5f}) &&
         equal(exec, bags, bags.to(exec).to_host(exec)));
  EXPECT(bags.size() == 3 && bags.capacity() == 3 && bags.width() == 1 && bags.is_weighted());
  EXPECT(is(bags[0], {1, 2}) && is(bags.offsets(), {0, 2, 2, 3}) &&
         is(bags.value_rows(), {1, 2, 3}));
  const Extent last = bags.extent(2);
  EXPECT(last.first == 2 && last.last == 3 && bags.with_extent({0, 3}).known_extent()->size() == 3);
  bags.mutable_values()[0] = 4;
  bags.mutable_weights()[0] = 2;
  bags.mutable_offsets()[1] = 1;
  EXPECT(to_string(bags.view().slice(0, 2)) == "[[4*2], [2*1]]");
  EXPECT(to_nested(weight_bags(bags)) == NestedBags<float>{{2}, {1}, {0.5f}});

  const JaggedTensor<float> rows(matrix(1, 2, {1, 2}), Buffer<Index>(List<Index>{0, 1}));
  EXPECT(rows == from_nested<float>({{1, 2}}, std::nullopt, 2));
  EXPECT_THROW(OffsetError, Bags::from_lengths({1}, {2}));
}

inline void use_batches(const cpu::Executor& exec) {
  Batch batch = sample();
  const Keys keys{"user", "item"};
  const std::vector<Index> ids{2, 0, 1, 1}, offsets{0, 2, 2, 3, 4};
  EXPECT(batch == KeyedJaggedView(keys, JaggedView(ids, offsets)) &&
         batch == Batch::from_offsets(keys, ids, offsets));
  EXPECT(batch == keyed_from_nested(keys, NestedKeys<Index>{{{2, 0}, {}}, {{1}, {1}}}) &&
         to_nested(batch).size() == 2);
  EXPECT(batch.keys() == keys && keys.position("item") == 1 && keys.contains(keys[0]) &&
         keys.size() == 2);
  EXPECT(keys.slice(0, 0).empty() && keys.end() - keys.begin() == 2 && !keys.summary().empty());
  EXPECT(batch.stride() == 2 && is(batch.stride_per_key(), {2, 2}) &&
         batch.strides() == Strides::uniform(2, 2));
  EXPECT(batch.has_totals() && is(batch.length_per_key(), {2, 2}) &&
         is(batch.offset_per_key(), {0, 2, 4}));
  batch.set_totals(read_offset_per_key(exec, batch));
  EXPECT(batch.with_totals({0, 2, 4}) == batch.to(exec).to_host(exec) &&
         batch.view().bags().size() == 4);
  EXPECT(batch["item"] == batch.at(1) && is(batch.slice(1, 1).offsets(), {2, 3, 4}) &&
         is(batch.values(), {2, 0, 1, 1}));
  EXPECT(!batch.is_weighted() && batch.weights().empty() && batch.mutable_weights().empty());
  EXPECT(batch.mutable_values().size() == 4 && batch.mutable_offsets().size() == 5 &&
         Batch().keys().empty());
  EXPECT(Batch(exec, exec.scratch(), batch).bags() ==
         JaggedTensor<Index>(exec, exec.scratch(), batch.bags()));
  EXPECT_THROW(KeyError, batch["shop"]);

  const Strides strides = Strides::variable({{1, 0}, {1, 2}});
  EXPECT(strides == Strides::variable(2, 2, {1, 0, 1, 2}) && strides.is_variable() &&
         strides.num_keys() == 2);
  EXPECT(strides.num_ranks() == 2 && strides.num_bags() == 4 && strides.first_bag(1, 1) == 2);
  EXPECT(strides.stride() == 3 && strides.stride(0) == 1 && strides.slice(1, 1).stride(0, 1) == 2);
  const Batch variable(keys, strides, JaggedTensor<Index>::from_offsets(ids, offsets));
  const Matrix<Index> inverse(exec, 2, 5);
  EXPECT(variable.with_inverse_indices(inverse).inverse_indices()->cols() == 5 &&
         is(variable.stride_per_key_per_rank()[1], {1, 2}));

  KeyedJaggedBuilder<Index> builder(keys, Weighted::yes);
  builder.add("item", {3}, {0.5f});
  builder.add(0, {4});
  builder.end_sample();
  EXPECT(builder.build() == Batch::from_lengths(builder.keys(), {4, 3}, {1, 1}, {1, 0.5f}));
  builder.clear();
  EXPECT(builder.samples() == 0 &&
         KeyedJaggedBuilder<int, int>(keys, Weighted::no).build().stride() == 0);
}

inline void use_keyed_tensors(const cpu::Executor& exec) {
  const KeyedColumns columns({"a", "b"}, {1, 2});
  KeyedTensor<float> tensor(columns, matrix(1, 3, {1, 2, 3}));
  tensor.mutable_values()(0, 0) = 4;
  EXPECT(columns.size() == 3 && columns.first(1) == 1 && columns.width(1) == 2 &&
         columns.keys() == tensor.keys());
  EXPECT(is(tensor["b"], {2, 3}) && is(tensor.at(0), {4}) && tensor.view().columns() == columns);
  EXPECT(is(tensor.offset_per_key(), {0, 1, 3}) && is(tensor.length_per_key(), {1, 2}));
  EXPECT(columns.offset_per_key() == tensor.offset_per_key() &&
         columns.length_per_key() == tensor.length_per_key());
  EXPECT(KeyedView<float>(columns, tensor.values()) == tensor.to(exec).to_host(exec));

  const Batch batch = sample();
  std::ostringstream text;
  text << tensor << batch << batch.bags();
  EXPECT(text.str() == to_string(tensor) + to_string(batch) + "[[2, 0], [], [1], [1]]");
}

}  // namespace compat
