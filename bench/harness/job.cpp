#include "job.hpp"

#include <cstdio>
#include <exception>

namespace {

jagged::cpu::Executor& current() {
  static jagged::cpu::Executor exec;
  return exec;
}

}  // namespace

const jagged::cpu::Executor& bench::executor() { return current(); }

/// Returns the instruction set in use: the widest that is at most `widest`.
JAGGED_EXPORT bench::Index set_executor(bench::Index threads, bench::Index widest) {
  using namespace jagged::cpu;
  current() = Executor({.threads = openmp_threads(static_cast<int>(threads)),
                        .simd = std::min(static_cast<Simd>(widest), best_simd())});
  return static_cast<bench::Index>(current().simd());
}

JAGGED_EXPORT bench::Index run_job(const bench::Job* job, bench::Index input) try {
  (*job)(input);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

JAGGED_EXPORT void free_job(const bench::Job* job) { delete job; }

/// Memory as the library's owners get it.
JAGGED_EXPORT void* allocate(std::size_t bytes) {
  return jagged::host_allocator().resource->allocate(bytes, nullptr);
}

JAGGED_EXPORT void deallocate(void* pointer, std::size_t bytes) {
  jagged::host_allocator().resource->deallocate(pointer, bytes, nullptr);
}
