// The threads that share one row in a backward pass, and the two forms in which a rule sees it.
#pragma once

#include <jagged/backend/update_args.hpp>
#include <jagged/gpu/cuda/detail/warp.cuh>
#include <jagged/gpu/detail/quad.cuh>

namespace jagged::detail::gpu_backend {

inline constexpr int quads = tuning::quads_per_lane;

/// The widest row that a warp holds in registers.
inline constexpr int max_tile_columns = warp_threads * quads * 4;

/// One thread's part of a tile of columns.
struct Fragment {
  Quad parts[quads];
};

struct RawFragment {
  uint4 parts[quads];
};

/// A power of two of neighbouring lanes, over which a tile's quads are dealt in turn, so that each
/// load reads adjacent memory.
struct RowGroup {
  int lanes;
  int first_col;
  int dim;

  __host__ __device__ static int lanes_for(int dim) {
    int lanes = 1;
    while (lanes < warp_threads && lanes * quads * 4 < dim) lanes *= 2;
    return lanes;
  }

  __device__ int lane() const { return warp_lane() & (lanes - 1); }
  __device__ unsigned mask() const {
    return whole_warp >> (warp_threads - lanes) << (warp_lane() - lane());
  }
  __device__ int col(int part) const { return first_col + 4 * (part * lanes + lane()); }
  __device__ int count(int part) const { return dim - col(part); }

  /// Every lane gets the same bits.
  __device__ float sum(float x) const {
    for (int distance = 1; distance < lanes; distance *= 2)
      x += __shfl_xor_sync(mask(), x, distance);
    return x;
  }

  __device__ __forceinline__ RawFragment load(const void* row, Format format) const {
    RawFragment raw;
#pragma unroll
    for (int q = 0; q < quads; ++q)
      raw.parts[q] = load_quad(static_cast<const std::byte*>(row), format, col(q), count(q));
    return raw;
  }

  __device__ __forceinline__ void store(float* row, const Fragment& fragment) const {
#pragma unroll
    for (int q = 0; q < quads; ++q) store_quad(row, col(q), count(q), fragment.parts[q]);
  }

  __device__ __forceinline__ void store(std::byte* row, Format format, const Fragment& fragment,
                                        bool stochastic, std::uint64_t seed) const {
#pragma unroll
    for (int q = 0; q < quads; ++q)
      store_weights(row, format, col(q), count(q), fragment.parts[q], stochastic, seed);
  }
};

__device__ __forceinline__ Fragment widen(const RawFragment& raw, Format format) {
  Fragment fragment;
#pragma unroll
  for (int q = 0; q < quads; ++q) fragment.parts[q] = widen(raw.parts[q], format);
  return fragment;
}

/// A row's own states. Each lane has a copy, and all compute the same.
template <class Rule>
class RowScalars {
 public:
  __device__ RowScalars(const RowGroup& group, const RowPlace& place) : group_(group) {
#pragma unroll
    for (int s = 0; s < row_states<Rule>; ++s) scalars_[s] = place.scalars[s * place.scalar_plane];
  }

  __device__ float& state(int which) { return scalars_[which]; }
  __device__ float size() const { return static_cast<float>(group_.dim); }

  __device__ void store_scalars(const RowPlace& place) const {
    if constexpr (row_states<Rule> > 0) {
      __syncwarp(group_.mask());  // all have read them
#pragma unroll
      for (int s = 0; s < row_states<Rule>; ++s) {
        if (group_.lane() == 0) place.scalars[s * place.scalar_plane] = scalars_[s];
      }
    }
  }

 protected:
  using States = std::make_integer_sequence<int, element_states<Rule>>;
  RowGroup group_;

 private:
  float scalars_[row_states<Rule> + 1];
};

/// A row of one tile. Columns beyond its end hold garbage, which is neither summed nor stored.
template <class Rule>
class RowInRegisters : public RowScalars<Rule> {
 public:
  using RowScalars<Rule>::RowScalars;

  Fragment weights;
  Fragment gradient;
  Fragment elements[element_states<Rule> + 1];

  __device__ __forceinline__ void each(const auto& f) {
#pragma unroll
    for (int i = 0; i < 4 * quads; ++i) call(f, i / 4, i % 4, typename RowScalars<Rule>::States());
  }

  __device__ __forceinline__ float sum(const auto& f) {
    float total = 0;
#pragma unroll
    for (int i = 0; i < 4 * quads; ++i) {
      const float term = call(f, i / 4, i % 4, typename RowScalars<Rule>::States());
      if (i % 4 < this->group_.count(i / 4)) total += term;
    }
    return this->group_.sum(total);
  }

 private:
  template <class F, int... S>
  __device__ __forceinline__ auto call(const F& f, int q, int i,
                                       std::integer_sequence<int, S...> /*states*/) {
    return f(weights.parts[q].values[i], gradient.parts[q].values[i],
             elements[S].parts[q].values[i]...);
  }
};

/// A wider row, whose weights and gradient lie in a warp's scratch.
template <class Rule>
class RowInMemory : public RowScalars<Rule> {
 public:
  __device__ RowInMemory(const RowGroup& group, const RowPlace& place, float* weights,
                         float* gradient)
      : RowScalars<Rule>(group, place), place_(place), weights_(weights), gradient_(gradient) {}

  __device__ void each(const auto& f) {
    for (Index col = warp_lane(); col < this->group_.dim; col += warp_threads) {
      call(f, col, typename RowScalars<Rule>::States());
    }
  }

  __device__ float sum(const auto& f) {
    float total = 0;
    for (Index col = warp_lane(); col < this->group_.dim; col += warp_threads) {
      total += call(f, col, typename RowScalars<Rule>::States());
    }
    return this->group_.sum(total);
  }

 private:
  template <class F, int... S>
  __device__ auto call(const F& f, Index col, std::integer_sequence<int, S...> /*states*/) {
    return f(weights_[col], gradient_[col], place_.elements[S * place_.element_plane + col]...);
  }

  const RowPlace& place_;
  float* weights_;
  float* gradient_;
};

}  // namespace jagged::detail::gpu_backend
