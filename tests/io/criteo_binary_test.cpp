#include <jagged/files.hpp>

#include "support/backend.hpp"
#include "support/temp_file.hpp"

namespace criteo_binary_test {

using namespace jagged;
using namespace test;

CriteoFiles day(int number) {
  return CriteoFiles::of(recorded_file("day_" + std::to_string(number)));
}

TEST_CASE("TorchRec's files give the batches of their text") {
  const Index batch_size = GENERATE(1, 4, 100);
  const bool in_memory = GENERATE(false, true);
  const auto sizes = GENERATE(std::vector<Index>{}, std::vector<Index>{1000});
  const TempFile both(contents_of(recorded_file("day_0.tsv")) +
                      contents_of(recorded_file("day_1.tsv")));
  CriteoReader text(both.path(), {.batch_size = batch_size,
                                  .num_embeddings_per_feature = sizes,
                                  .empty_cells = EmptyCells::id_zero,
                                  .dense_shift = 2});
  CriteoBinaryReader binary({day(0), day(1)}, {batch_size, sizes, in_memory});
  CHECK(binary.rows() == 9);
  while (const auto expected = text.next()) {
    const auto batch = binary.next();
    REQUIRE(batch);
    CHECK(batch->sparse == expected->sparse);
    CHECK(batch->labels.view().to_vector() == expected->labels.view().to_vector());
    const auto ours = batch->dense.flat(), theirs = expected->dense.flat();
    CHECK(std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end(),
                     [](float a, float b) { return std::abs(a - b) <= 1e-6f; }));
  }
  CHECK(!binary.next());
}

TEST_CASE("multi-hot ids") {
  const TempFolder folder;
  std::filesystem::copy(day(0).dense, folder / "d_dense.npy");
  std::filesystem::copy(day(0).labels, folder / "d_labels.npy");
  std::filesystem::copy(recorded_file("multi_hot.npz"), folder / "d_sparse_multi_hot.npz");
  const CriteoBinaryReader reader({CriteoFiles::of(folder / "d"), day(1)},
                                  {.num_embeddings_per_feature = {1000}});
  const auto batch = reader.read(3, 3).sparse;
  const Index one_hot = CriteoBinaryReader({day(1)}).read(0, 1).sparse["cat_11"][0][0] % 1000;
  CHECK(to_nested(batch["cat_11"]) == Rows<Index>{{109, 110, 111}, {112, 113, 114}, {one_hot}});
  CHECK(reader.read(9, 0).sparse.stride() == 0);
  CHECK_ERROR(IndexError, reader.read(8, 2), "2 from position 8 of 9");
}

TEST_CASE("other types, missing labels, and files that do not go together") {
  const Exec exec;
  const TempFolder folder;
  const CriteoFiles files = CriteoFiles::of(folder / "d");
  Matrix<std::int32_t> ids(exec, 2, 26);
  ids(1, 0) = -1;
  save_npy(exec, files.dense, Matrix<float>(exec, 2, 13));
  save_npy(exec, files.sparse, ids);
  save_npy(exec, files.labels, std::vector<std::int32_t>{-1, -1});
  const CriteoBinaryReader reader({files}, {.num_embeddings_per_feature = {1000}});
  CHECK((!reader.has_labels() && reader.read(0, 2).labels.empty()));
  CHECK(reader.read(0, 2).sparse.values()[1] == 295);
  CHECK(!CriteoBinaryReader({}).next());

  save_npy(exec, files.labels, std::vector<Index>{1, 2});
  CHECK_ERROR(ParseError, CriteoBinaryReader({files}).next(), files.labels, "row 1 has label 2");
  CHECK_ERROR(ShapeError, CriteoBinaryReader({{files.dense, day(0).sparse, files.labels}}),
              "day_0_sparse.npy", "[5, 26]", "[2, 26]");
  CHECK_ERROR(ShapeError, CriteoBinaryReader({{files.sparse, files.dense, files.labels}}),
              "must be fp32 [samples, 13]");
}

}  // namespace criteo_binary_test
