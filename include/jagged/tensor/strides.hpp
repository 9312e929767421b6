// How many bags each key has.
#pragma once

#include <jagged/core/list.hpp>

namespace jagged {

/// The batch size of every key, on the host: one number for all (uniform), or a [keys, ranks]
/// matrix (variable batch), in which case a key's bags follow the order of its row. The shape is
/// always known, even with no keys, and a variable batch stays one even if its entries are equal.
class Strides {
 public:
  /// A batch with `stride` bags for each key.
  static Strides uniform(Index num_keys, Index stride) {
    detail::checked_product("Strides", detail::require_count("Strides: num_keys", num_keys),
                            detail::require_count("Strides: stride", stride));
    return Strides(num_keys, 1, stride, {});
  }

  /// A variable batch, from the matrix's entries row after row.
  static Strides variable(Index num_keys, Index num_ranks, const IndexList& entries) {
    detail::require_count("Strides: num_keys", num_keys);
    if (num_ranks < 1) detail::fail<ShapeError>("Strides: ", num_ranks, " ranks; need at least 1");
    if (entries.size() != detail::checked_product("Strides", num_keys, num_ranks)) {
      detail::fail<ShapeError>("Strides: ", entries.size(), " entries cannot make ", num_keys,
                               " keys x ", num_ranks, " ranks");
    }
    return Strides(num_keys, num_ranks, 0,
                   detail::SharedList(detail::prefix_sums("Strides", entries)));
  }

  /// A variable batch, from one row per key. No rows make the shape [0, 1].
  static Strides variable(const std::vector<std::vector<Index>>& rows) {
    const std::size_t ranks = rows.empty() ? 1 : rows.front().size();
    std::vector<Index> entries;
    for (const auto& row : rows) {
      if (row.size() != ranks) {
        detail::fail<ShapeError>("Strides: key ", &row - rows.data(), " has ", row.size(),
                                 " ranks, but key 0 has ", ranks);
      }
      entries.insert(entries.end(), row.begin(), row.end());
    }
    return variable(std::ssize(rows), static_cast<Index>(ranks), entries);
  }

  /// Whether it was made by `variable`.
  bool is_variable() const { return !starts_.empty(); }
  /// The rows of the matrix.
  Index num_keys() const { return num_keys_; }
  /// 1 if uniform.
  Index num_ranks() const { return num_ranks_; }
  /// Those of all keys.
  Index num_bags() const { return first_bag(num_keys_); }

  /// The number of bags before those of `key` from `rank`. `key` may be `num_keys()`.
  Index first_bag(Index key, Index rank = 0) const {
    return is_variable() ? starts_[key * num_ranks_ + rank] - starts_[0] : (key + rank) * stride_;
  }

  /// The uniform stride, or the largest of any key.
  Index stride() const { return is_variable() ? largest_stride() : stride_; }

  Index stride(Index key) const { return first_bag(key + 1) - first_bag(key); }
  Index stride(Index key, Index rank) const {
    return first_bag(key, rank + 1) - first_bag(key, rank);
  }

  /// The strides of `count` keys from `first`, sharing this one's storage.
  Strides slice(Index first, Index count) const {
    detail::require_slice("Strides", first, count, num_keys_);
    return Strides(
        count, num_ranks_, stride_,
        is_variable() ? starts_.slice(first * num_ranks_, count * num_ranks_ + 1) : starts_);
  }

  friend bool operator==(const Strides& a, const Strides& b) {
    bool same = a.num_keys_ == b.num_keys_ && a.num_ranks_ == b.num_ranks_ &&
                a.stride_ == b.stride_ && a.is_variable() == b.is_variable();
    for (Index i = 1; same && i < a.starts_.size(); ++i) {
      same = a.starts_[i] - a.starts_[0] == b.starts_[i] - b.starts_[0];
    }
    return same;
  }

 private:
  explicit Strides(Index num_keys, Index num_ranks, Index stride, detail::SharedList<Index> starts)
      : num_keys_(num_keys), num_ranks_(num_ranks), stride_(stride), starts_(std::move(starts)) {}

  JAGGED_NOINLINE Index largest_stride() const {
    Index largest = 0;
    for (Index key = 0; key < num_keys_; ++key) largest = detail::greater(largest, stride(key));
    return largest;
  }

  Index num_keys_;
  Index num_ranks_;
  Index stride_;                      // if uniform
  detail::SharedList<Index> starts_;  // if variable: the prefix sums of the entries
};

}  // namespace jagged
