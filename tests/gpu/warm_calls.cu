// Makes the given number of warm lookups and prints a hash of the result's bits, for
// test_interpreted.py. Compiled for sm_90, where ptxas fails the build if a kernel spills.
#include <cstdio>
#include <string>
#include <vector>

#include <jagged/gpu.cuh>

#include "support/reference.hpp"

using namespace jagged;

template <class Id, class Out, class FormatList>
std::uint64_t look_up(const gpu::Executor& exec, int calls) {
  const EmbeddingBagCollection<float, Device> tables(
      exec, {{.name = "a", .rows = 100, .dim = 132}, {.name = "b", .rows = 100, .dim = 3}});
  reference::Random random(1);
  std::vector<Index> lengths(100);
  std::vector<Id> ids;
  for (Index& length : lengths) {
    length = random.below(20) == 0 ? 1500 : random.below(9);
    for (Index i = 0; i < length; ++i) ids.push_back(static_cast<Id>(random.below(100)));
  }
  const auto batch = KeyedJaggedTensor<Id>::from_lengths(tables.keys(), ids, lengths).to(exec);
  const LookupPlan<Device, FormatList> plan(exec, tables.tables(), tables.features(), batch.keys());
  Matrix<Out, Device> out(exec, batch.stride(), plan.columns().size());
  for (int call = 0; call < calls; ++call) pooled_lookup(exec, plan, batch, out);

  std::uint64_t hash = 0;
  const auto host = out.to_host(exec);
  for (const float x : host.flat()) hash = detail::mix(hash, detail::bit_cast<std::int32_t>(x));
  return hash;
}

int main(int argc, char** argv) try {
  const gpu::Executor exec{cudaStreamPerThread};
  const int calls = argc > 1 ? std::stoi(argv[1]) : 1;
  const std::uint64_t hash = look_up<std::int64_t, float, Formats<float>>(exec, calls) ^
                             look_up<std::int64_t, Half, FloatFormats>(exec, 1) ^
                             look_up<std::int32_t, float, FloatFormats>(exec, 1) ^
                             look_up<std::int32_t, BFloat16, FloatFormats>(exec, 1);
  std::puts(std::to_string(hash).c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
