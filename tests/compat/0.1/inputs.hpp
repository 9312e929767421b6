// Criteo, Arrow and DLPack.
#pragma once

#include <fstream>
#include <string>

#include <jagged/arrow.hpp>
#include <jagged/dlpack.hpp>
#include <jagged/files.hpp>

#include "expect.hpp"

namespace compat {

inline void use_criteo(const cpu::Executor& exec, const std::string& folder) {
  std::ofstream(folder + "/day.tsv")
      << "1\t5" << std::string(criteo_dense_features, '\t') << "0000000b\n";
  int warnings = 0;
  CriteoReader text(folder + "/day.tsv",
                    CriteoOptions{.batch_size = 8,
                                  .num_embeddings_per_feature = {10},
                                  .empty_cells = EmptyCells::id_zero,
                                  .dense = DenseTransform::none,
                                  .columns = CriteoColumns::label,
                                  .on_warning = [&](const std::string& /*text*/) { ++warnings; },
                                  .dense_shift = 0});
  const CriteoBatch batch = text.next().value();
  EXPECT(is(batch.labels, {1}) && batch.dense(0, 0) == 5 && is(batch.sparse["cat_0"][0], {1}) &&
         batch.sparse.keys() == criteo_keys());
  const CriteoTotals totals = text.totals();
  EXPECT(totals.rows == 1 && totals.clicks == 1 && totals.ids == 1 && totals.id_sum == 11 &&
         totals.padded_rows == 1);
  EXPECT(text.has_labels() && !text.next() && warnings == 1 &&
         CriteoReader::max_line_bytes >= 65536);
  const CriteoOptions usual;
  EXPECT(usual.empty_cells == EmptyCells::empty_bag && usual.dense == DenseTransform::log1p &&
         usual.columns == CriteoColumns::detect);
  EXPECT(CriteoColumns::none != CriteoColumns::id &&
         CriteoColumns::id != CriteoColumns::id_and_label);

  const CriteoFiles day = CriteoFiles::of(folder + "/day");
  save_npy(exec, day.labels, batch.labels);
  save_npy(exec, day.dense, batch.dense);
  save_npy(exec, day.sparse, MatrixView(batch.sparse.values().data(), 1, criteo_sparse_features));
  CriteoBinaryReader binary(
      {day},
      CriteoBinaryOptions{.batch_size = 8, .num_embeddings_per_feature = {10}, .in_memory = true});
  EXPECT(binary.rows() == 1 && binary.has_labels() && binary.next()->sparse == batch.sparse &&
         is(binary.read(0, 1).labels, {1}));
}

inline void use_arrow() {
  const std::int64_t ids[] = {4, 5};
  const void* buffers[] = {nullptr, ids};
  ArrowSchema type{"l", "item", nullptr, 0, 0, nullptr, nullptr, [](ArrowSchema*) {}, nullptr};
  ArrowArray column{2, 0, 0, 2, 0, buffers, nullptr, nullptr, [](ArrowArray*) {}, nullptr};
  const ArrowBags<std::int64_t, std::int32_t> bags = from_arrow(type, column);
  EXPECT(is(bags[1], {5}) && bags.values().data() == ids && !bags.is_in_place());
  EXPECT(ArrowBags<std::int64_t, std::int32_t>(bags, nullptr).is_in_place());

  ArrowSchema* types = &type;
  ArrowArray* columns = &column;
  const ArrowSchema schema{"+s", "", nullptr, 0, 1, &types, nullptr, type.release, nullptr};
  const ArrowArray batch{2, 0, 0, 1, 1, buffers, &columns, nullptr, column.release, nullptr};
  EXPECT(keyed_from_arrow(schema, batch, Keys{"item"}) ==
         Batch::from_lengths({"item"}, {4, 5}, {1, 1}));
}

inline void use_dlpack() {
  const auto owner = std::make_shared<Buffer<float>>(List<float>{1, 2});
  DLManagedTensor* const tensor = to_dlpack(*owner, owner);
  EXPECT(is(span_from_dlpack<const float>(tensor->dl_tensor), {1, 2}) &&
         matrix_from_dlpack<float, Host>(tensor->dl_tensor).rows() == 2);
  EXPECT(table_from_dlpack(tensor->dl_tensor, "t").format() == Format::fp32);
  tensor->deleter(tensor);
}

}  // namespace compat
