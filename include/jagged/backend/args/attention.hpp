// What a back end's attention is given, and the mask.
//
// Work is dealt out in *tiles*: one head of some queries of a bag, or in the second half of a
// backward pass, of some keys. A tile *owns* those rows of the result, and meets the *other* side
// a block at a time. So nothing is added atomically, and no score outlives its tile.
#pragma once

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/backend/format.hpp>
#include <jagged/core/status.hpp>

namespace jagged::detail {

/// The rows of a tile, and of a block: a word has a bit for each.
inline constexpr int attention_tile = 64;

/// Consecutive queries or keys, counted within their bag.
struct RowRun {
  Index first = 0;
  Index last = 0;

  JAGGED_HOST_DEVICE int size() const { return static_cast<int>(last - first); }
  JAGGED_HOST_DEVICE Index blocks() const {
    return ceil_div<Index>(greater<Index>(last - first, 0), attention_tile);
  }
  JAGGED_HOST_DEVICE RowRun block(Index number) const {
    const Index start = first + number * attention_tile;
    return {start, lesser(start + attention_tile, last)};
  }
};

/// Two runs apart, outside which a tile's mask hides everything.
struct Reach {
  RowRun early;
  RowRun late;

  JAGGED_HOST_DEVICE Index blocks() const { return early.blocks() + late.blocks(); }
  JAGGED_HOST_DEVICE RowRun block(Index number) const {
    return number < early.blocks() ? early.block(number) : late.block(number - early.blocks());
  }
};

/// The inputs, each of which has offsets of its own.
enum class Side : std::uint8_t { queries, keys, values };

/// Keys are the `context`, the rest of the `history`, and then candidates. Queries are aligned with
/// the last keys, and so have *positions* among them.
struct AttendedBag {
  Index first_rows[3];  // of each Side
  Index queries;
  Index keys;
  Index history;
  Index context;  // at most `history`
  Index window;   // with none, more than any distance
  bool causal;

  JAGGED_HOST_DEVICE Index first_row(Side side) const { return first_rows[static_cast<int>(side)]; }
  JAGGED_HOST_DEVICE Index position(Index query) const { return keys - queries + query; }

  /// What a query sees of the history. The context is as near as its last key.
  JAGGED_HOST_DEVICE RowRun seen_by(Index query) const {
    if (in_range(position(query), context)) return {0, history};
    const Index at = lesser(position(query), history);
    return {at - window < context ? 0 : at - window,
            clamped<Index>(at + (causal ? 0 : window) + 1, 0, history)};
  }

  /// A bit for each key of a block that the query sees. A candidate also sees itself.
  JAGGED_HOST_DEVICE std::uint64_t mask(Index query, RowRun block) const {
    const auto below = [&](Index key) {
      const Index count = clamped(key, block.first, block.last) - block.first;
      return count == attention_tile ? ~std::uint64_t{0} : (std::uint64_t{1} << count) - 1;
    };
    const RowRun seen = seen_by(query);
    const Index own = position(query);
    return (below(seen.last) & ~below(seen.first)) |
           (own >= history ? below(own + 1) & ~below(own) : 0);
  }

  JAGGED_HOST_DEVICE Reach keys_of(RowRun tile) const {
    const Index first = position(tile.first), last = position(tile.last);
    const bool has_context = greater<Index>(first, 0) < lesser(last, context);
    const RowRun seen{seen_by(tile.first).first,
                      has_context ? history : seen_by(tile.last - 1).last};
    if (first > history) return {seen, {first, last}};
    return {{seen.first, last > history ? last : seen.last}, {}};
  }

  JAGGED_HOST_DEVICE Reach queries_of(RowRun tile) const {
    const auto between = [&](Index first, Index last) {
      return RowRun{clamped<Index>(first - position(0), 0, queries),
                    clamped<Index>(last - position(0), 0, queries)};
    };
    if (tile.first >= history) return {between(tile.first, tile.last), {}};
    const Index first = tile.first - (causal ? 0 : window);
    const Index farthest = greater(lesser(tile.last, history), context) - 1 + window;
    const Index last = farthest >= history ? keys : greater(farthest + 1, tile.last);
    if (first <= context) return {between(lesser<Index>(first, 0), last), {}};
    return {between(0, context), between(first, last)};
  }
};

/// Rows that hold each head's `dim` values side by side.
struct HeadRows {
  std::byte* data;
  Index dim;
  Side side;
};

/// What a softmax's backward pass keeps for each query and head.
struct SoftmaxStats {
  float largest;     // of the products, before they are scaled
  float reciprocal;  // of the sum of the exponentials, or 0
  float mean_dot;    // of the gradient with the values, under the weights
};

/// One head of a tile.
struct AttentionTile {
  AttendedBag bag;
  RowRun own;
  Index head;
};

struct AttentionArgs {
  const AttendedBag* bags;
  Index num_bags;
  Index heads;
  // For each bag, the tiles before it; and their end, of which a device's host knows only the most.
  const Index* query_tiles;
  const Index* key_tiles;
  Index most_query_tiles;
  Index most_key_tiles;
  Format format;
  bool softmax;
  float scale;
  float silu_scale;
  Label label;
  HeadRows queries, keys, values;
  HeadRows result;  // or in a backward pass its gradient
  HeadRows grad_queries = {}, grad_keys = {}, grad_values = {};
  SoftmaxStats* stats = nullptr;  // [query][head]

  JAGGED_HOST_DEVICE Index stride_of(const HeadRows& rows) const {
    return heads * rows.dim * element_bytes(format);
  }

  JAGGED_HOST_DEVICE SoftmaxStats& stats_of(const AttentionTile& tile, Index query) const {
    return stats[(tile.bag.first_row(Side::queries) + query) * heads + tile.head];
  }

  JAGGED_HOST_DEVICE std::byte* at(const HeadRows& rows, Index row, Index head) const {
    return rows.data + (row * heads + head) * rows.dim * element_bytes(format);
  }

  /// Tiles go bag by bag, and then head by head, so that neighbours share their other side.
  JAGGED_HOST_DEVICE AttentionTile tile(bool by_key, Index item) const {
    const Index* const starts = by_key ? key_tiles : query_tiles;
    const Index b = first_above(starts + 1, Index{0}, num_bags, quotient(item, heads));
    const Index count = starts[b + 1] - starts[b], within = item - starts[b] * heads;
    const Index head = quotient(within, count);
    const RowRun all{0, by_key ? bags[b].keys : bags[b].queries};
    return {bags[b], all.block(within - head * count), head};
  }

  JAGGED_HOST_DEVICE void report_overflow(Faults faults, Index row) const {
    faults.report(FaultKind::overflow, row, label,
                  "row # of a result is too large for its 16-bit type", row);
  }
};

inline constexpr float log2_of_e = 1.44269504f;

}  // namespace jagged::detail
