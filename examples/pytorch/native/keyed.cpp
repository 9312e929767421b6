// The operators that take a batch's keys.
#include "backend.hpp"

namespace jagged_torch {

void bucketize(const Session& session, const Batch& batch, const std::vector<Index>& block_sizes,
               Index buckets, bool keep_ids, const Bucketized& out) {
  const Views views(session);
  std::vector<Index> rows;
  for (const Index size : block_sizes) {
    if (size < 0 || __builtin_mul_overflow(size, buckets, &rows.emplace_back()))
      throw ShapeError("bucketize: a block cannot have " + std::to_string(size) + " rows");
  }
  jagged::BucketizeOptions<Space> options{.keep_ids = keep_ids};
  if (out.positions) options.positions = views.list<Index>("the positions", *out.positions);
  if (out.unbucketize_permute)
    options.unbucketize_permute = views.list<Index>("the permutation", *out.unbucketize_permute);
  const auto weights =
      out.weights ? views.list<float>("the weights", *out.weights) : jagged::Span<float, Space>();
  views.with_batch(numbered_keys(std::ssize(rows)), batch,
                   [&]<class Id>(const jagged::KeyedJaggedView<Id, Space>& keyed) {
                     jagged::bucketize(
                         views.exec, keyed, jagged::Buckets::block(buckets, rows).wrapping(),
                         options,
                         jagged::JaggedOut(views.list<Id>("the result", out.ids),
                                           views.list<Index>("the offsets", out.offsets), weights));
                   });
}

void unique(const Session& session, const Batch& batch, const std::vector<Index>& table_per_key,
            const std::vector<Index>& rows_per_table, const Array& ids, const Array& offsets,
            const Array& inverse) {
  const Views views(session);
  views.with_batch(numbered_keys(std::ssize(table_per_key)), batch,
                   [&]<class Id>(const jagged::KeyedJaggedView<Id, Space>& keyed) {
                     jagged::unique(views.exec, keyed, table_per_key, rows_per_table,
                                    views.list<Id>("the inverse", inverse),
                                    jagged::JaggedOut(views.list<Id>("the result", ids),
                                                      views.list<Index>("the offsets", offsets)));
                   });
}

}  // namespace jagged_torch
