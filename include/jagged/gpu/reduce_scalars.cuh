// Segment reductions of scalars.
//
// Mapping: a warp walks its share of the bags (detail/bag_walk.cuh), through windows of values. It
//          loads a window as vectors, and marks where each bag begins. Each lane scans neighbouring
//          values in registers, and shuffles carry open totals between lanes. A lane then fetches
//          each bag's total. A second launch joins the bags that lie in several shares.
// Bound:   memory, unless bags are so short that their instructions count.
// Order:   fixed by the offsets, the size of the values' buffer and that of the GPU.
#pragma once

#include <jagged/gpu/detail/bag_walk.cuh>
#include <jagged/gpu/primitives.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// What a share leaves of its first and last bags. If they are one, all of it is the tail.
template <class A>
struct ShareEdges {
  A head;
  A tail;
  Index first_bag;
  Index last_bag;
};

template <class T>
class ScalarWindow {
  using A = Accumulator<T>;
  /// For each lane. Odd, so that lanes reading that far apart meet different banks.
  static constexpr int vectors = 5;

 public:
  static constexpr int per_vector = 16 / sizeof(A);
  static constexpr int per_lane = vectors * per_vector;
  static constexpr int size = per_lane * warp_threads;

  /// Loads `count` values, and calls `meanwhile` to mark them. `readable` may be read.
  JAGGED_DEVICE_INLINE void load(const T* start, int count, int readable, const auto& meanwhile) {
    struct alignas(per_vector * sizeof(T)) Stored {
      T values[per_vector];
    };
    const int whole = is_aligned(start, sizeof(Stored))
                          ? lesser(count + per_vector - 1, readable) / per_vector
                          : 0;
    const Stored* const own = reinterpret_cast<const Stored*>(start) + warp_lane();
    Stored loaded[vectors] = {};
#pragma unroll
    for (int k = 0; k < vectors; ++k) {
      if (k * warp_threads < whole - warp_lane()) loaded[k] = own[k * warp_threads];
      marks_[k * warp_threads + warp_lane()] = 0;
    }
    sync_warp();
    meanwhile();
#pragma unroll
    for (int k = 0; k < vectors; ++k) {
      Vector widened;
#pragma unroll
      for (int i = 0; i < per_vector; ++i) widened.values[i] = loaded[k].values[i];
      values_[k * warp_threads + warp_lane()] = widened;
    }
    sync_warp();
    if (whole * per_vector >= count) return;
#pragma unroll 4
    for (int at = whole * per_vector + warp_lane(); at < count; at += warp_threads)
      value(at) = start[at];
    sync_warp();
  }

  /// A bag begins there, which may be at the window's end.
  JAGGED_DEVICE void mark(int at) { reinterpret_cast<std::uint8_t*>(marks_)[at] = 1; }

  /// Makes each value the total since its lane's start or the last mark, and finds the total that
  /// is open as each lane starts. `carry` is that of the first lane, and becomes that of the next
  /// window.
  JAGGED_DEVICE_INLINE void scan(Reduction op, A& carry) {
    A open = identity<A>(op);
    unsigned any_marks = 0;
#pragma unroll
    for (int k = 0; k < vectors; ++k) {
      Vector own = values_[warp_lane() * vectors + k];
      const unsigned marks = marks_[warp_lane() * vectors + k];
#pragma unroll
      for (int i = 0; i < per_vector; ++i) {
        if ((marks & 0xffU << 8 * i) == 0) own.values[i] = combine(op, open, own.values[i]);
        open = own.values[i];
      }
      values_[warp_lane() * vectors + k] = own;
      any_marks |= marks;
    }

    // A lane's open total reaches back to the last lane that has a mark.
    if (warp_lane() == 0 && any_marks == 0) open = combine(op, carry, open);
    const LaneMask marked = ballot(any_marks != 0) | 1;
    const int reach = lanes_above(marked << (warp_threads - 1 - warp_lane()));
#pragma unroll
    for (int distance = 1; distance < warp_threads; distance *= 2) {
      const A other = from_lane_below(open, distance);
      if (distance <= reach) open = combine(op, other, open);
    }
    if (warp_lane() == 0) open_[0] = carry;
    open_[warp_lane() + 1] = open;
    sync_warp();
    carry = open_[warp_threads];
  }

  /// After `scan`. A bag may begin before the window.
  JAGGED_DEVICE_INLINE A total(Reduction op, int begin, int end) {
    const int last = greater(end - 1, 0),
              lane = static_cast<int>(static_cast<unsigned>(last) / per_lane);
    const A in_lane = value(last), before = open_[lane];
    const A all = begin < lane * per_lane ? combine(op, before, in_lane) : in_lane;
    return end > begin ? all : identity<A>(op);
  }

 private:
  struct alignas(16) Vector {
    A values[per_vector];
  };
  /// A byte for each value of a vector.
  using Marks =
      std::conditional_t<per_vector == 4, std::uint32_t,
                         std::conditional_t<per_vector == 2, std::uint16_t, std::uint8_t>>;

  JAGGED_DEVICE A& value(int at) { return reinterpret_cast<A*>(values_)[at]; }

  Vector values_[vectors * warp_threads];
  A open_[warp_threads + 1];
  Marks marks_[vectors * warp_threads + 1];
};

/// One warp's part of shared memory.
template <class T>
struct ScalarReducer {
  using A = Accumulator<T>;
  using Window = ScalarWindow<T>;
  static constexpr int batch_bags = tuning::walked_bags * sizeof(float) / sizeof(A);

  BagWalker<batch_bags> walker;
  Window window;
  A totals[batch_bags];

  /// Fills `totals` for the staged bags.
  JAGGED_DEVICE_INLINE void reduce(Reduction op, const ReduceArgs<T>& args, int count) {
    const T* const values = args.values + walker.share.origin;
    const auto readable =
        static_cast<int>(lesser<Index>(args.capacity - walker.share.origin, INT32_MAX));
    const int* const bounds = walker.bounds + warp_lane();
    const int last = walker.bounds[count];
    A carry = identity<A>(op);
#pragma unroll 1
    for (int start = walker.bounds[0] & -Window::per_vector, done = 0; done < count;
         start += Window::size) {
      const int size = lesser(last - start, Window::size);
      int passed = done;  // the bounds up to the window's end
      window.load(values + start, size, readable - start, [&] {
        for (LaneMask inside = whole_warp; inside == whole_warp; passed += count_lanes(inside)) {
          const int at = bounds[passed] - start;
          if (at >= 0 && at <= size) window.mark(at);
          inside = ballot(at <= size);
        }
      });
      window.scan(op, carry);
#pragma unroll 1
      for (; done + warp_lane() < passed - 1; done += warp_threads)
        totals[done + warp_lane()] =
            window.total(op, bounds[done] - start, bounds[done + 1] - start);
      done = passed - 1;
      sync_warp();
    }
  }

  JAGGED_DEVICE_INLINE void write(const ReduceArgs<T>& args, Index first_bag, int count,
                                  ShareEdges<A>& edges, Faults faults) const {
    const bool has_tail = first_bag + count > walker.share.last_bag;
    const int first = first_bag == walker.share.first_bag ? 1 : 0,
              last = has_tail ? count - 1 : count;
    if (warp_lane() == 0 && first == 1) edges.head = totals[0];
    if (warp_lane() == 0 && has_tail) edges.tail = totals[last];
    if (std::same_as<T, A> && args.op == Reduction::sum && args.out_stride == 1) {
      T* const out = args.out + first_bag + warp_lane();
#pragma unroll
      for (int bag = 0; bag < batch_bags; bag += warp_threads) {
        if (bag + warp_lane() >= first && bag + warp_lane() < last)
          out[bag] = static_cast<T>(totals[bag + warp_lane()]);
      }
    } else {
#pragma unroll 1
      for (int bag = first + warp_lane(); bag < last; bag += warp_threads)
        args.finish(first_bag + bag, 0, totals[bag], faults);
    }
  }
};

template <class T>
JAGGED_KERNEL(tuning::reducing_blocks)
void reduce_scalars_kernel(JAGGED_IN_PLACE(ReduceArgs<T>) args, JAGGED_IN_PLACE(BagWalk) walk,
                           ShareEdges<Accumulator<T>>* edges, Faults faults) {
  JAGGED_SHARED(ScalarReducer<T>[block_warps], reducers);
  ScalarReducer<T>& own = reducers[block_warp()];
  if (!own.walker.find_share(walk)) return;
  const auto nothing = identity<Accumulator<T>>(args.op);
  if (warp_lane() == 0)
    edges[share_index()] = {nothing, nothing, own.walker.share.first_bag,
                            own.walker.share.last_bag};
  own.walker.walk_bags(walk, 1, faults, [&](Index first_bag, int count) {
    const bool adds = args.op == Reduction::sum || args.op == Reduction::mean;
    adds ? own.reduce(Reduction::sum, args, count) : own.reduce(args.op, args, count);
    own.write(args, first_bag, count, edges[share_index()], faults);
  });
}

/// A warp finishes the first bag that ends in each share.
template <class T>
JAGGED_KERNEL(tuning::loop_resident_blocks)
void join_shares_kernel(JAGGED_IN_PLACE(ReduceArgs<T>) args, JAGGED_IN_PLACE(BagWalk) walk,
                        const ShareEdges<Accumulator<T>>* edges, Faults faults) {
  using A = Accumulator<T>;
  const Index share = share_index();
  if (share >= walk.shares) return;
  const ShareEdges<A> own = edges[share];
  if (own.first_bag == own.last_bag) return;
  A total = identity<A>(args.op);
  for (Index before = share - 1 - warp_lane(); before >= 0; before -= warp_threads) {
    const ShareEdges<A> other = edges[before];
    if (other.last_bag != own.first_bag) break;
    total = combine(args.op, other.tail, total);
  }
#pragma unroll
  for (int distance = 1; distance < warp_threads; distance *= 2)
    total = combine(args.op, total, from_lane_below(total, distance));
  if (warp_lane() == warp_threads - 1)
    args.finish(own.first_bag, 0, combine(args.op, total, own.head), faults);
}

template <class T>
void run_reduce_scalars(const gpu::Executor& exec, const ReduceArgs<T>& args) {
  const LaunchContext context = launch_context(exec);
  const BagWalk walk({args.offsets, args.bags, args.capacity, args.label},
                     Index{context.multiprocessors} * tuning::reducing_blocks, 1);
  auto edges = scratch<ShareEdges<Accumulator<T>>>(exec, walk.shares);
  launch<reduce_scalars_kernel<T>>("segment_reduce", walk.blocks(), context.stream, args, walk,
                                   edges.data(), context.faults);
  launch<join_shares_kernel<T>>("segment_reduce", walk.blocks(), context.stream, args, walk,
                                edges.data(), context.faults);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
