// Our side of the serve/ cases and of opening a file, and both sides of the latency/ cases.
#include <omp.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <jagged/storage.hpp>

#include "fbgemm_jit.hpp"

using bench::Index;

JAGGED_EXPORT bench::Job* make_serve(const bench::Workload* w, float* out) {
  return bench::make_job(
      [w, out, plan = w->plan<jagged::Formats<jagged::Int8, jagged::Int4>>()](Index input) {
        jagged::pooled_lookup(bench::executor(), plan, w->batch<std::int32_t>(plan, input),
                              jagged::MatrixView(out, w->batch_size, plan.columns().size()));
      });
}

/// Each thread serves `requests` of its own, by FBGEMM's kernels if there is a `generator`. The
/// last `kept` of their times are in `seconds`, and the first thread's last result in `first_out`.
JAGGED_EXPORT bench::Job* make_requests(void* generator, const bench::Workload* w, Index requests,
                                        float* first_out, double* seconds, Index kept) {
  std::optional<bench::FbgemmLookup> peer;
  if (generator != nullptr) peer.emplace(generator, w);
  const auto plan = w->plan<jagged::Formats<jagged::Int8, jagged::Int4>>();
  return bench::make_job([=, served = Index{0}](Index input) mutable {
    const int threads = bench::executor().threads().count;
#pragma omp parallel num_threads(threads)
    {
      const Index thread = omp_get_thread_num(), columns = plan.columns().size();
      const jagged::cpu::Executor exec({.simd = bench::executor().simd()});
      std::vector<float> own(static_cast<std::size_t>(w->batch_size * columns));
      float* const out = thread == 0 ? first_out : own.data();
      for (Index i = thread * requests; i < (thread + 1) * requests; ++i) {
        const Index number = (input * threads * requests + i) % w->num_batches;
        const auto start = std::chrono::steady_clock::now();
        if (peer) {
          (*peer)(number, 0, w->batch_size, out);
        } else {
          jagged::pooled_lookup(exec, plan, w->batch<std::int32_t>(plan, number),
                                jagged::MatrixView(out, w->batch_size, columns));
        }
        const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        seconds[(served + i) % kept] = taken.count();
      }
    }
    served += threads * requests;
  });
}

JAGGED_EXPORT bench::Job* make_open(const char* path) {
  return bench::make_job(
      [file = std::string(path)](Index) { jagged::open_safetensors(file)["w"].table(); });
}
