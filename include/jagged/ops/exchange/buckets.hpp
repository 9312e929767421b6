// How the rows of tables are dealt to buckets, which are usually ranks.
#pragma once

#include <jagged/ops/detail/traverse.hpp>

namespace jagged {

/// A rule that gives each id of each key a bucket, and a local id in it.
class Buckets {
 public:
  /// Bucket `b` owns the `b`-th run of `ceil(rows / count)` rows, so the last may be short or
  /// empty. With `total_blocks`, a multiple of `count`, that size is first rounded up to whole
  /// blocks, so that it splits alike on any number of ranks. A local id is `id % size`.
  static Buckets block(Index count, const IndexList& rows_per_key,
                       std::optional<Index> total_blocks = std::nullopt) {
    Buckets buckets(count, total_blocks.value_or(count));
    buckets.rows_ = rows_per_key.to_vector();
    return buckets;
  }

  /// Bucket `b` of key `k` owns the rows from `boundaries[k][b]` up to `boundaries[k][b + 1]`. A
  /// local id is the distance from the first.
  JAGGED_DEFERRED static Buckets uneven(Index count,
                                        const std::vector<std::vector<Index>>& boundaries) {
    Buckets buckets(count, count);
    buckets.rows_.emplace();
    for (const std::vector<Index>& key : boundaries) {
      bool rises = std::ssize(key) == count + 1 && key.front() == 0;
      for (std::size_t b = 1; rises && b < key.size(); ++b) rises = key[b - 1] <= key[b];
      if (!rises) {
        detail::fail<ShapeError>("Buckets: key ", buckets.rows_->size(), " needs ", count + 1,
                                 " boundaries that rise from 0");
      }
      buckets.rows_->push_back(key.back());
      buckets.boundaries_.insert(buckets.boundaries_.end(), key.begin(), key.end());
    }
    return buckets;
  }

  /// Bucket `id % count`, local id `id / count`, for any id, read as unsigned.
  static Buckets cyclic(Index count) { return Buckets(count, count).wrapping(); }

  /// This rule, with ids beyond its blocks dealt cyclically as FBGEMM does, and not refused.
  Buckets wrapping() const {
    Buckets buckets = *this;
    buckets.wraps_ = true;
    return buckets;
  }

  /// The number of buckets.
  Index count() const { return count_; }
  /// The number of blocks in all buckets.
  Index total_blocks() const { return total_blocks_; }
  /// Whether ids beyond its blocks are dealt cyclically.
  bool wraps() const { return wraps_; }
  /// Nothing if cyclic.
  const std::optional<std::vector<Index>>& rows_per_key() const { return rows_; }
  /// Those of all keys, or none.
  const std::vector<Index>& boundaries() const { return boundaries_; }

 private:
  explicit Buckets(Index count, Index total_blocks) : count_(count), total_blocks_(total_blocks) {
    if (count < 1 || total_blocks < 1 || total_blocks % count != 0) {
      detail::fail<ShapeError>("Buckets: the count (", count,
                               ") must be at least 1, and divide the blocks (", total_blocks, ")");
    }
  }

  Index count_;
  Index total_blocks_;
  bool wraps_ = false;
  std::optional<std::vector<Index>> rows_;
  std::vector<Index> boundaries_;
};

namespace detail {

struct BucketPlace {
  Index bucket;
  Index local_id;
  bool good;
};

/// Buckets for one key, as a kernel applies them.
struct BucketRule {
  Index count;
  Index total_blocks;
  bool wraps;
  const Index* boundaries;  // or null
  Index bucket_rows = 0;
  Index limit = 0;  // of the ids that blocks or boundaries cover

  JAGGED_HOST_DEVICE BucketRule for_key(Index key, Index rows) const {
    BucketRule rule = *this;
    rule.limit = rows;
    if (boundaries != nullptr) {
      rule.boundaries += key * (count + 1);
    } else if (rows > 0) {
      rule.bucket_rows = (quotient(rows - 1, total_blocks) + 1) * quotient(total_blocks, count);
      if (wraps) rule.limit = rule.bucket_rows * count;
    }
    return rule;
  }

  template <class Id>
  JAGGED_HOST_DEVICE BucketPlace place(Id id) const {
    if (in_range(id, limit)) {
      if (boundaries != nullptr) {
        const Index bucket = first_above(boundaries + 1, Index{0}, count, id);
        return {bucket, id - boundaries[bucket], true};
      }
      const Index bucket = quotient(id, bucket_rows);
      return {bucket, id - bucket * bucket_rows, true};
    }
    if (!wraps) return {0, 0, false};
    const std::uint64_t bits = static_cast<std::make_unsigned_t<Id>>(id),
                        blocks = to_size(total_blocks);
    const auto block = static_cast<Index>(bits % blocks);
    return {total_blocks == count ? block : block / (total_blocks / count),
            static_cast<Index>(bits / blocks), true};
  }
};

/// A BucketRule for a CPU's loops: a product in place of the division, for ids below 2^31.
class QuickRule {
 public:
  explicit QuickRule(const BucketRule& rule) : rule_(&rule), rows_(rule.bucket_rows) {
    if (rule.boundaries != nullptr || rows_ == 0 || greater(rows_, rule.limit) > INT32_MAX) return;
    limit_ = rule.limit;
    shift_ = static_cast<unsigned>(31 + std::bit_width(to_size(rows_ - 1)));  // makes it exact
    factor_ = (std::uint64_t{1} << shift_) / to_size(rows_) + 1;
  }

  template <class Id>
  BucketPlace place(Id id) const {
    if (!in_range(id, limit_)) [[unlikely]]
      return rule_->place(id);
    const auto bucket = static_cast<Index>(to_size(id) * factor_ >> shift_);
    return {bucket, id - bucket * rows_, true};
  }

 private:
  const BucketRule* rule_;
  Index rows_;
  Index limit_ = 0;
  unsigned shift_ = 0;
  std::uint64_t factor_ = 0;
};

}  // namespace detail
}  // namespace jagged
