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

template <class Offset>
struct MeasureRuns {
  const Run<Offset>* runs;
  Index* sizes;
  Label label;
  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    sizes[i] = runs[i].checked_size(label, faults);
  }
};

/// Checks the offsets of the result's bags where they come from, and moves them.
template <class Offset>
struct ShiftOffsets {
  const Run<Offset>* runs;
  Index count;
  const Index* bag_starts;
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

template <class Offset>
struct CopyRuns : BagSegments<Index> {
  const Run<Offset>* runs;
  bool weights;

  JAGGED_HOST_DEVICE Segment operator()(Index r, Faults /*faults*/) const {
    const Extent extent = runs[r].extent();
    return filled_from(r, (weights ? runs[r].weights : runs[r].values) + extent.first * value_bytes,
                       extent.size() * value_bytes);
  }
};

/// All the steps of `RunList::gather`, for a back end that can take so few runs in one launch. It
/// keeps the runs, and where their bags and values start, wherever it likes.
template <class Offset>
struct FewRuns {
  using Run = detail::Run<Offset>;
  static constexpr int most_runs = 64;  // which fill most of a kernel's parameters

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
    return CopyRuns<Offset>{
        {{value_starts, count, capacity}, value_bytes[weights], out[weights]}, kept, weights};
  }
};

template <class Value, class Space, class Offset>
class RunList {
 public:
  void add(const JaggedView<Value, Space, Offset>& source, Index first_bag, Index bags) {
    runs_.push_back({bounds_of(source), first_bag, bags, bytes_of(source.values().data()),
                     bytes_of(source.weights().data())});
    bag_starts_.push_back(bag_starts_.back() + bags);
  }

  Index bags() const { return bag_starts_.back(); }

  /// Fills `result`. `known` is the number of values, if the host has it.
  template <class Exec, class Dest>
  void gather(const Exec& exec, Label label, Index width, bool weighted, std::optional<Index> known,
              Result<Exec, Value, Offset, Dest>& result) const {
    const Index count = std::ssize(runs_);
    if constexpr (HasGather<Exec>) {
      if (count <= FewRuns<Offset>::most_runs && (known || !result.exact())) {
        result.make_room(known.value_or(0));
        return run_gather(exec, few_runs(label, width, weighted, result));
      }
    }
    const auto runs = upload(exec, runs_);
    const auto bag_starts = upload(exec, bag_starts_);
    auto value_starts = scratch<Index>(exec, count + 1);
    for_each_index(exec, count, MeasureRuns<Offset>{runs.data(), value_starts.data() + 1, label},
                   64);
    scan_in_place(exec, label, value_starts.data(), count);
    result.allocate(value_starts.data() + count, known);

    if (bags() == 0) jagged::fill(exec, Span<Offset, Space>(result.offsets(), 1), 0);
    for_strides(exec, bags(), 2 * size_of<Offset>,
                ShiftOffsets<Offset>{runs.data(), count, bag_starts.data(), value_starts.data(),
                                     result.offsets(), label});

    const auto copy_runs = [&](bool weights, std::byte* out, Index value_bytes) {
      SegmentedCopy copy = copy_from_runs(weights);
      const Bounds<Index> places{value_starts.data(), count, result.bounds().capacity};
      copy.fill_bags(exec, CopyRuns<Offset>{{places, value_bytes, out}, runs.data(), weights});
    };
    copy_runs(false, bytes_of(result.values()), width * size_of<Value>);
    if (weighted) copy_runs(true, bytes_of(result.weights()), size_of<float>);
  }

 private:
  SegmentedCopy copy_from_runs(bool weights) const {
    SegmentedCopy copy;
    for (const Run<Offset>& run : runs_) copy.align_to(weights ? run.weights : run.values);
    return copy;
  }

  FewRuns<Offset> few_runs(Label label, Index width, bool weighted, const auto& result) const {
    FewRuns<Offset> few{{},
                        static_cast<int>(runs_.size()),
                        bags(),
                        result.bounds().capacity,
                        result.offsets(),
                        label,
                        {bytes_of(result.values()), bytes_of(result.weights())},
                        {width * size_of<Value>, weighted ? size_of<float> : 0},
                        {}};
    for (int r = 0; r < few.count; ++r) few.runs[r] = runs_[to_size(r)];
    for (const bool weights : {false, true}) {
      SegmentedCopy copy = copy_from_runs(weights);
      copy.align_to(few.out[weights]);
      copy.align_to(few.value_bytes[weights]);
      few.styles[weights] = copy.style();
    }
    return few;
  }

  std::vector<Run<Offset>> runs_;
  std::vector<Index> bag_starts_{0};
};

}  // namespace jagged::detail
