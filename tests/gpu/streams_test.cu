// Objects that are made on one stream and used on another, and executors on the wrong device.
#include "support/graph.cuh"
#include "support/tables.hpp"

namespace {

// The interpreter has one device, so the linker's --wrap gives each thread another's number.
thread_local int pretended_device = 0;
thread_local std::vector<int> devices_set;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" cudaError_t __wrap_cudaGetDevice(int* device) {
  return *device = pretended_device, cudaSuccess;
}
extern "C" cudaError_t __wrap_cudaSetDevice(int device) {
  return devices_set.push_back(pretended_device = device), cudaSuccess;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace streams_test {

using namespace jagged;
using namespace test;
using Tables = EmbeddingBagCollection<float, Device>;

/// On a stream of its own, which is never destroyed.
Exec elsewhere() {
  cudaStream_t other = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking) == cudaSuccess);
  return Exec(other);
}

const std::vector<TableConfig>& configs() {
  static const std::vector<TableConfig> all{{"t", 50, 8}};
  return all;
}
Batch batch() { return Batch::from_lengths({"t"}, {3, 49, 7}, {2, 1}); }

Rows<float> expected() {
  const Exec exec = elsewhere();
  const auto pooled = Tables(exec, configs()).forward(exec, batch().to(exec));
  return to_rows(exec, pooled.values());
}

TEST_CASE("a collection is made on one stream, used on another, and dropped at once") {
  const Exec maker = elsewhere(), user = make_executor();
  const auto ids = batch().to(user);
  Matrix<float, Device> out(user, 2, 8);
  Tables(maker, configs()).forward(user, ids, out);
  maker.synchronize();
  CHECK(to_rows(user, out) == expected());

  const Exec third = elsewhere();
  {
    const Tables trained(maker, configs());
    const EmbeddingBagCollection<FloatFormats, Device> served(
        third, configs(), quantize_tables(maker, trained.tables(), Quantization{Format::fp32}));
    fill(user, out, 0);
    served.forward(user, ids, out);
  }
  maker.synchronize(), third.synchronize();
  CHECK(to_rows(user, out) == expected());
}

TEST_CASE("so is a plan, also into a graph") {
  const Exec maker = elsewhere(), user = make_executor();
  Tables tables(maker, configs());
  const auto ids = batch().to(user);
  Matrix<float, Device> out(user, 2, 8);
  pooled_lookup(user, tables.bind(maker, ids.keys()), ids, out);
  maker.synchronize();
  CHECK(to_rows(user, out) == expected());

  fill(user, out, 0);
  {
    const auto plan = tables.bind(maker, ids.keys());
    Graph([&] { pooled_lookup(user, plan, ids, out); }).replay();
  }
  maker.synchronize();
  CHECK(to_rows(user, out) == expected());
}

TEST_CASE("ids are grouped on one stream while steps use them on another") {
  const Exec side = elsewhere(), main = make_executor();
  Tables tables(main, configs()), twin(main, configs());
  Optimizer optimizer(side, tables, Adagrad{}), twins(main, twin, Adagrad{});
  Placed<float> grad(main, numbered_rows(2, 8), 8);
  std::vector<KeyedJaggedTensor<Index, Device>> batches;
  for (Index i = 0; i < 4; ++i)
    batches.push_back(
        Batch::from_lengths({"t"}, std::vector(2 + i * i, i), {1, 1 + i * i}).to(side));
  side.synchronize();
  {
    GroupedIds<Device> ids;
    for (const auto& next : batches) {
      group_ids(&next == &batches[2] ? main : side, tables, next, ids);
      optimizer.step(main, tables, ids, grad.view());
    }
  }
  side.synchronize();
  for (const auto& next : batches) twins.step(main, twin, next, grad.view());
  CHECK(to_rows(main, tables.weights("t")) == to_rows(main, twin.weights("t")));
}

TEST_CASE("an owner from before a capture may die in it") {
  const Exec exec = make_executor();
  auto old = to_backend<float>(exec, {1, 2});
  Buffer<float, Device> out(exec, 2);
  const Graph graph([&] { copy(exec, std::exchange(old, {}), out); });
  for (int replay = 0; replay < 2; ++replay) {
    fill(exec, out, 0);
    graph.replay();
    CHECK(to_vector(exec, out) == std::vector<float>{1, 2});
  }
}

TEST_CASE("an error that the caller left pending does not fail a scan") {
  const Exec exec = make_executor();
  void* pointer = nullptr;
  REQUIRE(cudaMalloc(&pointer, std::size_t{1} << 60) == cudaErrorMemoryAllocation);
  CHECK(to_vector(exec, lengths_to_offsets(exec, {1, 2})) == std::vector<Index>{0, 1, 3});

  // Only a scan of more than one block reaches CUB.
  const auto ones = to_backend(exec, std::vector<Index>(5000, 1));
  REQUIRE(cudaMalloc(&pointer, std::size_t{1} << 60) == cudaErrorMemoryAllocation);
  CHECK(to_vector(exec, lengths_to_offsets(exec, ones)).back() == 5000);
}

TEST_CASE("an executor refuses another device, and its owners are freed on their own") {
  const Exec exec = make_executor();
  Buffer<float, Device> buffer(exec, 4);
  CHECK(exec.device() == 0);
  pretended_device = 1;
  CHECK_ERROR(DeviceError, fill(exec, buffer, 1), "made on GPU 0", "GPU 1 is current");
  CHECK_ERROR(DeviceError, exec.synchronize(), "cudaSetDevice(0)");
  CHECK_ERROR(DeviceError, buffer.to(exec), "GPU 1 is current");
  devices_set.clear();
  buffer = {};
  pretended_device = 0;
  CHECK(devices_set == std::vector{0, 1});
}

}  // namespace streams_test
