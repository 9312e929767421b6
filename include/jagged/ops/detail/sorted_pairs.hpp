// Scratch for a stable sort of (key, position) pairs.
#pragma once

#include <jagged/backend/args/scan.hpp>
#include <jagged/ops/detail/traverse.hpp>

namespace jagged::detail {

struct StartPairs {
  SortArgs<std::uint64_t> pairs;
  std::uint64_t key;
  JAGGED_HOST_DEVICE void operator()(Index i) const { pairs.keys[i] = key, pairs.values[i] = i; }
};

/// The positions `[0, count)`, each with a key. Keys start as `limit`, which sorts last: a kernel
/// lowers those of the positions in use.
template <class Exec>
class SortedPairs {
 public:
  SortedPairs(const Exec& exec, Index count, Index limit)
      : exec_(exec),
        keys_(scratch<std::uint64_t>(exec, 2 * count)),
        positions_(scratch<Index>(exec, 2 * count)),
        args_{keys_.data(), positions_.data(), keys_.data() + count, positions_.data() + count,
              count,        bits_for(limit)} {
    for_each_index(exec, count, StartPairs{args_, static_cast<std::uint64_t>(limit)}, 16);
  }

  void sort() {
    if (args_.count > 0) run_sort_pairs(exec_, args_);
  }

  Index size() const { return args_.count; }
  /// Signed, as none exceeds `limit`. Sorting moves both arrays.
  Index* keys() const { return reinterpret_cast<Index*>(args_.keys); }
  const Index* positions() const { return args_.values; }

 private:
  const Exec& exec_;
  Buffer<std::uint64_t, SpaceFor<Exec>> keys_;
  Buffer<Index, SpaceFor<Exec>> positions_;
  SortArgs<std::uint64_t> args_;
};

}  // namespace jagged::detail
