// The CUDA and SYCL entry points of examples/pytorch, with this test in PyTorch's place.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "examples/pytorch/native/computing.cpp"
#include "examples/pytorch/native/copying.cpp"
#include "examples/pytorch/native/keyed.cpp"
#include "examples/pytorch/native/lookup.cpp"
#include "examples/pytorch/native/quantizing.cpp"
#include "examples/pytorch/native/regroup.cpp"
#include "examples/pytorch/native/session.cpp"
#include "examples/pytorch/native/training.cpp"
// NOLINTEND(bugprone-suspicious-include)
#include "support/tables.hpp"

namespace pytorch_test {

using namespace jagged_torch;
using Floats = std::vector<float>;
using Ints = std::vector<Index>;

/// Tensors, an allocator and a stream.
struct Torch {
  void* take(std::size_t bytes) {
    jagged::Buffer<std::uint8_t, Space> block(exec, static_cast<Index>(bytes) + 1);
    void* const address = block.data();
    return blocks.emplace(address, std::move(block)).first->first;
  }

  /// A list, or a matrix of so many columns.
  template <class T>
  Array tensor(const std::vector<T>& values, Index cols = 0) {
    const jagged::Span<T, Space> room(static_cast<T*>(take(values.size() * sizeof(T))),
                                      std::ssize(values));
    jagged::copy(exec, values, room);
    const Index width = std::max<Index>(cols, 1);
    return {room.data(), kind_of<T>, sizeof(T), room.size() / width, width, width, cols == 0, 0};
  }

  Array floats(const Floats& values, Index cols = 0) { return tensor(values, cols); }
  Array ints(const Ints& values) { return tensor(values); }

  /// What a call leaves in a result that had other numbers in it.
  template <class T>
  std::vector<T> result(Index size, Index cols, const auto& call) {
    const Array out = tensor(std::vector<T>(size, 99), cols);
    call(out);
    return read<T>(out);
  }

  template <class T>
  std::vector<T> read(const Array& array) {
    session.raise_errors(/*wait=*/true);
    return test::to_vector(exec, Views(session).list<T>("it", array));
  }

  Exec exec = test::make_executor();
  std::map<void*, jagged::Buffer<std::uint8_t, Space>> blocks;
  Session session{1,
                  0,
                  reinterpret_cast<std::uintptr_t>(exec.allocator().stream),
                  {[this](std::size_t bytes) { return take(bytes); },
                   [this](void* block) { blocks.erase(block); }}};
};

#define RESULT(T, size, cols, function, ...) \
  torch.result<T>(size, cols, [&](const Array& out) { function(torch.session, __VA_ARGS__, out); })

TEST_CASE("the package's operators that copy") {
  Torch torch;
  const Array lengths = torch.ints({2, 0, 1}), offsets = torch.ints({0, 2, 2, 3});
  const Array values = torch.floats({1, 2, 3, 4}), order = torch.ints({2, 0, 1});
  CHECK(RESULT(Index, 4, 0, cumsum, lengths, false) == Ints{0, 2, 2, 3});
  CHECK(RESULT(Index, 3, 0, cumsum, lengths, true) == Ints{2, 2, 3});
  CHECK(RESULT(Index, 3, 0, invert_permutation, order) == Ints{1, 2, 0});
  CHECK(RESULT(Index, 3, 0, expand_permutation, offsets, order) == Ints{2, 0, 1});
  CHECK(RESULT(Index, 4, 0, positions_in_bags, offsets) == Ints{0, 1, 0, 0});
  CHECK(RESULT(float, 3, 0, index_select, values, order) == Floats{3, 1, 2});
  CHECK(RESULT(float, 5, 0, select_bags, values, offsets, order) == Floats{3, 1, 2, 0, 0});
  const Index minus_one = std::bit_cast<std::int32_t>(-1.0f);
  CHECK(RESULT(float, 3, 1, to_padded, values, {offsets}, {1}, minus_one) == Floats{1, -1, 3});
  CHECK(RESULT(float, 4, 0, from_padded, torch.floats({5, 6, 7}, 1), {offsets}, {1}) ==
        Floats{5, 0, 7, 0});

  const Ints twice_the_last{0, 0, 1, 0, 1, 0, 0, 0, 1, 1, 1, 0};
  const Array matrix = torch.floats({1, 2, 3, 4}, 2), out = torch.floats(Floats(4), 2);
  regroup(torch.session, {matrix}, twice_the_last, {out});
  CHECK(torch.read<float>(out) == Floats{2, 2, 4, 4});
  regroup_backward(torch.session, {matrix}, twice_the_last, {out});
  CHECK(torch.read<float>(out) == Floats{0, 3, 0, 7});
}

TEST_CASE("the package's operators that compute") {
  Torch torch;
  const Array offsets = torch.ints({0, 2, 3}), x = torch.floats({1, 1, 3, 4}, 1);
  const Array per_bag = torch.floats({2, 5}, 1), twice = torch.ints({1, 1});
  CHECK(RESULT(float, 2, 1, segment_sum, x, offsets) == Floats{2, 3});
  CHECK(RESULT(float, 4, 1, segment_sum_backward, per_bag, offsets) == Floats{2, 2, 5, 0});
  CHECK(RESULT(float, 2, 1, index_select_backward, per_bag, twice) == Floats{0, 7});
  CHECK(RESULT(float, 4, 1, select_bags_backward, per_bag, offsets, twice) == Floats{0, 0, 7, 0});
  const Floats shares = RESULT(float, 4, 1, softmax, x, offsets, 9);
  CHECK(shares == Floats{0.5f, 0.5f, 1, 0});
  CHECK(RESULT(float, 4, 1, softmax_backward, torch.floats(shares, 1), offsets,
               torch.floats({4, 0, 1, 1}, 1), 9) == Floats{1, -1, 0, 0});
  CHECK(RESULT(float, 4, 1, jagged_dense_bmm, x, offsets, per_bag, 9) == Floats{2, 2, 15, 0});
  CHECK(RESULT(float, 2, 1, jagged_jagged_bmm, x, offsets, x, 9) == Floats{2, 9});
  const auto codes = RESULT(std::uint8_t, 5, 5, quantize, torch.floats({1, 16}, 2), 4, false);
  CHECK(RESULT(float, 2, 2, dequantize, torch.tensor(codes, 5), 4, false) == Floats{1, 16});
}

TEST_CASE("the package's operators on keys") {
  Torch torch;
  const Batch batch{torch.ints({5, 0, 5}), torch.ints({0, 3}), {}, {}};
  const Array ids = torch.ints(Ints(3)), offsets = torch.ints(Ints(3)),
              places = torch.ints(Ints(3));
  bucketize(torch.session, batch, {4}, 2, false, {ids, offsets, {}, {}, places});
  CHECK(torch.read<Index>(ids) == Ints{0, 1, 1});
  CHECK(torch.read<Index>(offsets) == Ints{0, 1, 3});
  CHECK(torch.read<Index>(places) == Ints{1, 0, 2});
  CHECK(RESULT(Index, 3, 0, unique, batch, {0}, {6}, ids, torch.ints({0, 0})) == Ints{1, 0, 1});
}

TEST_CASE("the package looks up and trains its caller's tensors, in its caller's memory") {
  Torch torch;
  const Array first = torch.floats({1, 2, 3, 4, 5, 6}, 2), second = torch.floats({10, 20}, 1);
  const TableSet tables{{{"a", first, 2, 0}, {"b", second, 1, 0}}, {0, 1}, "sum", "warn"};
  const Batch batch{
      torch.ints({2, 0, 1, 7}), torch.ints({0, 2, 4}), torch.floats({1, 2, 3, 4}), {}};
  const Array out = torch.floats(Floats(3), 3), grad = torch.floats({1, -1, 2}, 3);
  const auto tensors = torch.blocks.size();
  const Lookup lookup(torch.session, tables);
  CHECK(torch.blocks.size() > tensors);
  lookup.run(torch.session, batch, out);
  CHECK(torch.read<float>(out) == Floats{7, 10, 60});
  CHECK(torch.session.take_warning().value().find("id 7 is outside") != std::string::npos);
  CHECK(!torch.session.take_warning());

  const Array dots = torch.floats(Floats(4)), rows = torch.ints(Ints(3)),
              sums = torch.floats(Floats(6), 2);
  const RowGradients gradients(torch.session, tables, batch, grad, dots);
  gradients.copy_to(torch.session, rows, sums);
  CHECK(gradients.starts() == Ints{0, 2, 3});
  CHECK(torch.read<float>(dots) == Floats{-1, -1, 40, 0});
  CHECK(torch.read<Index>(rows) == Ints{0, 2, 1});
  CHECK(torch.read<float>(sums) == Floats{2, -2, 1, -1, 6, 0});

  const Arrays states{torch.floats(Floats(6), 2), torch.floats({0, 28}, 1)};
  Trainer trainer(torch.session, tables, states, {.name = "adagrad", .epsilon = 0});
  const Array steps = torch.ints({5}), skipped = torch.ints({0});
  trainer.step(torch.session, batch, torch.floats({NAN, 0, 0}, 3), {}, 2, steps, skipped);
  trainer.step(torch.session, batch, grad, {}, 2, steps, skipped);
  CHECK(torch.read<float>(first) == Floats{-1, 4, 3, 4, 3, 8});
  CHECK(torch.read<float>(second) == Floats{10, 18.5f});
  CHECK(torch.read<float>(states[1]) == Floats{0, 64});
  CHECK(torch.read<Index>(steps) == Ints{6});
  CHECK(torch.read<Index>(skipped) == Ints{1});
}

TEST_CASE("the package looks up quantized sequences") {
  Torch torch;
  // A scale of 2 and a bias of 1, in fp16.
  const Array bytes = torch.tensor<std::uint8_t>({0, 0x40, 0, 0x3c, 3, 4}, 6);
  const Lookup lookup(torch.session, {{{"q", bytes, 2, 8}}, {0}, "none", "raise"});
  const Array out = torch.floats(Floats(4, 99), 2);
  lookup.run(torch.session, {torch.ints({0, 0}), torch.ints({0, 1}), {}, {}}, out);
  CHECK(torch.read<float>(out) == Floats{7, 9, 0, 0});
}

TEST_CASE("the package refuses a tensor of another type or device, and knows managed memory") {
  Torch torch;
  Array in = torch.ints({1});
  const Array out = torch.ints({0});
  CHECK_ERROR(ShapeError, cumsum(torch.session, torch.floats({1}), true, out), "float32, but must");
  in.gpu = 1;
  CHECK(!is_managed(in));
#ifdef JAGGED_SYCL_COMPILER
  CHECK_ERROR(ShapeError, cumsum(torch.session, in, true, out), "on xpu:1, but", "on xpu:0");
  CHECK_ERROR(ShapeError, allocate_managed(8), "only CUDA");
#else
  CHECK_ERROR(ShapeError, cumsum(torch.session, in, true, out), "on cuda:1, but", "on cuda:0");
  const auto managed = allocate_managed(8);
  in.data = managed.get();
  CHECK(is_managed(in));
#endif
}

#undef RESULT

}  // namespace pytorch_test
