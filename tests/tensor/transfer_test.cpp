#include "support/backend.hpp"

namespace transfer_test {

using namespace jagged;
using V = std::vector<Index>;

TEST_CASE("a batch keeps everything on its way to the back end and home") {
  const auto exec = test::make_executor();
  const KeyedJaggedTensor<Index> batch(
      {"u", "i"}, Strides::variable({{1}, {3}}),
      JaggedTensor<Index>::from_lengths({5, 6, 7, 8}, {2, 1, 0, 1}, {.5f, 1, 2, 3}),
      Matrix<Index>(Buffer<Index>({0, 0, 0, 2, 0, 1}), 2, 3));

  const auto there = batch.to(exec);
  CHECK(there.offset_per_key() == V{0, 2, 4});
  CHECK(there.slice(1, 1).length_per_key() == V{2});
  CHECK(there["i"].known_extent()->first == 2);
  CHECK(there["i"].to_host(exec)[2].to_vector() == V{8});

  const auto back = there.to(exec).to_host(exec);
  CHECK(back.keys() == batch.keys());
  CHECK(back.strides() == batch.strides());
  CHECK(back.values().to_vector() == V{5, 6, 7, 8});
  CHECK(back.offsets().to_vector() == V{0, 2, 3, 3, 4});
  CHECK(back.weights().to_vector() == std::vector<float>{.5f, 1, 2, 3});
  CHECK((*back.inverse_indices())(1, 0) == 2);
}

TEST_CASE("a key's own values are not its batch's") {
  const auto exec = test::make_executor();
  auto batch =
      KeyedJaggedTensor<Index>::from_lengths({"a", "b", "c"}, {5, 6, 7, 8}, {1, 2, 1}, {1, 2, 3, 4})
          .to(exec);
  CHECK(test::to_vector(exec, batch["b"].own_values()) == V{6, 7});
  CHECK(test::to_vector(exec, batch["b"].own_weights()) == std::vector<float>{2, 3});
  CHECK(test::to_vector(exec, batch.slice(1, 2).own_values()) == V{6, 7, 8});
  CHECK(batch.slice(3, 0).own_values().empty());
  CHECK(JaggedView(batch.values(), batch.offsets()).own_weights().empty());

  batch.mutable_offsets();  // which forgets the totals
  if (!on_host<test::Space>) CHECK_ERROR(ShapeError, batch["b"].own_values(), "with_extent()");
  batch.set_totals(read_offset_per_key(exec, batch));
  CHECK(test::to_vector(exec, batch["c"].own_values()) == V{8});
}

TEST_CASE("empty tensors travel too") {
  const auto exec = test::make_executor();
  const auto none = KeyedJaggedTensor<Index>().to(exec).to_host(exec);
  CHECK(none.offsets().to_vector() == V{0});
  CHECK(JaggedTensor<Half>::from_lengths({}, {0, 0}, {}).to(exec).to_host(exec).is_weighted());
  CHECK(KeyedTensor<float>().to(exec).to_host(exec).keys().empty());
}

TEST_CASE("a strided keyed view is copied as its own columns") {
  const auto exec = test::make_executor();
  const std::vector<float> wide{1, 2, -1, 3, 4, -1};
  const KeyedView view({{"a", "b"}, {1, 1}}, MatrixView(wide.data(), 2, 2, 3));
  CHECK(view.to(exec).to_host(exec)["b"](1, 0) == 4);
}

}  // namespace transfer_test
