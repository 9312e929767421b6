// Our side of the serve/ cases, and of opening a file.
#include <cstdint>
#include <string>

#include <jagged/storage.hpp>

#include "inputs/workload.hpp"

using bench::Index;

JAGGED_EXPORT bench::Job* make_serve(const bench::Workload* w, float* out) {
  return bench::make_job(
      [w, out, plan = w->plan<jagged::Formats<jagged::Int8, jagged::Int4>>()](Index input) {
        jagged::pooled_lookup(bench::executor(), plan, w->batch<std::int32_t>(plan, input),
                              jagged::MatrixView(out, w->batch_size, plan.columns().size()));
      });
}

JAGGED_EXPORT bench::Job* make_open(const char* path) {
  return bench::make_job(
      [file = std::string(path)](Index) { jagged::open_safetensors(file)["w"].table(); });
}
