// Steps in graphs and across streams.
#include "support/graph.cuh"
#include "support/training_model.hpp"

namespace gpu_training_test {

using namespace jagged;
using test::Batch;
using test::Rows;
using V = std::vector<Index>;

struct Halve {
  float* rate;
  __device__ void operator()(Index /*i*/) const { *rate /= 2; }
};

/// A batch of keys a and b whose buffers stay where they are.
struct Slots {
  explicit Slots(const test::Exec& exec) : ids(exec, 80), offsets(exec, 7) {}

  void write(const test::Exec& exec, const Batch& from) {
    copy(exec, from.values(), ids.view().subspan(0, from.values().size()));
    copy(exec, from.offsets(), offsets);
    exec.synchronize();
  }

  KeyedJaggedView<Index, Device> batch() const { return {{"a", "b"}, {ids, offsets}}; }

  Buffer<Index, Device> ids, offsets;
};

std::vector<Batch> batches() {
  V many(80);
  for (Index i = 0; i < 80; ++i) many[i] = i * i % 5;
  return {Batch::from_lengths({"a", "b"}, many, {10, 0, 30, 1, 35, 4}),
          Batch::from_lengths({"a", "b"}, {4, 4, 1}, {0, 2, 0, 0, 0, 1}),
          Batch::from_lengths({"a", "b"}, {}, {0, 0, 0, 0, 0, 0}),
          Batch::from_lengths({"a", "b"}, many, {70, 5, 5, 0, 0, 0})};
}

TEST_CASE("a whole step replays with other lengths, fewer ids and a schedule inside the graph") {
  const auto exec = test::make_executor();
  const bool accumulate = GENERATE(false, true);
  const std::vector<TableConfig> configs{{"t", 5, 6, {"a", "b"}, Pooling::mean},
                                         {"u", 5, 260, {"a"}}};
  const auto train = [&](bool captured) {
    EmbeddingBagCollection<Half, Device> tables(exec, configs), rehearsal(exec, configs);
    Optimizer optimizer(exec, tables, Adam{0.1f}, {.check_finite = true});
    Slots slots(exec);
    SparseGradient gradient(exec, tables);
    Matrix<float, Device> pooled(exec, 3, 272);
    const auto step = [&](auto& on,
                          auto& with) {  // the loss is half the sum of the outputs' squares
      on.forward(exec, slots.batch(), pooled);
      if (accumulate) {
        gradient.clear(exec);
        for (int part = 0; part < 2; ++part) gradient.add(exec, on, slots.batch(), pooled);
        with.step(exec, on, gradient);
      } else {
        with.step(exec, on, slots.batch(), pooled);
      }
      for_each_index(exec, 1, Halve{with.learning_rate().data()});
    };
    Optimizer warming(exec, rehearsal, Adam{}, {.check_finite = true});
    step(rehearsal, warming), step(rehearsal, warming);
    const test::Graph graph([&] { step(tables, optimizer); });
    for (const Batch& batch : batches()) {
      slots.write(exec, batch);
      captured ? graph.replay() : step(tables, optimizer);
      if (batch.values().empty()) optimizer.set_learning_rate(exec, 0.5f);
    }
    const Rows<float> trained = test::all_weights(exec, tables);
    CHECK(test::to_vector(exec, optimizer.learning_rate())[0] == 0.25f);

    slots.write(exec, Batch::from_lengths({"a", "b"}, {1, 5}, {1, 0, 0, 0, 0, 1}));
    CHECK_KERNEL_ERROR(exec, IndexError, graph.replay(), "id 5");
    CHECK(test::all_weights(exec, tables) == trained);
    slots.write(exec, batches()[1]);
    graph.replay();
    CHECK(optimizer.read_progress(exec).steps == 5);
    return trained;
  };
  const Rows<float> replayed = train(true);
  CHECK(replayed == train(false));
  CHECK(replayed != test::all_weights(exec, EmbeddingBagCollection<Half, Device>(exec, configs)));
}

TEST_CASE("a gradient's bits do not depend on the room to spare for ids") {
  const auto exec = test::make_executor();
  reference::Random random(1);
  constexpr Index count = 1300, dim = 16;
  V ids(count + 700), offsets{0};
  Rows<float> grad(count, std::vector<float>(dim));
  for (Index i = 0; i < count; ++i) {
    ids[i] = random.below(9), offsets.push_back(i + 1);
    for (float& g : grad[i]) g = 1 / static_cast<float>(1 + random.below(1000));
  }
  const EmbeddingBagCollection<float, Device> tables(exec, {{"a", 9, dim}});
  const auto ids_there = test::to_backend(exec, ids),
             offsets_there = test::to_backend(exec, offsets);
  const auto sums = [&](Index room) {
    const KeyedJaggedView batch({"a"},
                                JaggedView(ids_there.view().subspan(0, room), offsets_there));
    const auto gradient = backward(exec, tables, batch, test::to_matrix(exec, grad, dim));
    return test::to_rows(exec, gradient.values().bags().value_rows().block(0, 0, 9, dim));
  };
  CHECK(sums(count) == sums(std::ssize(ids)));
}

TEST_CASE("a sequence step replays with other lengths") {
  const auto exec = test::make_executor();
  auto tables =
      test::numbered_table<EmbeddingCollection<float, Device>>(exec, Pooling::none, {"a", "b"});
  Optimizer optimizer(exec, tables, Sgd{1});
  Slots slots(exec);
  auto rows = test::poisoned(exec, 80, 2);
  Buffer<Index, Device> offsets(exec, 7);
  const auto step = [&] {
    tables.forward(exec, slots.batch(), JaggedOut(rows.view(), offsets));
    optimizer.step(exec, tables, slots.batch(), rows);
  };
  step();
  const test::Graph graph(step);
  slots.write(exec, batches()[1]);
  graph.replay();
  CHECK(test::to_vector(exec, offsets) == V{0, 0, 2, 2, 2, 2, 3});
  CHECK(test::all_weights(exec, tables) ==
        Rows<float>{{1, 2}, {0, 0}, {21, 22}, {31, 32}, {-41, -42}});
}

TEST_CASE("a graph that adds to a sparse gradient without clearing it is caught") {
  const auto exec = test::make_executor();
  const auto tables = test::numbered_table(exec);
  const auto batch = Batch::from_lengths({"a"}, {1}, {1}).to(exec);
  const Matrix<float, Device> grad(exec, 1, 2);
  SparseGradient gradient(exec, tables);
  gradient.add(exec, tables, batch, grad);
  gradient.clear(exec);
  const test::Graph graph([&] { gradient.add(exec, tables, batch, grad); });
  graph.replay();
  exec.synchronize();
  CHECK_KERNEL_ERROR(exec, CapacityError, graph.replay(), "must also clear it");
}

TEST_CASE("what outlives a capture cannot grow in it") {
  const auto exec = test::make_executor();
  const auto tables = test::numbered_table(exec);
  const auto batch = Batch::from_lengths({"a"}, {1}, {1}).to(exec);
  const Matrix<float, Device> grad(exec, 1, 2);
  exec.reserve_scratch(1 << 20);
  GroupedIds<Device> ids;
  SparseGradient gradient(exec, tables);
  const auto group = [&] { group_ids(exec, tables, batch, ids); };
  CHECK_ERROR(DeviceError, test::Graph(group), "cannot grow while a graph is captured");
  CHECK_ERROR(DeviceError, test::Graph([&] { gradient.add(exec, tables, batch, grad); }),
              "cannot grow");
  group();
  test::Graph(group).replay();
  gradient.add(exec, ids, grad);
  CHECK(test::to_vector(exec, gradient.rows().values()) == V{1});
}

TEST_CASE("ids are grouped on another stream") {
  const auto exec = test::make_executor();
  cudaStream_t stream = nullptr;
  cudaEvent_t grouped_event = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  REQUIRE(cudaEventCreateWithFlags(&grouped_event, cudaEventDisableTiming) == cudaSuccess);
  {
    const gpu::Executor side{stream};
    auto tables = test::numbered_table(exec);
    Optimizer optimizer(exec, tables, Sgd{1});
    const auto grad = test::to_matrix(exec, {{1, 2}}, 2);
    GroupedIds<Device> grouped;
    const auto step = [&](Index id) {
      const auto batch = Batch::from_lengths({"a"}, {0, id}, {2}).to(exec);
      exec.synchronize();
      group_ids(side, tables, batch, grouped);
      REQUIRE(cudaEventRecord(grouped_event, stream) == cudaSuccess);
      REQUIRE(cudaStreamWaitEvent(exec.stream(), grouped_event) == cudaSuccess);
      optimizer.step(exec, tables, grouped, grad);
      exec.synchronize();
    };
    CHECK_ERROR(IndexError, step(9), "nothing was changed", "bad ids");
    CHECK_ERROR(IndexError, side.synchronize(), "id 9");
    step(1);
    CHECK(test::all_weights(exec, tables) ==
          Rows<float>{{0, 0}, {10, 10}, {21, 22}, {31, 32}, {41, 42}});
  }
  CHECK(cudaEventDestroy(grouped_event) == cudaSuccess);
  CHECK(cudaStreamDestroy(stream) == cudaSuccess);
}

TEST_CASE("a managed table and its element state lie in managed memory") {
  const auto exec = test::make_executor();
  EmbeddingBagCollection<float, Device> tables(
      exec,
      {{"near", 5, 2}, {.name = "far", .rows = 5, .dim = 2, .placement = Placement::managed}});
  Optimizer optimizer(exec, tables, PartialRowwiseAdam{});
  const auto is_managed = [](const auto& matrix) {
    cudaPointerAttributes attributes{};
    REQUIRE(cudaPointerGetAttributes(&attributes, matrix.data()) == cudaSuccess);
    return attributes.type == cudaMemoryTypeManaged;
  };
  CHECK(is_managed(tables.weights("far")));
  CHECK(is_managed(optimizer.state("far", 0)));
  CHECK(!is_managed(optimizer.state("far", 1)));
  CHECK(!is_managed(tables.weights("near")));
  CHECK(!is_managed(optimizer.state("near", 0)));
}

// For test_interpreted.py, which gives the device 32 MiB.
TEST_CASE("a collection too big for the device", "[.][capped]") {
  const auto exec = test::make_executor();
  using Tables = EmbeddingBagCollection<float, Device>;
  std::vector<TableConfig> configs{{"small", 1000, 4}, {"big", 100'000, 128, {}, Pooling::sum, 0}};
  CHECK_ERROR(OutOfMemory, Tables(exec, configs), "table 'big'", "51200000 device bytes",
              " of 33554432 are free", "Placement::managed");
  {
    const Tables fits(exec, {{"half", 40'000, 128}});
    CHECK_ERROR(OutOfMemory, Optimizer(exec, fits, Adagrad{}), "state for table 'half'",
                "Placement::managed");
  }

  configs[1].placement = Placement::managed;
  Tables tables(exec, configs);
  const auto batch = Batch::from_lengths({"small", "big"}, {1, 99'999}, {1, 1}).to(exec);
  Optimizer(exec, tables, Adagrad{0.5f})
      .step(exec, tables, batch, test::to_matrix(exec, {std::vector<float>(132, 3)}, 132));
  CHECK(test::to_rows(exec, tables.forward(exec, batch)["big"])[0] ==
        std::vector<float>(128, -0.5f));
}

TEST_CASE(
    "a graph whose key feeds two tables is replayed with more ids than it was captured with") {
  const test::Exec exec = test::make_executor();
  EmbeddingBagCollection<float, Device> tables(
      exec, {{.name = "a", .rows = 1, .dim = 1, .features = {"k"}, .init_bound = 0},
             {.name = "b", .rows = 1, .dim = 1, .features = {"k"}, .init_bound = 0}});
  Optimizer optimizer(exec, tables, Sgd{1});
  const Buffer<Index, Device> ids(exec, 50);
  auto offsets = test::to_backend<Index>(exec, {0, 1});
  const auto batch = KeyedJaggedView({"k"}, JaggedView(ids, offsets)).with_totals({0, 1});
  test::Placed<float> grad(exec, {{1, 2}}, 2);
  exec.reserve_scratch(1 << 20);
  const test::Graph graph([&] { optimizer.step(exec, tables, batch, grad.view()); });
  fill(exec, offsets.view().subspan(1, 1), 50);
  graph.replay();
  CHECK(test::to_rows(exec, tables.weights("b"))[0][0] == -100);
}

TEST_CASE("a graph does not trust moments that were written after its capture") {
  const auto exec = test::make_executor();
  EmbeddingBagCollection<Half, Device> tables(exec, {{"t", 5, 2}});
  Optimizer optimizer(exec, tables, Adam{});
  const auto batch = Batch::from_lengths({"t"}, {1}, {1}).to(exec);
  const Matrix<float, Device> zeros(exec, 1, 2);
  const auto step = [&] { optimizer.step(exec, tables, batch, zeros); };
  step();
  const test::Graph graph(step);
  fill(exec, optimizer.state("t", 0), 1.0f);
  CHECK_KERNEL_ERROR(exec, ValueError, graph.replay(), "table 't'");
}

/// Unlike Sgd, it is in no compiled target.
struct Descent {
  float learning_rate = 1;

  static constexpr const char* name = "descent";

  JAGGED_GENERIC void operator()(auto& row, const Step& /*step*/) const {
    row.each([](auto& w, auto& g) { w -= g; });
  }
};

TEST_CASE("a CPU's step compiles in a GPU's file, and rounds to the same bits") {
  const auto trained = [](const auto& exec) {
    using Space = typename std::remove_cvref_t<decltype(exec)>::space_type;
    EmbeddingBagCollection<Half, Space> tables(exec, {{"a", 2, 21}});
    Matrix<float, Space> grad(exec, 1, 21);
    fill(exec, grad.view(), 0.3f);
    const Batch batch = Batch::from_lengths({"a"}, {1}, {1});
    Optimizer(exec, tables, Descent{}).step(exec, tables, batch.to(exec), grad);
    const auto weights = detail::clone(exec, host_allocator(), tables.weights("a"));
    exec.synchronize();
    return std::vector<float>(&weights(1, 0), &weights(1, 0) + 21);
  };
  CHECK(trained(cpu::Executor()) == trained(test::make_executor()));
}

}  // namespace gpu_training_test
