// Our side of the GPU benchmark.
#include "command.cuh"
#include "lookup_cases.cuh"
#include "online_cases.cuh"
#include "ops_cases.cuh"
#include "sequence_cases.cuh"
#include "train_cases.cuh"

int main(int argc, char** argv) {
  bench::Cases cases = bench::lookup_cases();
  cases.merge(bench::train_cases());
  cases.merge(bench::ops_cases());
  cases.merge(bench::online_cases());
  cases.merge(bench::sequence_cases());
  return bench::run_command(cases, {argv + 1, argv + argc});
}
