// Lookups, steps and files when memory runs out.
#include <jagged/storage.hpp>

#include "support/fail_each_allocation.hpp"
#include "support/temp_file.hpp"

namespace out_of_memory_test {

using namespace jagged;
using Batch = KeyedJaggedTensor<Index>;

struct Model {
  explicit Model(std::uint64_t seed = 0)
      : tables(exec, {{"a", 9, 3}, {"b", 5, 4, {"b", "a"}}}, {seed}),
        optimizer(exec, tables, RowwiseAdagrad{}, {.check_finite = true, .seed = seed}) {
    fill(exec, grad, 1);
  }

  std::vector<float> everything() const {
    std::vector<float> all{static_cast<float>(optimizer.read_progress(exec).steps),
                           static_cast<float>(optimizer.options().seed)};
    for (const char* name : {"a", "b"}) {
      for (const auto part : {tables.weights(name), optimizer.state(name)})
        all.insert(all.end(), part.data(), part.data() + part.rows() * part.cols());
    }
    return all;
  }

  cpu::Executor exec;
  EmbeddingBagCollection<float> tables;
  Optimizer<RowwiseAdagrad> optimizer;
  Matrix<float> grad{exec, 2, 11};
};

constexpr auto fail_each_allocation = test::fail_each_allocation<Model>;

TEST_CASE(
    "a failed allocation in a lookup, a step or an operator leaks nothing and changes nothing") {
  const auto uniform = Batch::from_lengths({"b", "a"}, {0, 4, 4, 1}, {2, 0, 1, 1});
  const Matrix<Index> inverse(cpu::Executor(), 2, 2);
  const auto variable =
      KeyedJaggedView(uniform.keys(), Strides::variable({{1}, {3}}), uniform.bags())
          .with_inverse_indices(inverse);
  const KeyedJaggedView<Index> batch = GENERATE(false, true) ? variable : uniform.view();
  fail_each_allocation([&](Model& m) { m.tables.forward(m.exec, batch); });
  fail_each_allocation([&](Model& m) { m.optimizer.step(m.exec, m.tables, batch, m.grad); });
  fail_each_allocation([&](Model& m) {
    m.optimizer.step(m.exec, m.tables, group_ids(m.exec, m.tables, batch), m.grad);
  });
  fail_each_allocation([&](Model& m) {
    auto sum = backward(m.exec, m.tables, batch, m.grad);
    sum.add(m.exec, m.tables, batch, m.grad);
    m.optimizer.step(m.exec, m.tables, sum);
  });
  fail_each_allocation(
      [&](Model& m) { bucketize(m.exec, permute(m.exec, batch, {1, 0}), Buckets::cyclic(2)); });
}

TEST_CASE("a failed allocation in an addition loses none of the earlier sums") {
  const auto batch = Batch::from_lengths({"b", "a"}, {0, 4, 4, 1}, {2, 0, 1, 1});
  const auto stepped_after = [&](Index allocations, bool& failed) {
    Model m;
    const cpu::Executor cold;  // whose scratch has yet to grow
    auto sum = backward(m.exec, m.tables, batch, m.grad);
    test::fail_allocation_after(allocations);
    try {
      sum.add(cold, m.tables, batch, m.grad);
    } catch (const std::bad_alloc&) {
      sum.add(cold, m.tables, batch, m.grad);
    }
    failed = test::fail_allocation_after(-1) < 0;
    m.optimizer.step(m.exec, m.tables, sum);
    return m.everything();
  };
  bool failed = true;
  const auto unbroken = stepped_after(-1, failed);
  for (Index count = 0; failed; ++count) REQUIRE(stepped_after(count, failed) == unbroken);
}

TEST_CASE(
    "a failed allocation in making, saving or loading tables leaks nothing and changes nothing") {
  const test::TempFolder folder;
  const std::string path = folder / "saved", arrays = folder / "arrays";
  Model other(7);
  other.optimizer.step(other.exec, other.tables,
                       Batch::from_lengths({"a", "b"}, {1, 2}, {1, 0, 1, 0}), other.grad);
  save_checkpoint(other.exec, path, other.tables, other.optimizer);
  const Checkpoint saved(path);
  save_state_dict(other.exec, path,
                  EmbeddingBagCollection<Half>(other.exec, other.tables.configs()));
  const ArrayFile halves = open_safetensors(path);

  fail_each_allocation([](Model& /*m*/) { Model{1}; });
  fail_each_allocation(
      [](Model& m) { quantize_tables(m.exec, m.tables.tables(), {{Format::int8}}); });
  fail_each_allocation([&](Model& m) { load_checkpoint(m.exec, saved, m.tables, m.optimizer); });
  fail_each_allocation([&](Model& m) { load_state_dict(m.exec, halves, m.tables); });
  fail_each_allocation([&](Model& m) {
    save_npz(m.exec, arrays, {{"a", m.tables.weights("a")}});
    open_npz(arrays);
  });
  CHECK(folder.files() == 2);
}

}  // namespace out_of_memory_test
