// Our side of the ops/ cases. Ids have 64 bits and offsets 32, as is usual in TorchRec.
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "../../harness/job.hpp"

namespace {

using bench::executor;
using bench::Index;
using jagged::MatrixView;
using jagged::Span;
using Offset = std::int32_t;

jagged::Keys numbered_keys(Index count) {
  std::vector<std::string> names;
  for (Index key = 0; key < count; ++key) names.push_back("k" + std::to_string(key));
  return names;
}

template <class T>
jagged::JaggedView<T, jagged::Host, Offset> view(const T* values, const Offset* offsets, Index bags,
                                                 Index width = 1) {
  return {MatrixView(values, offsets[bags], width), Span(offsets, bags + 1)};
}

}  // namespace

/// The limit of these cases: one memcpy for each thread.
JAGGED_EXPORT bench::Job* make_memcpy(const char* from, Index bytes, char* to) {
  return bench::make_job([=](Index /*input*/) {
    bench::in_equal_parts(bytes, 1, [&](Index first, Index last) {
      std::memcpy(to + first, from + first, static_cast<std::size_t>(last - first));
    });
  });
}

JAGGED_EXPORT bench::Job* make_scan(const Offset* lengths, Index count, Offset* out) {
  return bench::make_job([=](Index /*input*/) {
    jagged::complete_cumsum(executor(), Span(lengths, count), Span(out, count + 1));
  });
}

JAGGED_EXPORT bench::Job* make_permute(const Index* ids, const Offset* offsets, Index bags,
                                       Index keys, const Index* order, Index* out_ids,
                                       Offset* out_offsets) {
  const jagged::KeyedJaggedView batch(numbered_keys(keys), view(ids, offsets, bags));
  const jagged::JaggedOut out(Span(out_ids, offsets[bags]), Span(out_offsets, bags + 1));
  return bench::make_job(
      [=](Index /*input*/) { jagged::permute(executor(), batch, Span(order, keys), out); });
}

JAGGED_EXPORT bench::Job* make_dist_init(const Index* ids, Index count, const Offset* lengths,
                                         Index bags, Index keys, Index world, Index stagger,
                                         Index* out_ids, Offset* out_offsets) {
  const jagged::DistReceived<Index, jagged::Host, Offset> received{
      .world_size = world,
      .lengths = {lengths, bags},
      .values = {ids, count},
      .stride_per_rank = std::vector(static_cast<std::size_t>(world), bags / keys / world)};
  const jagged::JaggedOut out(Span(out_ids, count), Span(out_offsets, bags + 1));
  return bench::make_job([=, names = numbered_keys(keys)](Index /*input*/) {
    jagged::dist_init(executor(), names, received, stagger, out);
  });
}

JAGGED_EXPORT bench::Job* make_bucketize(const Index* ids, const Offset* offsets, Index bags,
                                         Index keys, Index world, Index rows, Index* out_ids,
                                         Offset* out_offsets) {
  const jagged::KeyedJaggedView batch(numbered_keys(keys), view(ids, offsets, bags));
  const auto buckets =
      jagged::Buckets::block(world, std::vector(static_cast<std::size_t>(keys), rows));
  const jagged::JaggedOut out(Span(out_ids, offsets[bags]), Span(out_offsets, world * bags + 1));
  return bench::make_job(
      [=](Index /*input*/) { jagged::bucketize(executor(), batch, buckets, {}, out); });
}

JAGGED_EXPORT bench::Job* make_segment_sum(const float* values, const Offset* offsets, Index bags,
                                           float* out) {
  return bench::make_job([=](Index /*input*/) {
    jagged::segment_sum(executor(), view(values, offsets, bags), Span(out, bags));
  });
}

JAGGED_EXPORT bench::Job* make_to_padded(const float* values, const Offset* offsets, Index bags,
                                         Index width, Index length, float* out) {
  return bench::make_job([=](Index /*input*/) {
    jagged::to_padded(executor(), view(values, offsets, bags, width), length,
                      MatrixView(out, bags, length * width));
  });
}

JAGGED_EXPORT bench::Job* make_from_padded(const float* dense, const Offset* offsets, Index bags,
                                           Index width, Index length, float* out) {
  return bench::make_job([=](Index /*input*/) {
    jagged::from_padded(executor(), MatrixView(dense, bags, length * width),
                        Span(offsets, bags + 1), MatrixView(out, offsets[bags], width));
  });
}

/// Two inputs, of the first and the second half of the keys, to two outputs, of the even and the
/// odd.
JAGGED_EXPORT bench::Job* make_regroup(const float* const* inputs, float* const* outputs,
                                       Index rows, Index keys, const Index* widths) {
  const jagged::Keys names = numbered_keys(keys);
  std::vector<std::string> groups[2];
  for (Index key = 0; key < keys; ++key) groups[key % 2].push_back(names[key]);
  const Index half = keys / 2;
  const jagged::RegroupPlan plan({{names.slice(0, half), Span(widths, half)},
                                  {names.slice(half, half), Span(widths + half, half)}},
                                 {groups[0], groups[1]});
  return bench::make_job([=](Index /*input*/) {
    jagged::regroup<float>(
        executor(), plan,
        {{inputs[0], rows, plan.inputs()[0].size()}, {inputs[1], rows, plan.inputs()[1].size()}},
        {{outputs[0], rows, plan.outputs()[0].size()},
         {outputs[1], rows, plan.outputs()[1].size()}});
  });
}
