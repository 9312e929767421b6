// One task of a pooled lookup. It goes through the features in steps, each of one large feature or
// of some small ones. While it pools a step, the first rows of later ones are on their way.
#pragma once

#include <jagged/cpu/detail/list_rows.hpp>
#include <jagged/cpu/detail/pool_large.hpp>

namespace jagged::detail::cpu_backend {

struct BagPlace {
  Index feature;
  Index bag;  // in the feature's run
};

JAGGED_DEFERRED class PoolTask {
 public:
  /// Of the bags `[first, last)`.
  PoolTask(const PoolCall& call, BagPlace first, BagPlace last)
      : call_(call), first_(first), last_(last) {}

  void run() const {
    constexpr unsigned most_steps = 8;
    Step steps[most_steps];
    const Index end = last_.feature + (last_.bag > 0 ? 1 : 0);
    const Index distance = memory_tuning(call_.exec).lookup_bytes;
    Index next = first_.feature, bytes_ahead = 0;
    for (unsigned own = 0, started = 0;; ++own) {
      for (; next < end && started - own < most_steps; ++started) {
        if (started - own > 1 && bytes_ahead >= distance) break;
        Step& step = steps[started % most_steps];
        next = start(step, next);
        bytes_ahead += step.bytes;
      }
      if (own == started) break;
      const Step& step = steps[own % most_steps];
      bytes_ahead -= step.bytes;
      pool(step);
    }
    if (call_.streaming) finish_streaming();
  }

 private:
  struct Step {
    Index bytes;                      // that have been prefetched
    const BoundFeature *first, *end;  // the features in the list; if none, there is a large one
    LargeFeature<> large;
    RowList list;
  };

  /// Returns the next step's first feature.
  Index start(Step& step, Index f) const {
    const PooledArgs& args = call_.args;
    const Index first_bag = f == first_.feature ? first_.bag : 0;
    step.first = step.end = args.features + f;
    step.large.take(args, f, first_bag, f == last_.feature ? last_.bag : INT64_MAX);
    const Index cost = (args.batch_size + step.large.ids()) * step.first->row_cost;
    const bool is_whole = first_bag == 0 && f < last_.feature;
    if (lists_ && is_whole && cost <= tuning::small_feature_cost) {
      step.end = call_.kernels.list(args, step.first, args.features + last_.feature,
                                    memory_tuning(call_.exec), step.list);
      step.bytes = step.list.cost;
      if (step.end != step.first) return step.end - args.features;
    }
    step.bytes = step.large.start(call_);
    return f + 1;
  }

  void pool(const Step& step) const {
    if (step.first == step.end) return step.large.pool(call_);
    ListedBags listed{.first = step.first,
                      .end = step.end,
                      .borders = step.list.borders,
                      .places = step.list.places,
                      .bags = call_.args.batch_size,
                      .out = call_.args.out,
                      .out_stride = call_.args.out_stride};
    call_.kernels.pool(call_.exec, listed, call_.faults);
  }

  const PoolCall& call_;
  BagPlace first_, last_;
  bool lists_ = may_list(call_.exec, call_.args) && !call_.streaming;
};

}  // namespace jagged::detail::cpu_backend
