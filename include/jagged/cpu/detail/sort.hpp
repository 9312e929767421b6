// A stable radix sort on the CPU, lowest digit first.
#pragma once

#include <algorithm>

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/cpu/detail/primitives.hpp>

namespace jagged::detail::cpu_backend {

/// Sorts one segment, over only the bits that vary in it.
template <class Key>
class RadixSort {
 public:
  static constexpr Index max_digits = Index{1} << tuning::radix_bits;

  RadixSort(const SortArgs<Key>& all, const SortSegment& segment)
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

  /// Each of the parts counts its own digits, and so learns where its pairs go. `each_part(body)`
  /// calls `body(part)` for all of them, and `places` has `max_digits` for each.
  void run(Index parts, Index* places, const auto& each_part) {
    const Index digits = Index{1} << digit_bits_;
    for (int shift = 0; shift < passes_ * digit_bits_; shift += digit_bits_) {
      const auto each_pair = [&](const auto& visit) {
        each_part([&](Index part) {
          const Pairs from = from_, to = to_;  // locals, which the stores cannot alias
          const Key base = base_, mask = static_cast<Key>(digits - 1);
          const int low = shift;
          Index* const own = places + part * digits;
          const Index last = part_start(count_, parts, part + 1);
          // Digits repeat, so the processor learns to make each load of a counter wait for the last
          // store. Unrolled, it does so for only a quarter of them.
          JAGGED_UNROLL_BY_4
          for (Index i = part_start(count_, parts, part); i < last; ++i) {
            visit(from, to, i, own[(from.keys[i] - base) >> low & mask]);
          }
        });
      };
      std::fill_n(places, parts * digits, 0);
      each_pair([](Pairs /*from*/, Pairs /*to*/, Index /*i*/, Index& count) { ++count; });
      for (Index digit = 0, sum = 0; digit < digits; ++digit) {
        for (Index part = 0; part < parts; ++part)
          sum += std::exchange(places[part * digits + digit], sum);
      }
      each_pair([](Pairs from, Pairs to, Index i, Index& place) {
        const Index at = place++;
        to.keys[at] = from.keys[i];
        to.values[at] = from.values[i];
        // There are too many runs of writes for the hardware to follow.
        prefetch<Cache::l2>(to.keys + at, cache_line);
        prefetch<Cache::l2>(to.values + at, cache_line);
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
    Index* values;
  };

  Pairs from_;
  Pairs to_;
  Index count_;
  Key base_;
  int bits_;
  int passes_;
  int digit_bits_;
};

/// A segment of more than one thread's share is sorted by all together; the others by one each.
template <class Key>
void run_sort_pairs(const cpu::Executor& exec, SortArgs<Key>& args) {
  using Sort = RadixSort<Key>;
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
  const auto is_shared = [&](const SortSegment& segment) {
    return size(segment) > args.count / threads;
  };
  const auto sort = [&](SortSegment segment, Index parts, Index* places, const auto& each_part) {
    Sort radix(args, segment);
    radix.run(parts, places, each_part);
    if (radix.ends_in_spare() != in_spare) radix.change_sides();
  };

  auto places = detail::scratch<Index>(exec, threads > 1 ? threads * Sort::max_digits : 0);
  for (const SortSegment& segment : segments) {
    if (!is_shared(segment)) continue;
    sort(segment, threads, places.data(), [&](auto&& body) { run_tasks(exec, threads, body); });
  }
  const auto sort_alone = [&](Index s) {
    if (size(segments[s]) == 0 || is_shared(segments[s])) return;
    Index own[Sort::max_digits];
    sort(segments[s], 1, own, [](const auto& body) { body(0); });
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
