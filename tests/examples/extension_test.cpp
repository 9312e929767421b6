// The PyTorch extension's C side, with this test in PyTorch's place.
#include "examples/pytorch_extension/extension.cpp"  // NOLINT(bugprone-suspicious-include)
#include "support/tables.hpp"

namespace extension_test {

std::map<void*, Buffer<std::uint8_t, Space>>& blocks() {
  static std::map<void*, Buffer<std::uint8_t, Space>> all;
  return all;
}

void* lend_block(std::size_t bytes) {
  Buffer<std::uint8_t, Space> block(test::make_executor(), static_cast<Index>(bytes),
                                    uninitialized);
  void* const address = block.data();
  blocks()[address] = std::move(block);
  return address;
}

TEST_CASE("the extension works on its caller's tensors, stream and allocator") {
  const Exec exec = test::make_executor();
  std::vector<std::shared_ptr<DLManagedTensor>> alive;
  const auto keep = [&](DLManagedTensor* tensor) {
    return &alive.emplace_back(tensor, tensor->deleter)->dl_tensor;
  };
  const auto tensor = [&]<class Owner>(Owner owner) {
    if constexpr (std::same_as<typename Owner::space_type, Host>) {
      return keep(to_dlpack(std::move(owner)));
    } else {
      return keep(to_dlpack(std::move(owner), 0));
    }
  };
  const auto matrix = [&](const std::vector<float>& values, Index rows) {
    return tensor(
        Matrix<float, Space>(test::to_backend(exec, values), rows, std::ssize(values) / rows));
  };
  const auto rows_of = [&]<class T>(T /*type*/, const DLTensor* from) {
    return test::to_rows<T>(exec, matrix_from_dlpack<const T, Space>(*from));
  };

  Session* session = nullptr;
  REQUIRE(jagged_open(
              exec.allocator().stream, lend_block, [](void* block) { blocks().erase(block); },
              &session) == nullptr);
  const DLTensor* const tables[] = {matrix({1, 2, 3, 4, 5, 6}, 3), matrix({10, 20}, 2)};
  Lookup lookup{2,
                tables,
                tensor(test::to_backend<Index>(exec, {2, 0, 1})),
                tensor(test::to_backend<Index>(exec, {0, 2, 3})),
                tensor(test::to_backend<float>(exec, {1, 2, 3})),
                false};
  const DLTensor *const out = matrix({0, 0, 0}, 1), *const dots =
                                                        tensor(Buffer<float, Space>(exec, 3));
  REQUIRE(jagged_forward(session, &lookup, out) == nullptr);
  CHECK(rows_of(0.0f, out) == test::Rows<float>{{7, 10, 60}});

  DLManagedTensor* sparse[4] = {};
  REQUIRE(jagged_backward(session, &lookup, matrix({1, -1, 2}, 1), dots, sparse) == nullptr);
  CHECK(rows_of(0.0f, dots) == test::Rows<float>{{-1}, {-1}, {40}});
  CHECK(rows_of(Index{}, keep(sparse[0])) == test::Rows<Index>{{0}, {2}});
  CHECK(rows_of(0.0f, keep(sparse[1])) == test::Rows<float>{{2, -2}, {1, -1}});
  CHECK(rows_of(Index{}, keep(sparse[2])) == test::Rows<Index>{{1}});
  CHECK(rows_of(0.0f, keep(sparse[3])) == test::Rows<float>{{6}});

  lookup.ids = lookup.weights;
  CHECK(std::string(jagged_forward(session, &lookup, out)).ends_with("fp32, but must be int64"));
  jagged_close(session);
  CHECK(!blocks().empty());
  alive.clear();
  CHECK(blocks().empty());
}

}  // namespace extension_test
