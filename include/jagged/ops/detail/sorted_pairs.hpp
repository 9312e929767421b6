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

/// Gives each pair the key that `keys` has for its position, in the order of signed numbers.
struct RekeyPairs {
  SortArgs<std::uint64_t> pairs;
  IndexArray keys;
  std::uint64_t flip;
  JAGGED_HOST_DEVICE void operator()(Index i) const {
    pairs.keys[i] = to_size(keys[pairs.values[i]]) ^ flip;
  }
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

  /// The same, with equal keys in the order of `ties`, which has any number for each position.
  void sort_breaking_ties(IndexArray ties) {
    auto own = scratch<Index>(exec_, size());
    jagged::copy(exec_, Span<Index, SpaceFor<Exec>>(keys(), size()), own);
    const int bits = std::exchange(args_.bits, 64);
    for_each_index(exec_, size(), RekeyPairs{args_, ties, std::uint64_t{1} << 63}, 32);
    sort();
    args_.bits = bits;
    for_each_index(exec_, size(), RekeyPairs{args_, own.data(), 0}, 32);
    sort();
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
