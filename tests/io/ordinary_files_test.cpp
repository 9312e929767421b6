// What NumPy and gzip ordinarily write opens.
#include <jagged/storage.hpp>

#include "support/tables.hpp"
#include "support/temp_file.hpp"

namespace ordinary_files_test {

using namespace jagged;
using namespace test;
using namespace std::string_literals;

std::string npy(const std::string& descr, bool fortran, const std::string& shape,
                const auto& elements) {
  std::string header = "{'descr': '" + descr +
                       "', 'fortran_order': " + (fortran ? "True" : "False") +
                       ", 'shape': " + shape + ", }";
  header.resize(117, ' ');
  return std::string("\x93NUMPY\1\0\x76\0", 10) + header + "\n" +
         std::string(reinterpret_cast<const char*>(elements.data()),
                     elements.size() * sizeof elements[0]);
}

TEST_CASE("a table of doubles loads through a copy") {
  const Exec exec;
  const std::vector<double> doubles{1, 2, 0.1, 1e5};
  const TempFile file(npy("<f8", false, "(2, 2)", doubles));
  const StoredArray array = open_npy(file.path());
  const Rows<float> expected{{1, 2}, {0.1f, 1e5f}};
  CHECK_ERROR(ShapeError, array.table(), "converted(format).table()");
  CHECK(to_rows(exec, dequantize(exec, array.converted(Format::fp32).table())) == expected);
  CHECK(array.converted(Format::bf16).table().format() == Format::bf16);
  CHECK_ERROR(ValueError, array.converted(Format::fp16), "row 1 is beyond fp16");

  save_safetensors(exec, file.path(),
                   {{"embedding_bags.t.weight", MatrixView(doubles.data(), 2, 2)}});
  EmbeddingBagCollection<float> tables(exec, {{"t", 2, 2}});
  CHECK_ERROR(ShapeError, state_dict_tables(open_safetensors(file.path()), tables.configs()),
              "load_state_dict");
  load_state_dict(exec, open_safetensors(file.path()), tables);
  CHECK(to_rows(exec, tables.weights("t")) == expected);
}

TEST_CASE("Fortran order, big-endian numbers and a second array after the first all read") {
  const auto read = [](const std::string& bytes) {
    const StoredArray array = open_npy(TempFile(bytes).path());
    return array.flat<std::int16_t>().to_vector();
  };
  using Numbers = std::vector<std::int16_t>;
  const Numbers counting{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  Numbers by_column{0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11};
  CHECK(read(npy("<i2", true, "(2, 3, 2)", by_column)) == counting);
  for (auto& number : by_column) number = static_cast<std::int16_t>(number << 8);
  CHECK(read(npy(">i2", true, "(2, 3, 2)", by_column)) == counting);
  CHECK(read(npy(">i2", false, "(1,)", Numbers{0x0102})) == Numbers{0x0201});
  CHECK(read(npy("<i2", true, "(3, 0, 2)", Numbers{})).empty());
  CHECK(read(npy("<i2", false, "(12,)", counting) + npy("<i2", false, "(12,)", by_column)) ==
        counting);
}

TEST_CASE("a quantized export opens with no layout given, and refuses another") {
  const Exec exec;
  const TempFolder folder;
  const EmbeddingBagCollection<float> trained(exec, {{"t", 5, 12}});
  for (const Quantization& how : {Quantization{},
                                  {Format::int4, ScaleLayout::fp16_first, 16},
                                  {Format::int2, ScaleLayout::fp32_last}}) {
    const auto tables = quantize_tables(exec, trained.tables(), how);
    save_state_dict(exec, folder / "q",
                    EmbeddingBagCollection<AllFormats>(exec, trained.configs(), tables));
    const ArrayFile file = open_safetensors(folder / "q");
    for (const StateDictOptions& options :
         {StateDictOptions{}, {.quantization = {{how.format, how.layout, 64}}}}) {
      CHECK(
          to_rows(exec, dequantize(exec, state_dict_tables(file, trained.configs(), options)[0])) ==
          to_rows(exec, dequantize(exec, tables[0])));
    }
    CHECK_ERROR(
        ShapeError,
        state_dict_tables(file, trained.configs(), {.quantization = {torchrec_rows(Format::int8)}}),
        "it was saved as "s + to_string(how.format), "not as int8 fp16_first");
  }
}

#ifdef JAGGED_ZLIB
TEST_CASE("a compressed .npz reads with zlib, and names the component without it") {
  const std::string path = recorded_file("compressed.npz");
  const ArrayFile file = open_npz(path);
  REQUIRE(!file.names().empty());
  const std::string name = file.names()[0];

  const std::string good = contents_of(path);
  const auto with_size = [&](int change) {
    std::string bytes = good;
    char& size = bytes[bytes.find("PK\1\2") + (change > 100 ? 27 : 24)];
    size = static_cast<char>(size + change);
    return open_npz(TempFile(bytes).path())[name];
  };
  CHECK_ERROR(ParseError, with_size(-1), "inflates past its declared size");
  CHECK_ERROR(ParseError, with_size(1), "less than its declared size");
  CHECK_ERROR(ParseError, with_size(120), "cannot inflate to its declared");

  const auto* const linked = std::exchange(detail::zlib, nullptr);
  CHECK_ERROR(ParseError, open_npz(path), "jagged::zlib");
  detail::zlib = linked;
}

TEST_CASE("a gzipped log gives the rows of the plain one, and one that is cut off an error") {
  const TempFolder folder;
  const std::string text = contents_of(recorded_file("day_0.tsv"));
  gzFile packed = gzopen((folder / "day.gz").c_str(), "wb");
  gzwrite(packed, text.data(), static_cast<unsigned>(text.size()));
  gzclose(packed);
  CHECK(CriteoReader(folder / "day.gz").next()->sparse ==
        CriteoReader(recorded_file("day_0.tsv")).next()->sparse);
  const std::string bytes = contents_of(folder / "day.gz");
  for (const std::size_t size : {bytes.size() / 2, bytes.size() - 1}) {
    CHECK_ERROR(ParseError, CriteoReader(TempFile(bytes.substr(0, size)).path()).next(), "cut off");
  }
}
#endif

}  // namespace ordinary_files_test
