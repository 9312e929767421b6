// Joins runs of consecutive bags: the mechanism under permute, concat and dist_init.
//
// A run's values are one range, so there is one copy for each run, not for each bag, and the new
// offsets are the old ones plus a constant.
#pragma once

#include <jagged/ops/arrays/scan.hpp>
#include <jagged/ops/detail/segmented_copy.hpp>
#include <jagged/ops/result.hpp>

namespace jagged::detail {

template <class Offset>
struct Run {
  Bounds<Offset> source;
  Index first_bag;
  Index bags;
  const std::byte* values;
  const std::byte* weights;

  JAGGED_HOST_DEVICE Extent extent() const { return source.safe(first_bag, bags); }
  JAGGED_HOST_DEVICE Index checked_size(const Label& label, Faults faults) const {
    return source.checked(first_bag, label, faults, bags).size();
  }
};

/// Runs by the thousand, in little room. The kernels take this or an array of Run.
template <class Offset>
struct RunTable {
  struct Entry {
    Index source;
    Index first_bag;
    Index bag_start;  // in the result
  };

  struct BagStarts {
    const Entry* entries;
    JAGGED_HOST_DEVICE Index operator[](Index r) const { return entries[r].bag_start; }
  };

  const Run<Offset>* sources;  // each with no bags
  const Entry* entries;        // and one for the end

  JAGGED_HOST_DEVICE Run<Offset> operator[](Index r) const {
    const Run<Offset>& whole = sources[entries[r].source];
    return {whole.source, entries[r].first_bag, entries[r + 1].bag_start - entries[r].bag_start,
            whole.values, whole.weights};
  }
};

template <class Offset>
struct MeasureRuns {
  RunTable<Offset> runs;
  Index* sizes;
  Label label;
  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    sizes[i] = runs[i].checked_size(label, faults);
  }
};

/// Checks the offsets of the result's bags where they come from, and moves them.
template <class Offset, class Runs = const Run<Offset>*, class BagStarts = const Index*>
struct ShiftOffsets {
  Runs runs;
  Index count;
  BagStarts bag_starts;
  const Index* value_starts;
  Offset* out;
  Label label;

  template <int Step>
  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Stride<Step> /*stride*/,
                                     Faults faults) const {
    using Word = std::make_unsigned_t<Offset>;  // offsets that lie may wrap
    constexpr int block = Stride<Step>::block;
    if (first == 0) out[0] = 0;
    for (Index r = 0; first < last;) {
      if (bag_starts[++r] <= first) r = first_above(bag_starts, r, count, first);
      const Run<Offset>& run = runs[r - 1];
      const Index to_source = run.first_bag - bag_starts[r - 1], end = lesser(last, bag_starts[r]);
      const Bounds<Offset> source = run.source;
      const auto shift = static_cast<Word>(value_starts[r - 1] - run.extent().first);
      for (; end - first > (block - 1) * Step; first += block * Step) {
        const Offset* const from = source.offsets + (first + to_source);
        Word shifted[block];
        for (int k = 0; k < block; ++k) shifted[k] = static_cast<Word>(from[k * Step + 1]) + shift;
        if (!source.template are_ranges<Step>(first + to_source)) break;
        for (int k = 0; k < block; ++k) out[first + k * Step + 1] = static_cast<Offset>(shifted[k]);
      }
      for (; first < end; first += Step) {
        const Extent bag = source.checked(first + to_source, label, faults);
        out[first + 1] = static_cast<Offset>(static_cast<Word>(bag.last) + shift);
      }
    }
  }
};

template <class Runs>
struct CopyRuns : BagSegments<Index> {
  Runs runs;
  bool weights;

  JAGGED_HOST_DEVICE Segment operator()(Index r, Faults /*faults*/) const {
    const auto& run = runs[r];
    const Extent extent = run.extent();
    return filled_from(r, (weights ? run.weights : run.values) + extent.first * value_bytes,
                       extent.size() * value_bytes);
  }
};

/// All the steps of `RunList::gather`, for a back end that can take so few runs in one launch. It
/// keeps the runs, and where their bags and values start, wherever it likes.
template <class Offset, int Most>
struct FewRuns {
  using Run = detail::Run<Offset>;
  static constexpr int most_runs = Most;

  Run runs[most_runs];
  int count;
  Index bags;
  Index capacity;
  Offset* offsets;
  Label label;
  // Of the values and of the weights.
  std::byte* out[2];
  Index value_bytes[2];
  CopyStyle styles[2];

  Index bytes(bool weights) const { return count > 0 ? capacity * value_bytes[weights] : 0; }

  JAGGED_HOST_DEVICE void check_total(const Index* total, Faults faults) const {
    CheckTotal{total, capacity, sizeof(Offset) == 4 ? INT32_MAX : INT64_MAX, label}(0, faults);
  }

  JAGGED_HOST_DEVICE auto shift_offsets(const Run* kept, const Index* bag_starts,
                                        const Index* value_starts) const {
    return VisitStrides<ShiftOffsets<Offset>>{
        bags, {kept, count, bag_starts, value_starts, offsets, label}};
  }

  JAGGED_HOST_DEVICE auto segments(const Run* kept, const Index* value_starts, bool weights) const {
    return CopyRuns<const Run*>{
        {{value_starts, count, capacity}, value_bytes[weights], out[weights]}, kept, weights};
  }
};

template <class Value, class Space, class Offset>
class RunList {
  using Table = RunTable<Offset>;

 public:
  /// For up to `room` runs.
  explicit RunList(Index room) : entries_(host_table<typename Table::Entry>(room + 1)) {
    entries_[0] = {};
  }

  /// `list(add)` calls `add(first_bag, bags)` for each of some runs of `source`.
  void add_runs(const JaggedView<Value, Space, Offset>& source, const auto& list) {
    const Index number = std::ssize(sources_);
    sources_.push_back({bounds_of(source), 0, 0, bytes_of(source.values().data()),
                        bytes_of(source.weights().data())});
    auto* entry = entries_.data() + count_;
    Index start = entry->bag_start;
    list([&](Index first_bag, Index bags) {
      *entry++ = {number, first_bag, std::exchange(start, start + bags)};
    });
    *entry = {0, 0, start};
    count_ = entry - entries_.data();
  }

  /// Calls `visit(first_bag, bags)` for each run.
  void for_each(const auto& visit) const {
    for (const auto *entry = entries_.data(), *const end = entry + count_; entry != end; ++entry)
      visit(entry->first_bag, entry[1].bag_start - entry->bag_start);
  }

  Index bags() const { return entries_[count_].bag_start; }

  /// Fills `result`. `known` is the number of values, if the host has it.
  template <class Exec, class Dest>
  void gather(const Exec& exec, Label label, Index width, bool weighted, std::optional<Index> known,
              Result<Exec, Value, Offset, Dest>& result) const {
    const Index count = count_;
    if constexpr (HasGather<Exec>) {
      using Few = FewRuns<Offset, decltype(most_gathered_runs(exec))::value>;
      if (count <= Few::most_runs && (known || !result.exact())) {
        result.make_room(known.value_or(0));
        return run_gather(exec, few_runs<Few>(label, width, weighted, result));
      }
    }
    const auto sources = upload(exec, sources_);
    Buffer<typename Table::Entry, Space> uploaded;
    if constexpr (!on_host<Space>) uploaded = upload(exec, entries_);
    const Table runs{sources.data(), on_host<Space> ? entries_.data() : uploaded.data()};
    auto value_starts = scratch<Index>(exec, count + 1);
    for_each_index(exec, count, MeasureRuns<Offset>{runs, value_starts.data() + 1, label}, 64);
    scan_in_place(exec, label, value_starts.data(), count);
    result.allocate(value_starts.data() + count, known);

    if (bags() == 0) jagged::fill(exec, Span<Offset, Space>(result.offsets(), 1), 0);
    for_strides(exec, bags(), 2 * size_of<Offset>,
                ShiftOffsets<Offset, Table, typename Table::BagStarts>{
                    runs, count, {runs.entries}, value_starts.data(), result.offsets(), label});

    const auto copy_runs = [&](bool weights, std::byte* out, Index value_bytes) {
      SegmentedCopy copy = copy_from_runs(weights);
      const Bounds<Index> places{value_starts.data(), count, result.bounds().capacity};
      copy.fill_bags(exec, CopyRuns<Table>{{places, value_bytes, out}, runs, weights});
    };
    copy_runs(false, bytes_of(result.values()), width * size_of<Value>);
    if (weighted) copy_runs(true, bytes_of(result.weights()), size_of<float>);
  }

 private:
  SegmentedCopy copy_from_runs(bool weights) const {
    SegmentedCopy copy;
    for (const Run<Offset>& run : sources_) copy.align_to(weights ? run.weights : run.values);
    return copy;
  }

  template <class Few>
  Few few_runs(Label label, Index width, bool weighted, const auto& result) const {
    Few few{{},
            static_cast<int>(count_),
            bags(),
            result.bounds().capacity,
            result.offsets(),
            label,
            {bytes_of(result.values()), bytes_of(result.weights())},
            {width * size_of<Value>, weighted ? size_of<float> : 0},
            {}};
    for (int r = 0; r < few.count; ++r) few.runs[r] = Table{sources_.data(), entries_.data()}[r];
    for (const bool weights : {false, true}) {
      SegmentedCopy copy = copy_from_runs(weights);
      copy.align_to(few.out[weights]);
      copy.align_to(few.value_bytes[weights]);
      few.styles[weights] = copy.style();
    }
    return few;
  }

  std::vector<Run<Offset>> sources_;
  Buffer<typename Table::Entry> entries_;
  Index count_ = 0;
};

}  // namespace jagged::detail
