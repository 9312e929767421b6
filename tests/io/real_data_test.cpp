// The public Criteo samples that docs/testing.md lists, against independent counts of their cells.
#include <cstdlib>

#include <jagged/jagged.hpp>

#include "support/catch.hpp"

namespace real_data_test {

using namespace jagged;

CriteoReader open(const std::string& name, Index batch_size) {
  const char* const folder = std::getenv("JAGGED_DATA_DIR");
  if (folder == nullptr || *folder == '\0') test::skip_all("JAGGED_DATA_DIR is not set");
  return CriteoReader(folder + ("/criteo/" + name),
                      {.batch_size = batch_size, .dense = DenseTransform::none});
}

TEST_CASE("every sample file has its known totals") {
  struct Known {
    const char* name;
    Index rows, clicks, ids, id_sum, dense_sum;
  };
  for (const Known& known :
       {Known{"kaggle_train_7200.tsv", 7200, 1549, 165865, 323443930872265, 120372775},
        {"kaggle_dev_409.tsv", 409, 93, 9396, 18048248649602, 8068185},
        {"kaggle_eval_391.tsv", 391, 86, 9072, 17644586079547, 5175877},
        {"terabyte_day11_3000.tsv", 3000, 92, 71792, 154048006973151, 64080942},
        {"kaggle_unlabelled_100.tsv", 100, 0, 2277, 4445040209662, 1066854},
        {"kaggle_header_200.csv", 200, 49, 4627, 9004133936339, 3325541},
        {"kaggle_id_header_crlf_1999.csv", 1999, 418, 45836, 88994009826907, 28825667}}) {
    CAPTURE(known.name);
    CriteoReader reader = open(known.name, 128);
    Index id_sum = 0, dense_sum = 0;
    while (const auto batch = reader.next()) {
      for (const Index id : batch->sparse.values()) id_sum += id;
      for (const float x : batch->dense.flat()) dense_sum += static_cast<Index>(x);
    }
    CHECK(reader.has_labels() == (known.clicks > 0));
    CHECK(reader.totals().rows == known.rows);
    CHECK(reader.totals().clicks == known.clicks);
    CHECK(reader.totals().ids == known.ids);
    CHECK(id_sum == known.id_sum);
    CHECK(dense_sum == known.dense_sum);
  }
}

TEST_CASE("the file that lost its trailing tabs equals another copy of its rows") {
  CriteoReader reader = open("kaggle_short_rows_1000.tsv", 1000);
  const auto padded = reader.next().value(),
             whole = open("kaggle_id_header_crlf_1999.csv", 1000).next().value();
  CHECK(reader.totals().padded_rows == 498);
  CHECK((padded.labels.view().to_vector() == whole.labels.view().to_vector()));
  CHECK((padded.dense.flat().to_vector() == whole.dense.flat().to_vector()));
  CHECK((padded.sparse.values().to_vector() == whole.sparse.values().to_vector()));
  CHECK((padded.sparse.offsets().to_vector() == whole.sparse.offsets().to_vector()));
}

}  // namespace real_data_test
