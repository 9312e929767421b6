// Attention on one thread, a tile at a time.
//
// Mapping: a tile's own rows lie across the lanes, and each block of the other side is widened to
//          floats as it comes. Scores are therefore [other][own].
// Order:   products are summed by column, and results by the other side's rows. A softmax rescales
//          its sums after each block.

/// To 2 ulp. Below 2^-100 it is 0, which keeps subnormals out of the sums.
JAGGED_TARGET_INLINE Floats exp2(Floats x) {
  const Ints vanishes = x < -100.0f;
  x = vanishes ? Floats{} : x;
  x = x > 128.0f ? spread(128) : x;
  const Ints exponent = __builtin_convertvector(x + 127.5f, Ints);
  const Floats f = x - (__builtin_convertvector(exponent, Floats) - 127.0f);
  const Floats low = (5.55041087e-2f * f + 2.40226507e-1f) * f + 6.93147181e-1f;
  const Floats high = (1.54035304e-4f * f + 1.33335581e-3f) * f + 9.61812911e-3f;
  const Floats power = reinterpret_cast<Floats>(reinterpret_cast<Wide::Bits>(exponent) << 23);
  return vanishes ? Floats{} : ((high * (f * f * f) + low) * f + 1.0f) * power;
}

JAGGED_DEFERRED class Attender {
 public:
  Attender(const AttentionArgs& args, const AttentionSpace& space, Faults faults)
      : args_(args), space_(space), faults_(faults), exponent_scale_(args.scale * log2_of_e) {
    for (float& one : ones_) one = 1;
  }

  JAGGED_TARGET void forward(const AttentionTile& tile) {
    const Reach reach = begin(tile, /*by_key=*/false, args_.queries, nullptr);
    for (Index b = 0; b < reach.blocks(); ++b) {
      meet(reach.block(b), args_.keys, args_.values);
      dots(space_.other_keys, args_.keys, space_.own_keys, space_.scores);
      if (args_.softmax) {
        hide(space_.scores, minus_infinity());
        advance_softmax<false>(space_.scores, nullptr);
      } else {
        weigh<false>(space_.scores, nullptr);
      }
      add(space_.other_values, args_.values, space_.scores, args_.softmax ? kept_ : ones_, b,
          space_.value_sums);
    }
    if (args_.softmax) end_softmax();
    write(args_.result, space_.value_sums, reach, args_.softmax ? sums_ : ones_, 1);
  }

  /// The queries' gradient, and their SoftmaxStats.
  JAGGED_TARGET void backward_by_query(const AttentionTile& tile) {
    const Reach reach = begin(tile, /*by_key=*/false, args_.queries, &args_.result);
    const bool keeps = args_.softmax && reach.blocks() <= space_.kept_blocks;
    for (Index b = 0; args_.softmax && b < reach.blocks(); ++b) {
      const Index at = keeps ? b * block_floats : 0;
      float *const scores = space_.scores + at, *const products = space_.products + at;
      score(reach.block(b), args_.keys, args_.values, scores, products);
      hide(scores, minus_infinity());
      hide(products, 0);
      advance_softmax<true>(scores, products);
    }
    if (args_.softmax) end_softmax();
    for (Index b = 0; b < reach.blocks(); ++b) {
      const Index at = keeps ? b * block_floats : 0;
      float *const scores = space_.scores + at, *const products = space_.products + at;
      keeps ? meet(reach.block(b), args_.keys, {})
            : score(reach.block(b), args_.keys, args_.values, scores, products);
      weigh<true>(scores, products);
      add(space_.other_keys, args_.keys, products, ones_, b, space_.key_sums);
    }
    write(args_.grad_queries, space_.key_sums, reach, ones_, args_.scale);
    for (int lane = 0; args_.softmax && lane < lanes_; ++lane)
      args_.stats_of(tile_, tile.own.first + lane) = {largest_[lane], sums_[lane],
                                                      mean_dots_[lane]};
  }

  /// The keys' and values' gradients.
  JAGGED_TARGET void backward_by_key(const AttentionTile& tile) {
    const Reach reach = begin(tile, /*by_key=*/true, args_.keys, &args_.values);
    for (Index b = 0; b < reach.blocks(); ++b) {
      score(reach.block(b), args_.queries, args_.result, space_.scores, space_.products);
      weigh<true>(space_.scores, space_.products);
      add(space_.other_values, args_.values, space_.scores, ones_, b, space_.value_sums);
      add(space_.other_keys, args_.keys, space_.products, ones_, b, space_.key_sums);
    }
    write(args_.grad_keys, space_.key_sums, reach, ones_, args_.scale);
    write(args_.grad_values, space_.value_sums, reach, ones_, 1);
  }

 private:
  static float minus_infinity() { return bit_cast<float>(0xff800000); }

  StoredRows stored(const HeadRows& rows) const {
    return {args_.at(rows, tile_.bag.first_row(rows.side), tile_.head),
            args_.stride_of(rows),
            args_.format,
            {}};
  }

  /// Fills the panels with the tile's own rows: those as large as keys, and any as large as values.
  Reach begin(const AttentionTile& tile, bool by_key, const HeadRows& keys,
              const HeadRows* values) {
    tile_ = tile, by_key_ = by_key, lanes_ = tile.own.size();
    const Index first = tile.own.first;
    fill_panel(stored(keys), first, lanes_, keys.dim, space_.other_keys, space_.own_keys);
    if (values != nullptr)
      fill_panel(stored(*values), first, lanes_, values->dim, space_.other_values,
                 space_.own_values);
    for (int lane = 0; lane < panel; ++lane)
      largest_[lane] = std::numeric_limits<float>::lowest(), sums_[lane] = mean_dots_[lane] = 0;
    return by_key ? tile.bag.queries_of(tile.own) : tile.bag.keys_of(tile.own);
  }

  /// Widens a block of the other side, and works out its mask.
  void meet(RowRun block, const HeadRows& keys, const HeadRows& values) {
    other_ = block;
    const Index first = block.first;
    widen(stored(keys), first, block.size(), keys.dim, space_.other_keys);
    if (values.dim > 0) widen(stored(values), first, block.size(), values.dim, space_.other_values);
    const RowRun queries = by_key_ ? block : tile_.own, seen = by_key_ ? tile_.own : block;
    std::uint64_t by_all = ~std::uint64_t{0};
    for (int q = 0; q < queries.size(); ++q) {
      const std::uint64_t mask = tile_.bag.mask(queries.first + q, seen);
      masks_[0][q] = static_cast<std::uint32_t>(mask);
      masks_[1][q] = static_cast<std::uint32_t>(mask >> 32);
      by_all &= mask;
    }
    hides_ = by_all != ~std::uint64_t{0} >> (attention_tile - seen.size());
  }

  JAGGED_TARGET void dots(const float* other, const HeadRows& size, const float* own, float* out) {
    multiply({other, pitch_of(size.dim), 1, other_.size(), size.dim, own, lanes_, nullptr, out});
  }

  JAGGED_TARGET void score(RowRun block, const HeadRows& keys, const HeadRows& values,
                           float* scores, float* products) {
    meet(block, keys, values);
    dots(space_.other_keys, keys, space_.own_keys, scores);
    dots(space_.other_values, values, space_.own_values, products);
  }

  /// For a row of the block and a vector of lanes: 0 where the mask hides one from the other.
  JAGGED_TARGET_INLINE Ints seen_in(int row, int lane) const {
    static constexpr std::int32_t bits[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                            256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    if (by_key_)
      return load_ints(bits) & static_cast<std::int32_t>(masks_[lane / 32][row] >> lane % 32);
    return load_ints(&masks_[row / 32][lane]) & static_cast<std::int32_t>(1U << row % 32);
  }

  JAGGED_TARGET void hide(float* block, float with) const {
    for (int lane = 0; hides_ && lane < lanes_; lane += max_lanes) {
      for (int row = 0; row < other_.size(); ++row) {
        float* const at = block + row * panel + lane;
        Wide::store(at, seen_in(row, lane) != 0 ? Wide::load(at) : spread(with));
      }
    }
  }

  /// Takes a block into each query's running softmax. Forward, the scores become its weights.
  template <bool Backward>
  JAGGED_TARGET void advance_softmax(float* scores, const float* products) {
    const int end = other_.size() * panel;
    const float scale = exponent_scale_;
    for (int lane = 0; lane < lanes_; lane += max_lanes) {
      const Floats before = Wide::load(largest_ + lane);
      Floats largest = before, sum{}, dot{};
      for (int at = lane; at < end; at += panel) {
        const Floats score = Wide::load(scores + at);
        largest = score > largest ? score : largest;
      }
      for (int at = lane; at < end; at += panel) {
        const Floats weight = exp2((Wide::load(scores + at) - largest) * scale);
        sum += weight;
        if constexpr (Backward) {
          dot += weight * Wide::load(products + at);
        } else {
          Wide::store(scores + at, weight);
        }
      }
      const Floats kept = exp2((before - largest) * scale);
      Wide::store(kept_ + lane, kept);
      Wide::store(largest_ + lane, largest);
      Wide::store(sums_ + lane, Wide::load(sums_ + lane) * kept + sum);
      Wide::store(mean_dots_ + lane, Wide::load(mean_dots_ + lane) * kept + dot);
    }
  }

  /// The sums become their reciprocals.
  JAGGED_TARGET void end_softmax() {
    for (int lane = 0; lane < lanes_; lane += max_lanes) {
      const Floats sum = Wide::load(sums_ + lane), reciprocal = sum == 0 ? Floats{} : 1 / sum;
      Wide::store(sums_ + lane, reciprocal);
      Wide::store(mean_dots_ + lane, Wide::load(mean_dots_ + lane) * reciprocal);
    }
  }

  /// Scores become final weights; and backward, products become the gradients of the scaled scores.
  template <bool Backward>
  JAGGED_TARGET void weigh(float* scores, float* products) const {
    const float scale = args_.scale, exponent_scale = exponent_scale_, factor = args_.silu_scale;
    for (int row = 0; row < other_.size(); ++row) {
      const SoftmaxStats own =
          args_.softmax && by_key_ ? args_.stats_of(tile_, other_.first + row) : SoftmaxStats{};
      for (int lane = 0, at = row * panel; lane < lanes_; lane += max_lanes, at += max_lanes) {
        const Floats score = Wide::load(scores + at);
        if (Backward && args_.softmax) {
          const Floats weight =
              exp2((score - of_query(own.largest, largest_ + lane)) * exponent_scale) *
              of_query(own.reciprocal, sums_ + lane);
          Wide::store(scores + at, weight);
          Wide::store(products + at, weight * (Wide::load(products + at) -
                                               of_query(own.mean_dot, mean_dots_ + lane)));
          continue;
        }
        const Floats x = score * scale, gate = 1 / (1 + exp2(score * -exponent_scale));
        Wide::store(scores + at, x * gate * factor);
        if constexpr (Backward)
          Wide::store(products + at,
                      Wide::load(products + at) * gate * (1 + x * (1 - gate)) * factor);
      }
    }
    if (!Backward || by_key_) hide(scores, 0);
    if constexpr (Backward) hide(products, 0);
  }

  JAGGED_TARGET_INLINE Floats of_query(float of_row, const float* of_lanes) const {
    return by_key_ ? spread(of_row) : Wide::load(of_lanes);
  }

  /// Adds the block's rows under some weights to sums that are [column][own]. Block 0 begins them.
  JAGGED_TARGET void add(const float* other, const HeadRows& size, const float* weights,
                         const float* keep, Index block, float* sums) const {
    const Product product{other,   1,      pitch_of(size.dim),         size.dim, other_.size(),
                          weights, lanes_, block > 0 ? keep : nullptr, sums};
    hides_ && !are_finite(other, size.dim) ? multiply_unless_hidden(product) : multiply(product);
  }

  JAGGED_TARGET bool are_finite(const float* rows, Index dim) const {
    Ints found{};
    bool finite = true;
    for (int r = 0; r < other_.size(); ++r, rows += pitch_of(dim)) {
      Index col = 0;
      for (; col + max_lanes <= dim; col += max_lanes)
        found |= (load_ints(rows + col) & 0x7f800000) == 0x7f800000;
      for (; col < dim; ++col) finite &= is_finite(rows[col]);
    }
    for (int i = 0; i < max_lanes; ++i) finite &= found[i] == 0;
    return finite;
  }

  /// A weight of 0 would let a hidden NaN through.
  JAGGED_TARGET void multiply_unless_hidden(const Product& product) const {
    for (Index row = 0; row < product.rows; ++row) {
      for (int lane = 0; lane < product.lanes; lane += max_lanes) {
        float* const out = product.out + row * panel + lane;
        Floats sum =
            product.keep != nullptr ? Wide::load(out) * Wide::load(product.keep + lane) : Floats{};
        for (int k = 0; k < other_.size(); ++k) {
          const Floats weight = Wide::load(product.right + k * panel + lane);
          const float value = product.left[row * product.row_stride + k * product.step];
          sum += (seen_in(k, lane) != 0 ? spread(value) : Floats{}) * weight;
        }
        Wide::store(out, sum);
      }
    }
  }

  /// Stores each own row's sums, times its entry of `factors` and times `scale`.
  void write(const HeadRows& rows, const float* sums, const Reach& reach, const float* factors,
             float scale) const {
    const Index pitch = pitch_of(rows.dim);
    float* const upright = rows.dim == args_.keys.dim ? space_.other_keys : space_.other_values;
    if (reach.blocks() > 0) {
      transpose(sums, panel, rows.dim, lanes_, upright, pitch);
    } else {
      std::memset(upright, 0, to_size(lanes_ * pitch) * sizeof(float));
    }
    with_floating(args_.format, [&]<class T>(T /*element*/) {
      for (int lane = 0; lane < lanes_; ++lane) {
        const Index row = tile_.bag.first_row(rows.side) + tile_.own.first + lane;
        if (!narrow(upright + lane * pitch, factors[lane] * scale, rows.dim,
                    reinterpret_cast<T*>(args_.at(rows, row, tile_.head))))
          args_.report_overflow(faults_, row);
      }
    });
  }

  /// Returns whether `T` could hold them.
  template <class T>
  JAGGED_TARGET static bool narrow(const float* from, float factor, Index dim, T* to) {
    Ints lost{};
    bool held = true;
    Index col = 0;
    for (; col + max_lanes <= dim; col += max_lanes) {
      const Floats values = Wide::load(from + col) * factor;
      const Ints size = reinterpret_cast<Ints>(values) & INT32_MAX;
      lost |= (size >= overflow_bits(format_of<T>)) & (size < overflow_bits(Format::fp32));
      Wide::store(to + col, values);
    }
    for (; col < dim; ++col)
      to[col] = from[col] * factor, held &= !overflows<T>(from[col] * factor);
    for (int i = 0; sizeof(T) == 2 && i < max_lanes; ++i) held &= lost[i] == 0;
    return held;
  }

  const AttentionArgs& args_;
  AttentionSpace space_;
  Faults faults_;
  float exponent_scale_;
  AttentionTile tile_{};
  bool by_key_ = false;
  int lanes_ = 0;
  RowRun other_;
  bool hides_ = false;
  std::uint32_t masks_[2][attention_tile] = {};  // the halves of each query's
  // For each lane.
  alignas(64) float ones_[panel];
  float largest_[panel];
  float sums_[panel];
  float mean_dots_[panel];
  float kept_[panel];  // of the sums, by the last block
};

/// Takes tiles from `next` until there are `count`.
JAGGED_DEFERRED void attend(Target /*target*/, const AttentionArgs& args, AttentionPass pass,
                            const AttentionSpace& space, Index& next, Index count, Faults faults) {
  Attender<> attender(args, space, faults);
  for (Index item = take_next(next); item < count; item = take_next(next)) {
    const AttentionTile tile = args.tile(pass == AttentionPass::by_key, item);
    if (pass == AttentionPass::forward) attender.forward(tile);
    if (pass == AttentionPass::by_query) attender.backward_by_query(tile);
    if (pass == AttentionPass::by_key) attender.backward_by_key(tile);
  }
}
