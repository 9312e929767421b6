// Makes the given numbers of warm lookups and steps, and prints a hash of the results' bits, for
// test_interpreted.py. Compiled for sm_90, where ptxas fails the build if a kernel spills.
#include <cstdio>
#include <string>
#include <vector>

#include <jagged/gpu.cuh>

#include "support/reference.hpp"

using namespace jagged;

std::vector<TableConfig> configs(Index wide) {
  return {{.name = "a", .rows = 100, .dim = wide}, {.name = "b", .rows = 100, .dim = 3}};
}

/// Some bags are long, and some ids frequent.
template <class Id>
KeyedJaggedTensor<Id, Device> make_batch(const gpu::Executor& exec) {
  reference::Random random(1);
  std::vector<Index> lengths(100);
  std::vector<Id> ids;
  for (Index& length : lengths) {
    length = random.below(20) == 0 ? 1500 : random.below(9);
    for (Index i = 0; i < length; ++i)
      ids.push_back(static_cast<Id>(random.below(2) * random.below(100)));
  }
  return KeyedJaggedTensor<Id>::from_lengths({"a", "b"}, ids, lengths).to(exec);
}

template <class Array>
std::uint64_t hash_of(const gpu::Executor& exec, const Array& array) {
  const auto host = detail::clone(exec, host_allocator(), detail::as_matrix(array));
  exec.synchronize();
  std::uint64_t hash = 0;
  for (const float x : host.flat()) hash = detail::mix(hash, detail::bit_cast<std::int32_t>(x));
  return hash;
}

template <class Id, class Out, class FormatList>
std::uint64_t look_up(const gpu::Executor& exec, int calls) {
  const EmbeddingBagCollection<float, Device> tables(exec, configs(132));
  const auto batch = make_batch<Id>(exec);
  const LookupPlan<FormatList, Device> plan(exec, tables.tables(), tables.features(), batch.keys());
  Matrix<Out, Device> out(exec, batch.stride(), plan.columns().size());
  for (int call = 0; call < calls; ++call) pooled_lookup(exec, plan, batch, out);
  return hash_of(exec, out);
}

std::uint64_t serve(const gpu::Executor& exec) {
  const EmbeddingBagCollection<float, Device> trained(exec, configs(132));
  const EmbeddingBagCollection<AllFormats, Device> served(
      exec, trained.configs(),
      quantize_tables(exec, trained.tables(), {{Format::int4}, {Format::int8}}));
  return hash_of(exec, served.forward(exec, make_batch<std::int32_t>(exec)).values());
}

template <class Rule>
std::uint64_t train(const gpu::Executor& exec, Index wide, int steps) {
  EmbeddingBagCollection<float, Device> tables(exec, configs(wide));
  const auto batch = make_batch<Index>(exec);
  Optimizer optimizer(exec, tables, Rule{});
  Matrix<float, Device> out(exec, batch.stride(), tables.columns().size());
  for (int step = 0; step < steps; ++step) {
    tables.forward(exec, batch, out);
    optimizer.step(exec, tables, batch, out);
  }
  return hash_of(exec, tables.weights("a")) ^ hash_of(exec, tables.weights("b")) ^
         hash_of(exec, backward(exec, tables, batch, out).values().to_host(exec).values()) ^
         hash_of(exec, id_weights_backward(exec, tables, batch, out));
}

std::uint64_t look_up_sequences(const gpu::Executor& exec) {
  const EmbeddingCollection<Half, Device> tables(exec, configs(3));
  const auto batch = make_batch<Index>(exec);
  const LookupPlan<AllFormats, Device> plan(exec, tables.tables(), tables.features(), batch.keys());
  return hash_of(exec, sequence_lookup(exec, plan, batch).values());
}

int main(int argc, char** argv) try {
  const gpu::Executor exec{cudaStreamPerThread};
  const int calls = argc > 1 ? std::stoi(argv[1]) : 1, steps = argc > 2 ? std::stoi(argv[2]) : 1;
  const std::uint64_t hash = look_up<std::int64_t, float, Formats<float>>(exec, calls) ^
                             look_up<std::int64_t, Half, FloatFormats>(exec, 1) ^ serve(exec) ^
                             look_up<std::int32_t, BFloat16, FloatFormats>(exec, 1) ^
                             look_up_sequences(exec) ^ train<RowwiseAdagrad>(exec, 132, steps) ^
                             train<Lamb>(exec, 300, 1);
  std::puts(std::to_string(hash).c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
