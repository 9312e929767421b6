// Dot-product attention within bags, with no padding and no length-by-length matrix.
#pragma once

#include <jagged/backend/args/attention.hpp>
#include <jagged/backend/math.hpp>
#include <jagged/ops/bags/annotate.hpp>

namespace jagged {

/// What turns a query's scaled products into weights.
enum class AttentionWeights : std::uint8_t { softmax, silu };

/// The queries of a bag are aligned with its last keys, and so have positions among them.
struct AttentionOptions {
  /// A row holds so many, side by side.
  Index heads = 1;
  /// A softmax, or HSTU's `silu(scale * q.k) * silu_scale`.
  AttentionWeights weights = AttentionWeights::softmax;
  /// Of each product. By default, one over the root of a head's size.
  std::optional<float> scale = std::nullopt;
  /// Of each SiLU weight. HSTU's is one over its maximum length.
  float silu_scale = 1;
  /// A query sees no later position.
  bool causal = false;
  /// A query sees no position that is farther than this from its own.
  std::optional<Index> window = std::nullopt;
  /// So many leading positions see all the history. To a window they are all as near as their last.
  Index context = 0;
};

/// The gradients of the three inputs, each laid out like its values.
template <class T, class Space = Host>
struct AttentionGradients {
  /// That of the queries; then those of the `keys` and the `values`.
  Matrix<T, Space> queries;
  Matrix<T, Space> keys;
  Matrix<T, Space> values;
};

namespace detail {

template <class Offset>
struct DescribeAttendedBags {
  Bounds<Offset> queries;
  Bounds<Offset> keys;
  Bounds<Offset> values;
  Candidates candidates;
  AttendedBag mask;
  Label label;
  AttendedBag* bags;
  Index* query_tiles;
  Index* key_tiles;

  JAGGED_HOST_DEVICE void operator()(Index b, Faults faults) const {
    const Extent own = queries.checked(b, label, faults);
    const Extent other = values.checked(b, label, faults);
    Extent seen = keys.safe(b);
    if (other.size() != seen.size()) {
      faults.report(FaultKind::offsets, b, label, "bag # has # values, but # keys", b, other.size(),
                    seen.size());
      seen = {};
    }
    const Index history = candidates.history(b, seen.size());
    bags[b] = {{own.first, seen.first, other.first}, own.size(),  seen.size(), history,
               lesser(mask.context, history),        mask.window, mask.causal};
    query_tiles[b + 1] = RowRun{0, own.size()}.blocks();
    key_tiles[b + 1] = RowRun{0, seen.size()}.blocks();
  }
};

/// Of one head.
JAGGED_DEFERRED Index head_size(Label label, std::string_view name, Index width, Index heads) {
  if (heads >= 1 && width >= heads && width % heads == 0) return width / heads;
  fail<ShapeError>(label, ": the ", name, " have width ", width, ", which does not make ", heads,
                   " heads of one size");
}

JAGGED_DEFERRED void check_attention(Label label, const AttentionOptions& options) {
  const float scale = options.scale.value_or(1);
  if (!(scale > 0) || !is_finite(scale * log2_of_e) || !is_finite(options.silu_scale))
    fail<ShapeError>(label, ": scale must be positive, and it and silu_scale finite");
  if (options.weights == AttentionWeights::softmax && options.silu_scale != 1)
    fail<ShapeError>(label, ": silu_scale needs AttentionWeights::silu");
  if (options.window.value_or(0) < 0 || options.context < 0)
    fail<ShapeError>(label, ": neither the window nor the context can be negative");
}

/// AttentionArgs for the three inputs, and the scratch that they point to.
template <class Space>
struct CheckedAttention {
  template <class Exec, class T, class Offset>
  CheckedAttention(const Exec& exec, Label label, const JaggedView<T, Space, Offset>& queries,
                   const JaggedView<T, Space, Offset>& keys,
                   const JaggedView<T, Space, Offset>& values, const AttentionOptions& options,
                   const Indices<Space>& candidates) {
    check_attention(label, options);
    const Index count = queries.size(),
                dim = head_size(label, "queries", queries.width(), options.heads);
    if (keys.size() != count || values.size() != count) {
      fail<ShapeError>(label, ": the queries have ", count, " bags, but the keys ", keys.size(),
                       " and the values ", values.size());
    }
    if (keys.width() != queries.width()) {
      fail<ShapeError>(label, ": the keys have width ", keys.width(), ", but the queries ",
                       queries.width());
    }
    const Index value_dim = head_size(label, "values", values.width(), options.heads);

    bags = scratch<AttendedBag>(exec, count);
    tiles = scratch<Index>(exec, 2 * (count + 1));
    Index *const query_tiles = tiles.data(), *const key_tiles = query_tiles + count + 1;
    AttendedBag mask{};
    mask.context = options.context, mask.causal = options.causal;
    mask.window = lesser(options.window.value_or(INT64_MAX), INT64_MAX / 4);
    for_each_index(
        exec, count,
        DescribeAttendedBags<Offset>{bounds_of(queries), bounds_of(keys), bounds_of(values),
                                     checked_candidates(exec, label, bounds_of(keys), candidates),
                                     mask, label, bags.data(), query_tiles, key_tiles},
        128);
    scan_in_place(exec, label, query_tiles, count);
    scan_in_place(exec, label, key_tiles, count);
    const auto most_tiles = [&](Index rows) { return lesser(rows, rows / attention_tile + count); };
    args = AttentionArgs{.bags = bags.data(),
                         .num_bags = count,
                         .heads = options.heads,
                         .query_tiles = query_tiles,
                         .key_tiles = key_tiles,
                         .most_query_tiles = most_tiles(queries.capacity()),
                         .most_key_tiles = most_tiles(keys.capacity()),
                         .format = format_of<T>,
                         .softmax = options.weights == AttentionWeights::softmax,
                         .scale = options.scale.value_or(1 / math::sqrt(static_cast<float>(dim))),
                         .silu_scale = options.silu_scale,
                         .label = label,
                         .queries = {bytes_in(queries.values().data()), dim, Side::queries},
                         .keys = {bytes_in(keys.values().data()), dim, Side::keys},
                         .values = {bytes_in(values.values().data()), value_dim, Side::values},
                         .result = {nullptr, value_dim, Side::queries}};
  }

  /// `like`, over an array of the caller's with `capacity` rows.
  HeadRows array(std::string_view name, auto& given, Index capacity, HeadRows like) const {
    like.data =
        bytes_in(require_like_values(args.label, name, given, capacity, args.heads * like.dim));
    return like;
  }

  static std::byte* bytes_in(const auto* data) { return const_cast<std::byte*>(bytes_of(data)); }

  Buffer<AttendedBag, Space> bags;
  Buffer<Index, Space> tiles;
  AttentionArgs args{};
};

}  // namespace detail

/// For each head, each query gets the weighted sum of the values whose keys it sees in its bag;
/// with none, zeros. Rows hold their heads side by side, and the values have the lengths of the
/// keys. `out` has a row for each of `queries.capacity()`, as wide as the values.
///
/// The last `candidates[b]` keys of bag `b`, if that list is given, are seen only by their own
/// positions, which all look at the history from just after its end.
///
/// Sums are in fp32, and the same call gives the same bits whatever the thread count. What a query
/// does not see has no effect on it, even a NaN. Scratch is linear in the rows. Does not wait.
///
/// @throws ShapeError for unequal numbers of bags, widths that do not fit the heads, or a bad
///         option.
/// @throws OffsetError; IndexError for too many candidates; or OverflowError for a result that 16
///         bits cannot hold. A GPU records these.
template <Floating T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::OutputOf<Exec, T> Out>
void attention(const Exec& exec, const JaggedView<T, Space, Offset>& queries,
               const JaggedView<T, Space, Offset>& keys, const JaggedView<T, Space, Offset>& values,
               Out&& out, const AttentionOptions& options = {},
               const detail::IndicesFor<Exec>& candidates = {}) {
  detail::CheckedAttention<Space> call(exec, "attention", queries, keys, values, options,
                                       candidates);
  call.args.result = call.array("the output", out, queries.capacity(), call.args.result);
  run_attention(exec, call.args);
}

/// The same into a new tensor with the bags of the queries.
template <Floating T, class Space, class Offset, ExecutorFor<Space> Exec>
JaggedTensor<T, Space, Offset> attention(const Exec& exec,
                                         const JaggedView<T, Space, Offset>& queries,
                                         const JaggedView<T, Space, Offset>& keys,
                                         const JaggedView<T, Space, Offset>& values,
                                         const AttentionOptions& options = {},
                                         const detail::IndicesFor<Exec>& candidates = {}) {
  return detail::like<T>(exec, queries, values.width(), [&](auto& out) {
    jagged::attention(exec, queries, keys, values, out, options, candidates);
  });
}

/// Its gradient. `grad` is laid out like its output, and the three that it writes like their
/// inputs. It computes the scores again, so nothing need be kept from the forward pass.
template <Floating T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::ArrayOf<Exec, T> Grad, detail::OutputOf<Exec, T> Queries,
          detail::OutputOf<Exec, T> Keys, detail::OutputOf<Exec, T> Values>
void attention_backward(const Exec& exec, const JaggedView<T, Space, Offset>& queries,
                        const JaggedView<T, Space, Offset>& keys,
                        const JaggedView<T, Space, Offset>& values, const Grad& grad,
                        Queries&& grad_queries, Keys&& grad_keys, Values&& grad_values,
                        const AttentionOptions& options = {},
                        const detail::IndicesFor<Exec>& candidates = {}) {
  detail::CheckedAttention<Space> call(exec, "attention_backward", queries, keys, values, options,
                                       candidates);
  detail::AttentionArgs& args = call.args;
  args.result = call.array("the gradient", grad, queries.capacity(), args.result);
  args.grad_queries =
      call.array("the queries' gradient", grad_queries, queries.capacity(), args.queries);
  args.grad_keys = call.array("the keys' gradient", grad_keys, keys.capacity(), args.keys);
  args.grad_values =
      call.array("the values' gradient", grad_values, values.capacity(), args.values);
  auto stats = detail::scratch<detail::SoftmaxStats>(
      exec, args.softmax ? queries.capacity() * args.heads : 0);
  args.stats = stats.data();
  run_attention_backward(exec, args);
}

/// The same into new matrices, whose spare rows are zeros.
template <Floating T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::ArrayOf<Exec, T> Grad>
AttentionGradients<T, Space> attention_backward(const Exec& exec,
                                                const JaggedView<T, Space, Offset>& queries,
                                                const JaggedView<T, Space, Offset>& keys,
                                                const JaggedView<T, Space, Offset>& values,
                                                const Grad& grad,
                                                const AttentionOptions& options = {},
                                                const detail::IndicesFor<Exec>& candidates = {}) {
  AttentionGradients<T, Space> out{detail::rows_like<T>(exec, queries, queries.width()),
                                   detail::rows_like<T>(exec, keys, keys.width()),
                                   detail::rows_like<T>(exec, values, values.width())};
  jagged::attention_backward(exec, queries, keys, values, grad, out.queries, out.keys, out.values,
                             options, candidates);
  return out;
}

JAGGED_REFUSE_OTHER_SPACES(attention);

}  // namespace jagged
