// One task of a pooled lookup. It goes through the features in stages, each of one large feature or
// of some small ones. While it pools a stage, the first rows of later ones are on their way.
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
    constexpr unsigned most_stages = 8;
    Stage stages[most_stages];
    const Index end = last_.feature + (last_.bag > 0 ? 1 : 0);
    const Index distance = memory_tuning(call_.exec).lookup_bytes;
    Index next = first_.feature, bytes_ahead = 0;
    for (unsigned own = 0, started = 0;; ++own) {
      for (; next < end && started - own < most_stages; ++started) {
        if (started - own > 1 && bytes_ahead >= distance) break;
        Stage& stage = stages[started % most_stages];
        next = start(stage, next);
        bytes_ahead += stage.bytes;
      }
      if (own == started) break;
      const Stage& stage = stages[own % most_stages];
      bytes_ahead -= stage.bytes;
      pool(stage);
    }
    if (call_.streaming) finish_streaming();
  }

 private:
  struct Stage {
    Index bytes;                      // that have been prefetched, roughly
    const BoundFeature *first, *end;  // the features in the list; if none, there is a large one
    LargeFeature<> large;
    RowList list;
  };

  /// Returns the next stage's first feature.
  Index start(Stage& stage, Index f) const {
    const PooledArgs& args = call_.args;
    const Index first_bag = f == first_.feature ? first_.bag : 0;
    stage.first = stage.end = args.features + f;
    stage.large.take(args, f, first_bag, f == last_.feature ? last_.bag : INT64_MAX);
    const Index cost = (args.batch_size + stage.large.ids()) * stage.first->row_cost;
    const bool is_whole = first_bag == 0 && f < last_.feature;
    if (lists_ && is_whole && cost <= tuning::small_feature_cost) {
      stage.end = call_.kernels.list(args, stage.first, args.features + last_.feature,
                                     memory_tuning(call_.exec), stage.list);
      stage.bytes = stage.list.cost;
      if (stage.end != stage.first) return stage.end - args.features;
    }
    stage.bytes = stage.large.start(call_);
    return f + 1;
  }

  void pool(const Stage& stage) const {
    if (stage.first == stage.end) return stage.large.pool(call_);
    ListedBags listed{.first = stage.first,
                      .end = stage.end,
                      .borders = stage.list.borders,
                      .places = stage.list.places,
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
