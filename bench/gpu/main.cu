// Our side of the GPU benchmark.
#include "command.cuh"
#include "subjects/lookup.cuh"
#include "subjects/online.cuh"
#include "subjects/ops.cuh"
#include "subjects/sequence.cuh"
#include "subjects/train.cuh"

int main(int argc, char** argv) {
  bench::Cases cases = bench::lookup_cases();
  cases.merge(bench::train_cases());
  cases.merge(bench::ops_cases());
  cases.merge(bench::online_cases());
  cases.merge(bench::sequence_cases());
  return bench::run_command(cases, {argv + 1, argv + argc});
}
