// The only file of the program that is compiled with OpenMP.
#include <jagged/openmp.hpp>

#include "expect.hpp"

namespace compat {
namespace {

void use_openmp(const Tables& tables) {
  const cpu::Executor exec({.threads = cpu::openmp_threads(2)});
  const Index samples = 10000;  // enough to share out
  const std::vector<Index> ones(2 * samples, 1);
  const auto pooled = tables.forward(exec, Batch::from_lengths(tables.keys(), ones, ones));
  for (Index sample = 0; sample < samples; ++sample)
    EXPECT(is(pooled.values().row(sample), {3, 4, 9, 10}));
  EXPECT(cpu::openmp_threads().count >= 1);
}

const auto added = other_parts().emplace_back(use_openmp);

}  // namespace
}  // namespace compat
