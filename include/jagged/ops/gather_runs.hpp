// Joins runs of consecutive bags: the mechanism under permute, concat and dist_init.
//
// A run's values are one range, so there is one copy for each run, not for each bag, and the new
// offsets are the old ones plus a constant.
#pragma once

#include <optional>
#include <vector>

#include <jagged/ops/mover.hpp>
#include <jagged/ops/result.hpp>
#include <jagged/ops/scan.hpp>

namespace jagged::detail {

template <class Offset>
struct Run {
  Bounds<Offset> source;
  Index first_bag;
  Index bags;
  const std::byte* values;
  const std::byte* weights;

  JAGGED_HOST_DEVICE Extent extent() const { return source.safe(first_bag, bags); }
};

template <class Offset>
struct MeasureRuns {
  const Run<Offset>* runs;
  Index* sizes;
  Label label;
  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    sizes[i] = runs[i].source.checked(runs[i].first_bag, label, faults, runs[i].bags).size();
  }
};

/// A piece here is some bags of a run.
template <class Offset>
struct ShiftOffsets {
  const Run<Offset>* runs;
  const Index* value_starts;
  Offset* out;
  Label label;

  JAGGED_HOST_DEVICE void operator()(const Piece& piece, Faults faults) const {
    using Word = std::make_unsigned_t<Offset>;  // offsets that lie may wrap
    const Run<Offset> run = runs[piece.bag];
    const auto shift = static_cast<Word>(value_starts[piece.bag] - run.extent().first);
    const Offset* __restrict__ const from = run.source.offsets + run.first_bag + 1;
    Offset* __restrict__ const to = out + piece.values.first + 1;
    const CheckOffsets<Offset> check{run.source, label};
    constexpr int block = 256;  // checked and shifted while in L1; fixed, so that it is vectorized
    Index i = piece.first;
    for (; piece.last - i >= block; i += block) {
      check(run.first_bag + i, run.first_bag + i + block, faults);
      Word shifted[block];
      for (int k = 0; k < block; ++k) shifted[k] = static_cast<Word>(from[i + k]) + shift;
      __builtin_memcpy(to + i, shifted, sizeof shifted);
    }
    check(run.first_bag + i, run.first_bag + piece.last, faults);
    for (; i < piece.last; ++i) to[i] = static_cast<Offset>(static_cast<Word>(from[i]) + shift);
  }
};

template <class Offset>
struct CopyRuns {
  const Run<Offset>* runs;
  bool weights;
  Index value_bytes;
  std::byte* out;
  Mover mover;

  JAGGED_HOST_DEVICE void operator()(const Piece& piece, Faults /*faults*/) const {
    const Run<Offset>& run = runs[piece.bag];
    mover.copy(out + piece.values.first * value_bytes,
               (weights ? run.weights : run.values) + run.extent().first * value_bytes, piece.first,
               piece.last);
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
    const auto runs = upload(exec, exec.scratch(), runs_);
    const auto bag_starts = upload(exec, exec.scratch(), bag_starts_);
    auto value_starts = scratch<Index>(exec, count + 1);
    for_each_index(exec, count, MeasureRuns<Offset>{runs.data(), value_starts.data() + 1, label},
                   64);
    scan_in_place(exec, label, value_starts.data(), count);
    result.allocate(value_starts.data() + count, known);

    jagged::fill(exec, Span<Offset, Space>(result.offsets(), 1), 0);
    for_pieces(exec, Bounds<Index>{bag_starts.data(), count, bags()}, 1, 2 * size_of<Offset>,
               ShiftOffsets<Offset>{runs.data(), value_starts.data(), result.offsets(), label});

    const auto copy_runs = [&](bool weights, std::byte* out, Index value_bytes) {
      Mover mover;
      mover.admit(out);
      mover.admit(value_bytes);
      for (const Run<Offset>& run : runs_) mover.admit(weights ? run.weights : run.values);
      for_pieces(exec, Bounds<Index>{value_starts.data(), count, result.bounds().capacity},
                 value_bytes / mover.unit(), 2 * mover.unit(),
                 CopyRuns<Offset>{runs.data(), weights, value_bytes, out, mover});
    };
    copy_runs(false, bytes_of(result.values()), width * size_of<Value>);
    if (weighted) copy_runs(true, bytes_of(result.weights()), size_of<float>);
  }

 private:
  std::vector<Run<Offset>> runs_;
  std::vector<Index> bag_starts_{0};
};

}  // namespace jagged::detail
