// A pooled lookup by FBGEMM's JIT kernels: one for each table, as its operators call them.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

#include "../inputs/workload.hpp"

namespace bench {

class FbgemmLookup {
 public:
  /// `generator` is what fbgemm_jit.py found for the workload's rows.
  FbgemmLookup(void* generator, const Workload* w) : w_(w) {
    constexpr int prefetch = 16;  // as in the operators
    using Whole =
        Kernel (*)(Index, bool, bool, int, bool, bool, Index, Index, bool, bool, bool, bool);
    using Packed =
        Kernel (*)(int, Index, bool, bool, int, bool, bool, Index, Index, bool, bool, bool, int);
    for (Index t = 0; t < w->num_tables; ++t) columns_ += w->dims[t];
    for (Index t = 0; t < w->num_tables; ++t) {
      const Index dim = w->dims[t], stride = w->bits < 16 ? w->row_bytes(t) : dim;
      kernels_.push_back(
          w->bits == 4
              ? reinterpret_cast<Packed>(generator)(4, dim, false, false, prefetch, false, true,
                                                    columns_, stride, false, false, false, 32)
              : reinterpret_cast<Whole>(generator)(dim, false, false, prefetch, false, true,
                                                   columns_, stride, false, false, false, false));
    }
  }

  /// Pools the samples `[first, last)`.
  void operator()(Index input, Index first, Index last, float* out) const {
    const auto* const ids = static_cast<const std::int32_t*>(w_->ids[input]);
    const auto* offsets = static_cast<const std::int32_t*>(w_->offsets[input]);
    out += first * columns_;
    for (Index t = 0; t < w_->num_tables; out += w_->dims[t++], offsets += w_->batch_size) {
      if (!kernels_[static_cast<std::size_t>(t)](last - first, offsets[last] - offsets[first],
                                                 w_->rows[t], w_->tables[t], ids + offsets[first],
                                                 offsets + first, nullptr, out))
        throw std::runtime_error("FBGEMM's kernel refused its ids");
    }
  }

 private:
  /// Takes the bags, the ids, the rows; the table, ids, offsets and weights; and the output.
  using Kernel = std::function<bool(Index, Index, Index, const void*, const std::int32_t*,
                                    const std::int32_t*, const float*, float*)>;

  const Workload* w_;
  Index columns_ = 0;
  std::vector<Kernel> kernels_;
};

}  // namespace bench
