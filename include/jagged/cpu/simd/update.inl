// Sums the runs of a stretch of terms, and applies a rule to the row of each.
//
// Mapping: one row at a time. Its gradient is summed into a buffer in L1. An fp32 row and all state
//          are updated where they lie; a 16-bit row goes through a second buffer.
// Bound:   memory. Gradient, weight and state rows are prefetched some terms ahead.

/// `sums` becomes the sum of a whole stretch.
template <std::same_as<Target> T>
JAGGED_TARGET void sum_stretch(T target, const Stretch& stretch, const Reading& how, float* sums) {
  const AddRows add = row_adder(target, how);
  const Index bytes = how.dim * element_bytes(how.format);
  const auto ahead = static_cast<int>(terms_ahead(bytes));
  for (int i = 0, fetched = 0; i < stretch.count; i += tuning::terms_per_slice) {
    const int count = lesser(stretch.count - i, tuning::terms_per_slice);
    for (; fetched < lesser(i + count + ahead, stretch.count); ++fetched) {
      prefetch_any_row(stretch.addends[fetched].row, 0, 0, bytes);
    }
    add(stretch.addends + i, count, how, i == 0, sums);
  }
}

/// `workspace` has room for two rows of floats, `pitch` apart.
template <std::same_as<Target> T>
JAGGED_TARGET void update_stretch(T target, const BackwardArgs& args, const RowUpdate rule,
                                  const Stretch& stretch, const Reading& how, float* workspace,
                                  Index pitch) {
  const Index t = stretch.table;
  const BoundTable table = args.terms.tables[t];
  const Format format = args.format(table);
  const Index dim = table.dim, row_bytes = dim * element_bytes(format);
  const Index gradient_bytes = dim * element_bytes(how.format);
  const auto ahead =
      static_cast<int>(terms_ahead(row_bytes + dim * size_of<float> * rule.element_states));
  const AddRows add = row_adder(target, how);
  const float unscale = 1 / args.loss_scale();
  const int count = stretch.count;
  float* const sums = workspace;
  float* const widened = workspace + pitch;
  const TableState state = args.states != nullptr ? args.states[t] : TableState{};
  const auto place_of = [&](int i) {
    return args.place(table, state, stretch.rows[i], stretch.first + i, rule.element_states,
                      rule.row_states);
  };

  for (int first = 0, fetched = 0; first < count;) {
    const Index row = stretch.rows[first];
    int last = first;
    while (last < count && stretch.rows[last] == row) {
      const int from = last++;
      while (last < lesser(from + tuning::terms_per_slice, count) && stretch.rows[last] == row)
        ++last;
      for (; fetched < lesser(last + ahead, count); ++fetched) {
        prefetch_any_row(stretch.addends[fetched].row, 0, 0, gradient_bytes);
        if (fetched > 0 && stretch.rows[fetched] == stretch.rows[fetched - 1]) continue;
        const RowPlace later = place_of(fetched);
        prefetch_any_row(later.weights, 0, 0, row_bytes);
        for (int s = 0; s < rule.element_states; ++s) {
          prefetch_any_row(
              reinterpret_cast<const std::byte*>(later.elements + s * later.element_plane), 0, 0,
              dim * size_of<float>);
        }
        for (int s = 0; s < rule.row_states; ++s)
          __builtin_prefetch(later.scalars + s * later.scalar_plane);
      }
      add(stretch.addends + from, last - from, how, from == first, sums);
    }
    for (Index p = 0; last == count && p < stretch.num_partials; ++p) {
      const Addend partial{
          reinterpret_cast<const std::byte*>(stretch.partials + p * stretch.partial_stride), 1};
      row_adder(target, {Format::fp32, dim, 0})(&partial, 1, how, false, sums);
    }

    const RowPlace place = place_of(first);
    auto* const halves = reinterpret_cast<Half*>(place.weights);
    auto* const bfloats = reinterpret_cast<BFloat16*>(place.weights);
    if (format == Format::fp16) widen_row(halves, widened, dim);
    if (format == Format::bf16) widen_row(bfloats, widened, dim);
    rule.apply(args, place,
               format == Format::fp32 ? reinterpret_cast<float*>(place.weights) : widened, sums,
               dim, unscale);
    if (format != Format::fp32) {
      const std::uint64_t seed = args.noise(t, row);
      if (format == Format::fp16) narrow_row(widened, halves, dim, args.stochastic, seed);
      if (format == Format::bf16) narrow_row(widened, bfloats, dim, args.stochastic, seed);
    }
    first = last;
  }
}
