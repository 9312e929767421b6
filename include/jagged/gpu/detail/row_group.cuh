// The threads that share one row in a backward pass, and the two forms in which a rule sees it.
#pragma once

#include <jagged/backend/args/update.hpp>
#include <jagged/gpu/detail/quad.cuh>
#include <jagged/gpu/detail/warp.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// A power of two of neighbouring lanes, over which a tile's quads are dealt in turn, so that each
/// load reads adjacent memory. `Plain` promises that all rows are alike, in whole and aligned
/// quads.
template <int Quads, bool Plain>
struct RowGroup {
  static constexpr int quads = Quads;
  static constexpr bool plain = Plain;
  /// The widest row that a warp holds in registers.
  static constexpr int max_columns = warp_threads * Quads * 4;

  /// One thread's part of a tile of columns.
  struct Fragment {
    static constexpr int size = 4 * Quads;
    Quad parts[Quads];

    JAGGED_DEVICE_INLINE float& operator[](int i) { return parts[i / 4].values[i % 4]; }
  };

  int lanes;
  int first_col;
  int dim;

  JAGGED_HOST_DEVICE static int lanes_for(int dim) {
    int lanes = 1;
    while (lanes < warp_threads && lanes * Quads * 4 < dim) lanes *= 2;
    return lanes;
  }

  JAGGED_DEVICE int lane() const { return warp_lane() & (lanes - 1); }
  JAGGED_DEVICE LaneMask mask() const {
    return whole_warp >> (warp_threads - lanes) << (warp_lane() - lane());
  }
  JAGGED_DEVICE int col(int part) const { return first_col + 4 * (part * lanes + lane()); }
  JAGGED_DEVICE int count(int part) const { return dim - col(part); }
  JAGGED_DEVICE bool has(int i) const { return (Plain ? 0 : i % 4) < count(i / 4); }
  JAGGED_DEVICE RowGroup with_dim(int other) const {
    return {lanes, first_col, Plain ? dim : other};
  }

  /// Every lane gets the same bits.
  JAGGED_DEVICE float sum(float x) const {
    if (lanes == warp_threads) {  // shuffles with a constant mask are several times cheaper
#pragma unroll
      for (int distance = 1; distance < warp_threads; distance *= 2) x += from_partner(x, distance);
      return x;
    }
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) x += from_partner(x, distance, mask());
    return x;
  }
};

/// The usual rows: up to four columns a lane, and no `max_norm`. It takes half the instructions.
using PlainGroup = RowGroup<1, true>;
using GeneralGroup = RowGroup<2, false>;

/// A thread's fragments of `Count` rows of one format. A row that is not `wanted` loads as zeros.
template <class Group, int Count = 1>
struct Fragments {
  typename Group::Fragment rows[Count];

  JAGGED_DEVICE_INLINE auto& operator[](int k) { return rows[k]; }

  /// Until `widen`, 16-bit elements are still as they were stored.
  JAGGED_DEVICE_INLINE void load(const Group& group, Format format, const auto& wanted,
                                 const auto& address) {
    const auto load_as = [&]<class T>(T /*element*/) {
      for_quads([&](int k, int q, Quad& quad) {
        quad = {};
        if (!wanted(k) || group.count(q) <= 0) return;
        const void* const row = address(k);
        quad = load_quad<Group::plain>(static_cast<const T*>(row) + group.col(q), group.count(q));
      });
    };
    format == Format::fp32 ? load_as(float{}) : load_as(std::uint16_t{});
  }

  JAGGED_DEVICE_INLINE void widen(Format format) {
    if (format == Format::fp32) return;
    const auto widen_as = [&]<class T>(T /*element*/) {
      for_quads(
          [](int /*k*/, int /*q*/, Quad& quad) { quad = JAGGED_GPU_BACKEND::widen<T>(quad); });
    };
    format == Format::fp16 ? widen_as(Half{}) : widen_as(BFloat16{});
  }

  /// `noise(k)` is the seed of a row's stochastic rounding.
  JAGGED_DEVICE_INLINE void store(const Group& group, Format format, const auto& wanted,
                                  const auto& address, bool stochastic, const auto& noise) {
    const auto store_as = [&]<class T>(T /*element*/) {
      for_quads([&](int k, int q, Quad& quad) {
        if (!wanted(k) || group.count(q) <= 0) return;
        if constexpr (!std::same_as<T, float>) {
          if (stochastic) {
            const std::uint64_t seed = noise(k);
#pragma unroll
            for (int i = 0; i < 4; ++i)
              round_stochastically<T>(quad.values[i], seed, noise_counter(seed, group.col(q) + i));
          }
        }
        void* const row = address(k);
        store_quad<Group::plain>(static_cast<T*>(row) + group.col(q), group.count(q), quad);
      });
    };
    format == Format::fp32   ? store_as(float{})
    : format == Format::fp16 ? store_as(Half{})
                             : store_as(BFloat16{});
  }

  JAGGED_DEVICE_INLINE void for_quads(const auto& visit) {
#pragma unroll
    for (int i = 0; i < Count * Group::quads; ++i)
      visit(i / Group::quads, i % Group::quads, rows[i / Group::quads].parts[i % Group::quads]);
  }
};

/// The same for one row.
template <class Group>
JAGGED_DEVICE_INLINE auto load_row(const Group& group, const void* row, Format format) {
  Fragments<Group> one;
  one.load(group, format, [](int /*k*/) { return true; }, [&](int /*k*/) { return row; });
  one.widen(format);
  return one[0];
}

template <class Group>
JAGGED_DEVICE_INLINE void store_row(const Group& group, void* row,
                                    const typename Group::Fragment& fragment,
                                    Format format = Format::fp32, bool stochastic = false,
                                    std::uint64_t noise = 0) {
  Fragments<Group>{{fragment}}.store(
      group, format, [](int /*k*/) { return true; }, [&](int /*k*/) { return row; }, stochastic,
      [&](int /*k*/) { return noise; });
}

/// A row's own states. Each lane has a copy, and all compute the same.
template <class Rule>
struct RowScalars {
  float values[greater(row_states<Rule>, 1)];

  JAGGED_DEVICE_INLINE void load(const RowPlace& place) {
#pragma unroll
    for (int s = 0; s < row_states<Rule>; ++s) values[s] = place.scalars[s * place.scalar_plane];
  }

  JAGGED_DEVICE_INLINE void store(const auto& group, const RowPlace& place) const {
    if constexpr (row_states<Rule> > 0) {
      sync_warp(group.mask());  // all have read them
#pragma unroll
      for (int s = 0; s < row_states<Rule>; ++s) {
        if (group.lane() == 0) place.scalars[s * place.scalar_plane] = values[s];
      }
    }
  }
};

template <class Rule>
using ElementStates = std::make_integer_sequence<int, element_states<Rule>>;

/// A row of one tile. Columns beyond its end hold garbage, which is neither summed nor stored.
template <class Rule, class Group>
struct RowInRegisters {
  Group group;
  RowScalars<Rule> scalars;
  typename Group::Fragment weights;
  typename Group::Fragment gradient;
  typename Group::Fragment elements[greater(element_states<Rule>, 1)];

  JAGGED_DEVICE float& state(int which) { return scalars.values[which]; }
  JAGGED_DEVICE float size() const { return static_cast<float>(group.dim); }

  JAGGED_DEVICE_INLINE void each(const auto& f) {
#pragma unroll
    for (int i = 0; i < Group::Fragment::size; ++i) call(f, i, ElementStates<Rule>());
  }

  JAGGED_DEVICE_INLINE float sum(const auto& f) { return group.sum(own_sum(f)); }

  JAGGED_DEVICE_INLINE float own_sum(const auto& f) {
    float total = 0;
#pragma unroll
    for (int i = 0; i < Group::Fragment::size; ++i) {
      const float term = call(f, i, ElementStates<Rule>());
      if (group.has(i)) total += term;
    }
    return total;
  }

 private:
  template <class F, int... S>
  JAGGED_DEVICE_INLINE auto call(const F& f, int i, std::integer_sequence<int, S...> /*states*/) {
    return f(weights[i], gradient[i], elements[S][i]...);
  }
};

/// A wider row, whose weights and gradient lie in a warp's scratch.
template <class Rule>
struct RowInMemory {
  GeneralGroup group;
  RowScalars<Rule> scalars;
  float* weights;
  float* gradient;
  float* elements;
  Index element_plane;

  JAGGED_DEVICE float& state(int which) { return scalars.values[which]; }
  JAGGED_DEVICE float size() const { return static_cast<float>(group.dim); }

  JAGGED_DEVICE void each(const auto& f) {
    for (Index col = warp_lane(); col < group.dim; col += warp_threads)
      call(f, col, ElementStates<Rule>());
  }

  JAGGED_DEVICE float sum(const auto& f) { return group.sum(own_sum(f)); }

  JAGGED_DEVICE float own_sum(const auto& f) {
    float total = 0;
    for (Index col = warp_lane(); col < group.dim; col += warp_threads)
      total += call(f, col, ElementStates<Rule>());
    return total;
  }

 private:
  template <class F, int... S>
  JAGGED_DEVICE auto call(const F& f, Index col, std::integer_sequence<int, S...> /*states*/) {
    return f(weights[col], gradient[col], elements[S * element_plane + col]...);
  }
};

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
