// Our side of the GPU benchmark.
#include "cases/lookup.cuh"
#include "cases/online.cuh"
#include "cases/ops.cuh"
#include "cases/sequence.cuh"
#include "cases/train.cuh"
#include "command.cuh"

int main(int argc, char** argv) {
  bench::Cases cases = bench::lookup_cases();
  cases.merge(bench::train_cases());
  cases.merge(bench::ops_cases());
  cases.merge(bench::online_cases());
  cases.merge(bench::sequence_cases());
  return bench::run_command(cases, {argv + 1, argv + argc});
}
