// The backward of special features (lookup/detail/special_features.hpp).
//
// The term of a padding id becomes that of a bad id, and so trains nothing. Under a maximum each id
// gets a row of gradient of its own, which has its bag's in the columns that it won, and else
// zeros.
#pragma once

#include <jagged/training/detail/recalled_winners.hpp>
#include <jagged/training/detail/term_list.hpp>

namespace jagged::detail {

/// An id of a maximum.
struct Contender {
  /// Besides its table's rows: an unknown raw id, one that takes no part, and a spare one.
  static constexpr Index zeros = -1, absent = -2, spare = -3;

  Index row;
  Index bag;  // among those of its key
  std::uint32_t bag_source;
  float weight;
};

/// The upper half of the blocks that a source can choose hold the ids' own rows, in turn. So there
/// can be 2^31 of them, however many the features.
JAGGED_HOST_DEVICE inline std::uint32_t source_of_own_row(Index row, int block_bits) {
  const Index half = Index{1} << (block_bits - 1);
  return static_cast<std::uint32_t>(row / half << block_bits | half | row % half);
}

/// Numbers the entries of the maxima: those of feature `f` from `out[f]`.
struct NumberContenders {
  IdList list;
  const SpecialFeature* special;
  Index* out;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const {
    out[0] = 0;
    for (Index f = 0; f < list.num_features; ++f)
      out[f + 1] = out[f] + (special[f].takes_max ? list.starts[f + 1] - list.starts[f] : 0);
  }
};

/// Amends the terms of a list before they are sorted, a bag at a time.
struct AmendSpecialTerms {
  static constexpr bool is_long = true;

  IdList list;
  const SpecialFeature* special;
  const float* weights;  // or null
  bool weighs_terms;
  Terms terms;
  TermWriter out;
  Contender* contenders;
  const Index* first_contenders;
  int block_bits;
  const Gate* gate;

  JAGGED_HOST_DEVICE void operator()(Index f, Index first, Index last, Faults /*faults*/) const {
    if (!special[f].is_special() || gate->closed) return;
    const Index key = list.features[f].key, first_bag = list.first_bag(key);
    const Index last_bag = lesser(first_bag + last, list.first_bag(key + 1));
    for (Index bag = first_bag + first; bag < last_bag; ++bag)
      amend(f, bag - first_bag, list.offset(bag), list.offset(bag + 1));
  }

  JAGGED_HOST_DEVICE void amend(Index f, Index bag, Index begin, Index end) const {
    const BoundFeature& feature = list.features[f];
    const SpecialFeature& rule = special[f];
    const Index shift = list.shift(f);
    Index length = 0;
    JAGGED_NO_UNROLL
    for (Index i = begin; feature.mean && i < end; ++i)
      length += rule.padding.is(list.ids[i]) ? 0 : 1;
    JAGGED_NO_UNROLL
    for (Index i = begin; i < end; ++i) {
      const Index entry = i - shift;
      const bool is_padding = rule.padding.is(list.ids[i]);
      const Index row = is_padding ? feature.rows : terms.serials[entry] - feature.first_serial;
      const float weight = weights != nullptr ? weights[i] : 1;
      Term term = terms[entry];
      if (length > 0) term.factor = (weighs_terms ? weight : 1) * (1 / static_cast<float>(length));
      if (rule.takes_max) {
        const Index no_row = rule.has_map && !is_padding ? Contender::zeros : Contender::absent;
        const Index own = first_contenders[f] + entry - list.starts[f];
        contenders[own] = {row < feature.rows ? row : no_row, bag, term.source, weight};
        term.source = source_of_own_row(own, block_bits);
      }
      out.set(entry, feature.first_serial + row, term.source, term.factor);
    }
  }
};

/// Writes the ids' own rows. Each bag is the work of the item of its first entry.
template <class Space>
struct ShareOutMaxima {
  static constexpr bool is_long = true;
  static constexpr int columns = on_host<Space> ? 16 : 1;

  const Contender* contenders;
  Index count;
  const BoundFeature* features;
  Index blocks_per_feature;
  const BoundTable* tables;
  GradientRows bags;
  std::byte* out;
  Index out_stride;  // in bytes
  Winners recalled;
  Recall* recalls;  // of each feature
  const Gate* gate;

  JAGGED_HOST_DEVICE bool are_together(Index a, Index b) const {
    return in_range(b, count) && contenders[b].row != Contender::spare &&
           contenders[a].bag_source == contenders[b].bag_source;
  }

  /// `first` and `last` count groups of `columns`.
  JAGGED_HOST_DEVICE void operator()(Index begin, Index first, Index last,
                                     Faults /*faults*/) const {
    if (gate->closed || !are_together(begin, begin) || are_together(begin, begin - 1)) return;
    const std::uint32_t source = contenders[begin].bag_source;
    const BoundFeature& feature =
        features[quotient(source & ((Index{1} << bags.block_bits) - 1), blocks_per_feature)];
    for (Index col = first * columns; col < lesser<Index>(last * columns, feature.dim);
         col += columns)
      share_out(feature, begin, col, static_cast<int>(lesser<Index>(feature.dim - col, columns)));
  }

  JAGGED_HOST_DEVICE void share_out(const BoundFeature& feature, Index begin, Index col,
                                    int width) const {
    const Index size = element_bytes(bags.format);
    const Index bag = contenders[begin].bag;
    Recall& recall = recalls[feature.number];
    const bool is_kept = recall.outcome == Recall::kept;
    float best[columns] = {};
    Winner winners[columns];
    for (Winner& winner : winners) winner = -1;
    Index length = 0;
    for (; are_together(begin, begin + length); ++length) {
      __builtin_memset(out + (begin + length) * out_stride + col * size, 0, to_size(width * size));
      const Contender own = contenders[begin + length];
      if (is_kept || own.row == Contender::absent) continue;
      float values[columns] = {};
      if (own.row >= 0) {
        const StoredRows stored{tables[feature.table_number].row(own.row), 0, feature.format,
                                feature.scales};
        stored.decode(own.row, col, width, values);
      }
      for (int k = 0; k < columns; ++k) {
        const float value = own.weight * values[k];
        if (winners[k] < 0 || beats(value, best[k]))
          best[k] = value, winners[k] = static_cast<Winner>(length);
      }
    }
    const std::byte* const gradient = bags.row(contenders[begin].bag_source);
    for (int k = 0; k < width; ++k) {
      const Winner winner = is_kept ? recalled.of(feature.number, bag)[col + k] : winners[k];
      if (!in_range(winner, length)) continue;
      if (recall.outcome == Recall::dropped)
        fetch_add(recall.found_digest,
                  static_cast<Index>(digest_of(bag * feature.dim + col + k, winner)));
      const Index at = (col + k) * size;
      for (Index half = 0; half < size; half += 2)
        __builtin_memcpy(out + (begin + winner) * out_stride + at + half, gradient + at + half, 2);
    }
  }
};

/// Copies the blocks of the bags, and adds those of the ids' own rows.
struct AddOwnBlocks {
  const GradientBlock* of_bags;
  Index count;
  Index half;
  Index offset;
  Index pitch;
  Index stride;  // the gradient's own
  GradientBlock* out;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    out[i] = i < count ? of_bags[i] : GradientBlock{0, 0};
    out[half + i] = {offset + i * pitch, half * pitch - stride};
  }
};

}  // namespace jagged::detail
