#include <new>

#include "support/graph.cuh"

namespace gpu_executor_test {

using namespace jagged;

struct Fail {
  Index number;
  JAGGED_HOST_DEVICE void operator()(Index i, detail::Faults faults) const {
    faults.report(detail::FaultKind::index, i, "test", "fault #", number);
  }
};

TEST_CASE("the first error stays until a wait or a poll throws it") {
  const auto exec = test::make_executor();
  for_each_index(exec, 1000, Fail{1});
  for_each_index(exec, 1000, Fail{2});
  CHECK_ERROR(IndexError, (Buffer<int, Device>(exec, 1).to_host(exec)), "fault 1");
  CHECK_NOTHROW(exec.synchronize());

  for_each_index(exec, 1, Fail{3});
  REQUIRE(cudaStreamSynchronize(exec.stream()) == cudaSuccess);
  CHECK_ERROR(IndexError, exec.poll(), "fault 3");
  CHECK_NOTHROW(exec.poll());
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("a pool may die while its frees are queued") {
  for (int round = 0; round < 200; ++round) {
    const auto exec = test::make_executor();
    Buffer<int, Device> kept(exec, 1), dropped(exec, 1 << 16);
    fill(exec, kept, round);
    REQUIRE(test::to_vector(exec, kept) == std::vector{round});
  }
}

TEST_CASE("errors can go to the user's own status") {
  void* pinned = nullptr;
  REQUIRE(cudaMallocHost(&pinned, sizeof(Status)) == cudaSuccess);
  auto* const status = new (pinned) Status;
  for_each_index(test::make_executor({.status = status}), 1, Fail{4});
  REQUIRE(cudaStreamSynchronize(test::stream()) == cudaSuccess);
  CHECK_ERROR(IndexError, status->poll(), "fault 4");
  cudaFreeHost(pinned);

  Status pageable;
  CHECK_ERROR(DeviceError, test::make_executor({.status = &pageable}), "pinned");
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("scratch does not grow during a capture") {
  const auto exec = test::make_executor();
  const auto use = [&] {
    Buffer<int, Device> temporary(exec.scratch(), 1000, uninitialized);
    fill(exec, temporary, 1);
  };
  CHECK_ERROR(DeviceError, test::Graph(use), "reserve_scratch");
  exec.reserve_scratch(4000);
  const test::Graph graph(use);
  CHECK(graph.nodes() == 1);
  graph.replay();
  exec.synchronize();
}

TEST_CASE("a captured upload does not need its source again") {
  const auto exec = test::make_executor();
  exec.reserve_scratch(1 << 20);
  Buffer<int, Device> out(exec, 3000);
  const test::Graph graph([&] { copy(exec, detail::upload(exec, std::vector(3000, 7)), out); });
  graph.replay();
  CHECK(test::to_vector(exec, out) == std::vector(3000, 7));
}

TEST_CASE("a device tensor knows its totals only while they can be trusted") {
  const auto exec = test::make_executor();
  auto batch = KeyedJaggedTensor<Index>::from_lengths({"a"}, {1, 2}, {2}).to(exec);
  CHECK(batch.has_totals());
  batch.mutable_offsets();
  CHECK_FALSE(batch["a"].known_extent());
  CHECK_ERROR(ShapeError, batch.length_per_key(), "with_totals");
  CHECK(batch.with_totals({0, 1}).length_per_key() == std::vector<Index>{1});
  CHECK_ERROR(OffsetError, batch.with_totals({0, 3}), "key 'a'", "0 to 3");
}

TEST_CASE("rows farther apart than CUDA's largest pitch are copied") {
  const auto exec = test::make_executor();
  const Index stride = (Index{1} << 29) + 1;
  Buffer<float, Device> all(exec, stride + 2, uninitialized);
  const MatrixView<float, Device> far(all.data(), 2, 2, stride);
  const std::vector<float> numbers{1, 2, 3, 4};
  copy(exec, MatrixView(numbers.data(), 2, 2), far);
  CHECK(test::to_rows(exec, far) == test::Rows<float>{{1, 2}, {3, 4}});
  CHECK(test::to_vector(exec, all.view().subspan(stride, 2)) == std::vector<float>{3, 4});
}

TEST_CASE("what is missing is reported by name") {
  using detail::vendor::check_call;
  CHECK_ERROR(DeviceError, check_call(cudaErrorNoDevice, "call"), "finds no GPU");
  CHECK_ERROR(DeviceError, check_call(cudaErrorInsufficientDriver, "call"), "driver supports CUDA");
  CHECK_ERROR(DeviceError, check_call(cudaErrorNoKernelImageForDevice, "call"),
              "compile with -arch=sm_");
}

}  // namespace gpu_executor_test
