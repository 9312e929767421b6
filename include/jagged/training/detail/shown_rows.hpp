// A SparseGradient as its accessors show it: in one part, with every row as wide as the widest.
#pragma once

#include <jagged/training/detail/capture.hpp>
#include <jagged/training/detail/row_gradients.hpp>

namespace jagged::detail {

struct PadRows {
  Terms terms;
  const float* values;
  Index unit;
  float* out;

  JAGGED_HOST_DEVICE void operator()(Index i, Index first, Index last, Faults /*faults*/) const {
    const Index dim = terms.tables[terms.table_of(terms.serials[i])].dim;
    for (Index col = first; col < last; ++col) {
      out[i * terms.widest + col] = col < dim ? values[terms[i].source * unit + col] : 0;
    }
  }
};

/// Copies, so that reading changes neither the bits of a step nor what a graph expects.
template <class Space>
struct ShownRows {
  SummedRows<Space> merged;
  Buffer<float, Space> padded;
  // Never on a GPU, where a graph may have changed the parts since.
  bool merged_is_current = false;
  bool padded_is_current = false;
  bool in_graph = false;

  const SummedRows<Space>& whole(const RowGradients<Space>& sums) const {
    return sums.used > 1 ? merged : sums.parts.front();
  }
};

template <class Exec>
void show_sums(const Exec& exec, const RowGradients<SpaceFor<Exec>>& sums, bool with_values,
               ShownRows<SpaceFor<Exec>>& shown) {
  constexpr bool can_keep = on_host<SpaceFor<Exec>>;
  if (sums.used > 1 && !shown.merged_is_current) {
    merge_parts(exec, lasting_allocator(exec, shown.in_graph), sums, sums.in_use(), shown.merged);
    shown.merged_is_current = can_keep;
  }
  const Index width = sums.tables->widest;
  if (!with_values || sums.unit >= width || shown.padded_is_current) return;
  const auto& all = shown.whole(sums);
  make_room(lasting_allocator(exec, shown.in_graph), shown.padded,
            checked_product("SparseGradient", all.count, width));
  for_rows(exec, all.count, width, 8,
           PadRows{sums.terms_of(all), all.values.data(), sums.unit, shown.padded.data()});
  shown.padded_is_current = can_keep;
}

/// The executor of the last addition, whatever its type: the accessors are given none.
template <class Space>
struct KeptExecutor {
  Share executor;
  const void* scratch = nullptr;  // which tells executors apart
  void (*show)(const void*, const RowGradients<Space>&, bool, ShownRows<Space>&) = nullptr;

  template <class Exec>
  void keep(const Exec& exec) {
    if (scratch == exec.scratch().resource.get()) return;
    executor = share<Exec>(exec);
    scratch = exec.scratch().resource.get();
    show = [](const void* kept, const RowGradients<Space>& sums, bool with_values,
              ShownRows<Space>& shown) {
      show_sums(*static_cast<const Exec*>(kept), sums, with_values, shown);
    };
  }
};

}  // namespace jagged::detail
