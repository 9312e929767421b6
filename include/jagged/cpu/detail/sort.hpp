// A stable radix sort on the CPU, lowest digit first.
#pragma once

#include <algorithm>

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/cpu/detail/primitives.hpp>

namespace jagged::detail::cpu_backend {

/// Sorts one segment, over only the bits that vary in it.
template <class Key, class Value>
class RadixSort {
 public:
  static constexpr Index max_digits = Index{1} << tuning::radix_bits;

  RadixSort(const SortArgs<Key, Value>& all, const SortSegment& segment)
      : from_{all.keys + segment.first, all.values + segment.first},
        to_{all.spare_keys + segment.first, all.spare_values + segment.first},
        count_(segment.last - segment.first),
        base_(static_cast<Key>(segment.base)),
        bits_(static_cast<int>(std::bit_width(to_size(segment.range) | 1))) {
    // More counters than pairs would cost more than another pass.
    const int most =
        clamped(static_cast<int>(std::bit_width(to_size(count_))), 4, tuning::radix_bits);
    passes_ = ceil_div(bits_, most);
    digit_bits_ = ceil_div(bits_, passes_);
  }

  /// Whether the result lies in the spare arrays.
  bool ends_in_spare() const { return passes_ % 2 == 1; }

  /// On one thread, which can count two digits in one reading. @pre The count fits in 32 bits.
  void run() {
    std::uint32_t places[2 * max_digits];
    const bool cached = count_ * (size_of<Key> + size_of<Value>) <= tuning::cached_sort_bytes;
    for (int pass = 0; pass < passes_; ++pass) {
      if (pass % 2 == 0) count_two_passes(pass, places, cached && pass == 0);
      std::uint32_t* const own = places + pass % 2 * max_digits;
      count_before(own, 1);
      scatter(pass, 0, count_, own, cached);
      std::swap(from_, to_);
    }
  }

  /// Each of the parts counts its own digits, and so learns where its pairs go. `places` has
  /// `max_digits` for each.
  void run(const cpu::Executor& exec, Index parts, Index* places) {
    const auto start = [&](Index part) { return part_start(count_, parts, part); };
    for (int pass = 0; pass < passes_; ++pass) {
      std::fill_n(places, parts * digits(), 0);
      run_tasks(exec, parts, [&](Index part) {
        count<1>(pass, start(part), start(part + 1), places + part * digits());
      });
      count_before(places, parts);
      run_tasks(exec, parts, [&](Index part) {
        scatter(pass, start(part), start(part + 1), places + part * digits(),
                count_ <= tuning::cached_shared_pairs);
      });
      std::swap(from_, to_);
    }
  }

  /// Copies the result to the other arrays.
  void change_sides() const {
    std::copy_n(from_.keys, count_, to_.keys);
    std::copy_n(from_.values, count_, to_.values);
  }

 private:
  struct Pairs {
    Key* keys;
    Value* values;
  };

  Index digits() const { return Index{1} << digit_bits_; }

  /// Counts the digits of so many passes, whose counters lie `max_digits` apart.
  template <int Passes, class Counter>
  void count(int pass, Index first, Index last, Counter* counters) const {
    // Locals, which the stores cannot alias.
    const Key *const keys = from_.keys, base = base_, mask = static_cast<Key>(digits() - 1);
    const int bits = digit_bits_, shift = pass * bits;
    // Digits repeat, so the processor learns to make each load of a counter wait for the last
    // store. Unrolled, it does so for only a quarter of them.
    JAGGED_UNROLL_BY_4
    for (Index i = first; i < last; ++i) {
      const Key rest = (keys[i] - base) >> shift;
      ++counters[rest & mask];
      if constexpr (Passes == 2) ++counters[max_digits + (rest >> bits & mask)];
    }
  }

  /// Counts all digits of this pass and the next. Meanwhile it can fetch the cold spare arrays,
  /// which costs less than a prefetch for each pair's place.
  void count_two_passes(int pass, std::uint32_t* counters, bool fetches_spare) const {
    constexpr Index block = tuning::fetched_sort_pairs;
    for (const Index start : {Index{0}, max_digits}) std::fill_n(counters + start, digits(), 0);
    for (Index first = 0; first < count_; first += block) {
      const Index size = lesser(block, count_ - first);
      if (fetches_spare) {
        prefetch<Cache::l2>(to_.keys + first, 0, size * size_of<Key>);
        prefetch<Cache::l2>(to_.values + first, 0, size * size_of<Value>);
      }
      if (pass + 1 < passes_) {
        count<2>(pass, first, first + size, counters);
      } else {
        count<1>(pass, first, first + size, counters);
      }
    }
  }

  /// Turns each part's count of a digit into the place of its first such pair.
  template <class Counter>
  void count_before(Counter* counters, Index parts) const {
    const Index all = digits();
    Counter sum = 0;
    for (Index digit = 0; digit < all; ++digit) {
      for (Index part = 0; part < parts; ++part)
        sum += std::exchange(counters[part * all + digit], sum);
    }
  }

  template <class Counter>
  void scatter(int pass, Index first, Index last, Counter* places, bool cached) const {
    if (cached) return move_pairs</*Prefetches=*/false>(pass, first, last, places);
    move_pairs</*Prefetches=*/true>(pass, first, last, places);
  }

  template <bool Prefetches, class Counter>
  void move_pairs(int pass, Index first, Index last, Counter* places) const {
    const Pairs from = from_, to = to_;  // locals and unrolled, as in `count`
    const Key base = base_, mask = static_cast<Key>(digits() - 1);
    const int shift = pass * digit_bits_;
    JAGGED_UNROLL_BY_4
    for (Index i = first; i < last; ++i) {
      const Key key = from.keys[i];
      const Counter at = places[(key - base) >> shift & mask]++;
      to.keys[at] = key;
      to.values[at] = from.values[i];
      if constexpr (Prefetches) {  // there are too many runs of writes for the hardware to follow
        prefetch<Cache::l2>(to.keys + at, cache_line);
        prefetch<Cache::l2>(to.values + at, cache_line);
      }
    }
  }

  Pairs from_;
  Pairs to_;
  Index count_;
  Key base_;
  int bits_;
  int passes_;
  int digit_bits_;
};

/// A segment of more than one thread's share is sorted by all together; the others by one each.
template <class Key, class Value>
void run_sort_pairs(const cpu::Executor& exec, SortArgs<Key, Value>& args) {
  using Sort = RadixSort<Key, Value>;
  const SortSegment whole{0, args.count, 0, static_cast<Index>(~0ULL >> (64 - args.bits))};
  const Span<const SortSegment> segments =
      args.num_segments > 0 ? Span<const SortSegment>(args.segments, args.num_segments)
                            : Span<const SortSegment>(&whole, 1);
  const auto size = [](const SortSegment& segment) { return segment.last - segment.first; };
  const SortSegment& largest =
      *std::max_element(segments.begin(), segments.end(),
                        [&](const auto& a, const auto& b) { return size(a) < size(b); });
  const bool in_spare = Sort(args, largest).ends_in_spare();
  const Index threads = lesser<Index>(task_count(exec, args.count, 32), exec.threads().count);
  const Index most_alone = lesser<Index>(args.count / threads, UINT32_MAX);
  const auto sort = [&](const SortSegment& segment, const auto&... sharing) {
    Sort radix(args, segment);
    radix.run(sharing...);
    if (radix.ends_in_spare() != in_spare) radix.change_sides();
  };

  const bool shares = size(largest) > most_alone;
  auto places =
      detail::scratch<Index>(exec, threads > 1 || shares ? threads * Sort::max_digits : 0);
  for (const SortSegment& segment : segments) {
    if (size(segment) > most_alone) sort(segment, exec, threads, places.data());
  }
  const auto sort_alone = [&](Index s) {
    if (size(segments[s]) > 0 && size(segments[s]) <= most_alone) sort(segments[s]);
  };
  if (threads > 1 && segments.size() > 1) {
    run_tasks(exec, segments.size(), sort_alone);
  } else {
    for (Index s = 0; s < segments.size(); ++s) sort_alone(s);
  }
  if (!in_spare) return;
  std::swap(args.keys, args.spare_keys);
  std::swap(args.values, args.spare_values);
}

}  // namespace jagged::detail::cpu_backend
