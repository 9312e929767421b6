// Our side of the seq/ cases.
#include <memory>

#include <jagged/sequences.hpp>

#include "../../harness/job.hpp"

namespace {

using namespace jagged;
using bench::executor;

JaggedView<float> view(const float* values, const Index* offsets, Index bags, Index width) {
  return {MatrixView(values, offsets[bags], width), Span(offsets, bags + 1)};
}

}  // namespace

/// `arrays` has the queries, keys, values and result; and for a backward pass, the three gradients.
JAGGED_EXPORT bench::Job* make_attention(float* const* arrays, const Index* offsets, Index bags,
                                         Index heads, Index dim, Index causal, Index backward) {
  return bench::make_job([=](Index /*input*/) {
    const auto in = [&](int which) { return view(arrays[which], offsets, bags, heads * dim); };
    const auto out = [&](int which) {
      return MatrixView(arrays[which], offsets[bags], heads * dim);
    };
    const AttentionOptions options{.heads = heads, .causal = causal != 0};
    if (backward == 0) return attention(executor(), in(0), in(1), in(2), out(3), options);
    attention_backward(executor(), in(0), in(1), in(2), out(3), out(4), out(5), out(6), options);
  });
}

/// With `quantized`, of an int8 copy.
JAGGED_EXPORT bench::Job* make_search(const float* weights, Index rows, Index dim, Index quantized,
                                      const float* queries, Index count, Index k, Index* ids,
                                      float* scores) {
  const MatrixView given(weights, rows, dim);
  const Table table =
      quantized != 0 ? quantize(executor(), given, {Format::int8}) : Table<>(given, nullptr);
  const auto offsets = std::make_shared<Buffer<Index>>(executor(), count + 1);
  return bench::make_job([=](Index /*input*/) {
    search(executor(), table, MatrixView(queries, count, dim), k,
           JaggedOut(Span(ids, count * k), *offsets, Span(scores, count * k)));
  });
}

/// `which` is concat, interleave, split, last or repeat. All write to `out`.
JAGGED_EXPORT bench::Job* make_join(Index which, const float* first, const float* second,
                                    const Index* offsets, const Index* cuts, Index bags,
                                    Index width, Index newest, float* out) {
  const auto ends = std::make_shared<Matrix<Index>>(executor(), 2, bags + 1);
  const auto a = view(first, offsets, bags, width), b = view(second, offsets, bags, width);
  Index heads = 0;
  for (Index bag = 0; bag < bags; ++bag) heads += cuts[bag];
  return bench::make_job([=](Index /*input*/) {
    const JaggedOut whole(Span(out, 2 * a.values().size()), ends->view().row(0));
    const JaggedOut rest(Span(out + heads * width, a.values().size()), ends->view().row(1));
    if (which == 0) concat_bags(executor(), {a, b}, whole);
    if (which == 1) interleave_bags(executor(), {a, b}, whole);
    if (which == 2) split_bags(executor(), a, Span(cuts, bags), From::start, whole, rest);
    if (which == 3) last_in_bags(executor(), a, newest, whole);
    if (which == 4)
      repeat_in_bags(executor(), a, MatrixView(second, bags, width),
                     MatrixView(out, a.capacity(), width));
  });
}

JAGGED_EXPORT bench::Job* make_special_lookup(const float* weights, Index rows, Index dim,
                                              Index takes_max, const Index* ids,
                                              const Index* offsets, Index bags, float* out) {
  const TableView table(MatrixView(weights, rows, dim));
  const LookupPlan<Formats<float>> plan(
      executor(), {takes_max != 0 ? table : table.with_padding_id(0)},
      {{"key", 0, takes_max != 0 ? Pooling::max : Pooling::mean}}, {"key"});
  const KeyedJaggedView<Index> batch({"key"},
                                     JaggedView<Index>({ids, offsets[bags]}, {offsets, bags + 1}));
  return bench::make_job(
      [=](Index /*input*/) { pooled_lookup(executor(), plan, batch, MatrixView(out, bags, dim)); });
}
