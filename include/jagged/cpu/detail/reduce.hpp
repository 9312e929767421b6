// The tiles of a segment reduction on the CPU.
#pragma once

#include <jagged/cpu/detail/primitives.hpp>
#include <jagged/cpu/simd/targets.hpp>

namespace jagged::detail::cpu_backend {

inline Index reduce_tile_items(const cpu::Executor& /*exec*/, Index width,
                               std::size_t /*sum_bytes*/) {
  return greater<Index>(tuning::reduce_tile_bytes / size_of<float> / width, 64);
}

/// @pre The offsets have been checked.
template <class Target>
void sum_tile(Target target, const ReduceArgs<float>& args, Index t, Faults faults) {
  const ReduceTile tile = args.tile(t);
  const auto sum_part = [&](Index first, Index last, float* out) {
    const Index bounds[] = {first, last};
    sum_bags(target, args.values, args.capacity, bounds, 1, out, 1);
  };
  Index bag = tile.first_bag;
  if (tile.continued && bag < tile.last_bag) {
    sum_part(tile.first_value, args.offset(++bag), args.heads + t);
  }
  if (bag < tile.last_bag) {
    args.offsets.visit([&](const auto* offsets) {
      sum_bags(target, args.values, args.capacity, offsets + bag, tile.last_bag - bag,
               args.out + bag * args.out_stride, args.out_stride);
    });
  }
  for (; args.op == Reduction::mean && bag < tile.last_bag; ++bag) {
    args.finish(bag, 0, args.out[bag * args.out_stride], faults);
  }
  sum_part(greater(args.offset(tile.last_bag), tile.first_value), tile.last_value, args.tails + t);
}

template <class T>
void run_reduce_tiles(const cpu::Executor& exec, const ReduceArgs<T>& args) {
  if constexpr (std::same_as<T, float>) {
    if (args.width == 1 && (args.op == Reduction::sum || args.op == Reduction::mean)) {
      const auto sum_tiles = [&](Index first, Index last, Faults faults) {
        for (Index t = first; t < last; ++t) {
          with_target(exec.simd(), [&](auto target) { sum_tile(target, args, t, faults); });
        }
      };
      return for_each_range(exec, args.tiles, sum_tiles, tuning::reduce_tile_bytes);
    }
  }
  reduce_tiles_serially(exec, args);
}

static_assert(HasReduceTiles<cpu::Executor>);

}  // namespace jagged::detail::cpu_backend
