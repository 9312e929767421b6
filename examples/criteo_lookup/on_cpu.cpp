#include "lookup.hpp"

#ifdef _OPENMP
#include <jagged/openmp.hpp>
#endif

namespace {

jagged::cpu::Threads borrow_threads(int count) {
#ifdef _OPENMP
  return count > 0 ? jagged::cpu::openmp_threads(count) : jagged::cpu::openmp_threads();
#else
  if (count > 1) throw std::invalid_argument("--threads needs a compiler with OpenMP");
  return {};
#endif
}

}  // namespace

void run_on_cpu(const Settings& settings) {
  const jagged::cpu::Executor exec({.threads = borrow_threads(settings.threads)});
  std::fprintf(stderr, "kernel: %s, threads: %d\n", to_string(exec.simd()), exec.threads().count);
  look_up_file(exec, settings);
}
