// Lends OpenMP's threads to a CPU executor. The only header that depends on OpenMP.
#pragma once

#ifndef _OPENMP
#error "<jagged/openmp.hpp> needs OpenMP: compile with -fopenmp, or link jagged::openmp"
#endif

#include <omp.h>

#include <jagged/jagged.hpp>

namespace jagged::cpu {

///     const cpu::Executor exec({.threads = cpu::openmp_threads()});
inline Threads openmp_threads(int count = omp_get_max_threads()) {
  return {count, [](int workers, Task task) {
#pragma omp parallel num_threads(workers)
            task();
          }};
}

}  // namespace jagged::cpu
