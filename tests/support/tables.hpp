// Tables in the caller's own memory, at any alignment.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "support/backend.hpp"

namespace test {

/// A matrix `skew` elements into its allocation, with `gap` elements between rows. All that is not
/// the matrix holds `guard`, and the allocation ends with the last row, so that checkers see any
/// access beyond it.
template <class T>
class Placed {
 public:
  static constexpr float guard = -12288;

  Placed(const Exec& exec, const Rows<float>& rows, Index cols, Index skew = 0, Index gap = 0)
      : skew_(skew), rows_(std::ssize(rows)), cols_(cols), stride_(cols + gap) {
    std::vector<T> all(skew + std::max<Index>(rows_ * stride_ - gap, 0), T(guard));
    for (Index r = 0; r < rows_; ++r) {
      std::copy(rows[r].begin(), rows[r].end(), all.begin() + skew + r * stride_);
    }
    buffer_ = to_backend(exec, all);
  }

  jagged::MatrixView<T, Space> view() { return {buffer_.data() + skew_, rows_, cols_, stride_}; }

  bool guards_intact(const Exec& exec) const {
    const std::vector<T> all = to_vector(exec, buffer_);
    for (Index i = 0; i < std::ssize(all); ++i) {
      if ((i < skew_ || (i - skew_) % stride_ >= cols_) && all[i] != guard) return false;
    }
    return true;
  }

 private:
  jagged::Buffer<T, Space> buffer_;
  Index skew_, rows_, cols_, stride_;
};

/// Element (r, c) is `base + 10 r + c + 1`.
inline Rows<float> numbered_rows(Index rows = 5, Index dim = 2, Index base = 0) {
  Rows<float> table(rows, std::vector<float>(dim));
  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < dim; ++c) table[r][c] = static_cast<float>(base + 10 * r + c + 1);
  }
  return table;
}

template <class T = float>
using Plan = jagged::LookupPlan<jagged::Formats<T>, Space>;

using Batch = jagged::KeyedJaggedTensor<Index>;

}  // namespace test
