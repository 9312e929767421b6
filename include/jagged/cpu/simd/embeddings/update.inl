// Applies a rule to the rows of some runs, whose gradients have been summed into a buffer in L1.
//
// Mapping: one row at a time. An fp32 row and all state are updated where they lie; a 16-bit row
//          goes through a buffer.
// Bound:   memory. Weights and state are prefetched some runs ahead.

JAGGED_DEFERRED JAGGED_TARGET JAGGED_NOINLINE void store_narrow(const float* from, std::byte* to,
                                                                Format format, Index dim,
                                                                bool stochastic,
                                                                std::uint64_t seed) {
  if (format == Format::fp16) narrow_row(from, reinterpret_cast<Half*>(to), dim, stochastic, seed);
  if (format == Format::bf16) {
    narrow_row(from, reinterpret_cast<BFloat16*>(to), dim, stochastic, seed);
  }
}

template <class Rule>
JAGGED_TARGET __attribute__((flatten)) void update_runs(const BackwardArgs& shared,
                                                        const Stretch& stretch,
                                                        const RunRows& given, int first, int last,
                                                        float* sums, Index pitch) {
  constexpr int elements = element_states<Rule>, scalars = row_states<Rule>;
  // Locals, which the stores cannot alias.
  const UpdateArgs<Rule> args = static_cast<const UpdateArgs<Rule>&>(shared);
  const Index t = stretch.table, first_term = stretch.first;
  const BoundTable table = given.table;
  const TableState state = given.state;
  const Index* const rows = given.rows;
  const Format format = args.format(table);
  const Index dim = table.dim, row_bytes = dim * element_bytes(format);
  const Index ahead = given.memory.update_rows(row_bytes + dim * size_of<float> * elements);
  const bool to_l1 = given.memory.to_l1;
  const float unscale = 1 / args.loss_scale();
  const std::uint64_t noise = format != Format::fp32 ? args.table_noise(t) : 0;
  float* const widened = sums - pitch;
  const auto place_of = [&](Index run) {
    return args.place(table, state, rows[run], first_term + stretch.starts[run], elements, scalars);
  };

  const Index runs = given.known, lead = lesser(ahead, runs);
  if (first == 0 && row_bytes >= given.memory.opening_row_bytes) {
    for (Index run = lead; run < runs; ++run) prefetch<Cache::l2>(place_of(run).weights, 0);
  }
  // The first call on a stretch begins with prefetches alone.
  for (Index run = first > 0 ? first : -lead; run < last; ++run) {
    if (run + lead < runs) {
      const RowPlace later = place_of(run + lead);
      prefetch_any_row(to_l1, later.weights, 0, 0, row_bytes);
      for (int s = 0; s < elements; ++s)
        prefetch_any_row(to_l1, bytes_of(later.state(s)), 0, 0, dim * size_of<float>);
      for (int s = 0; s < scalars; ++s) prefetch(later.scalars + s * later.scalar_plane, 0);
    }
    if (run < 0) continue;
    const RowPlace place = place_of(run);
    auto* weights = const_cast<float*>(as_floats(Target{}, place.weights, format, dim, widened));
    Row<Rule> row(weights, sums + (run - first) * pitch, place, dim);
    args.apply(row, args.numbers(), unscale);
    args.limit_norm(row);
    if (format == Format::fp32) continue;
    store_narrow(widened, place.weights, format, dim, args.stochastic,
                 state.row_noise(noise, rows[run]));
  }
}

template <class Rule>
UpdateRuns run_updater(Target /*target*/, const UpdateArgs<Rule>& /*args*/) {
#ifdef __CUDA_ARCH__
  return nullptr;  // nvcc's device pass emits no host code, yet would refuse a rule over vectors
#else
  return update_runs<Rule>;
#endif
}
