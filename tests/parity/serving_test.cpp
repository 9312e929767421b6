#include <cmath>

#include <jagged/storage.hpp>

#include "support/tables.hpp"
#include "support/temp_file.hpp"

namespace parity_serving_test {

using namespace jagged;
using namespace test;

using Served = EmbeddingBagCollection<AllFormats, Space>;

/// To within `tolerance` of each row's largest value.
bool agree(const Rows<float>& ours, MatrixView<const float> theirs, float tolerance) {
  bool all = std::ssize(ours) == theirs.rows();
  for (Index r = 0; all && r < theirs.rows(); ++r) {
    float largest = 0;
    for (const float x : theirs.row(r)) largest = std::max(largest, std::abs(x));
    all = std::equal(ours[r].begin(), ours[r].end(), theirs.row(r).begin(), theirs.row(r).end(),
                     [&](float a, float b) { return std::abs(a - b) <= tolerance * largest; });
  }
  return all;
}

TEST_CASE("our quantized bytes are those of FBGEMM and PyTorch, and theirs are read in place") {
  const Exec exec = each_executor();
  const ArrayFile file = open_safetensors(recorded_file("quantized.safetensors"));
  const auto rows = file["rows"].table().to(exec);
  const auto batch =
      Batch::from_offsets({"k"}, file["ids"].flat<Index>(), file["offsets"].flat<Index>(),
                          file["weights"].flat<float>())
          .to(exec);
  const Quantization wide{Format::int8, ScaleLayout::fp32_last};
  for (const auto& [name, how] : std::map<std::string, Quantization>{{"fbgemm_8_wide", wide},
                                                                     {"torch_8_wide", wide},
                                                                     {"fbgemm_8", {Format::int8}},
                                                                     {"fbgemm_4", {Format::int4}},
                                                                     {"torch_4", {Format::int4}},
                                                                     {"fbgemm_2", {Format::int2}},
                                                                     {"torch_2", {Format::int2}}}) {
    INFO(name);
    const Table<> mapped = file[name].table(40, how);
    CHECK(mapped.bytes().data() == file[name].bytes().data());
    const auto theirs = mapped.to(exec);
    Rows<int> ours = to_rows<int>(exec, quantize(exec, rows, how).bytes()),
              expected = to_rows<int>(exec, theirs.bytes());
    // FBGEMM's subnormal scale loses these tiny rows; tables/narrowing_test.cpp checks ours.
    for (const int r : name == "fbgemm_8" ? std::vector{5, 6, 8} : std::vector<int>()) {
      CHECK(std::exchange(ours[r], {}) != std::exchange(expected[r], {}));
    }
    CHECK(ours == expected);
    if (file.contains(name + ".values")) {
      CHECK(agree(to_rows(exec, dequantize(exec, theirs)), file[name + ".values"].matrix<float>(),
                  0));
    }
    if (file.contains(name + ".pooled")) {
      const Served served(exec, {{"k", 24, 40}}, {theirs});
      CHECK(agree(to_rows(exec, served.forward(exec, batch).values()),
                  file[name + ".pooled"].matrix<float>(), 1e-5f));
    }
  }
}

const std::vector<TableConfig>& torchrec_configs() {
  static const std::vector<TableConfig> configs{
      {"a", 10, 16}, {"b", 10, 16, {}, Pooling::mean}, {"c", 10, 16}, {"d", 10, 16}};
  return configs;
}

StateDictOptions torchrec_formats() {
  return {.quantization = {torchrec_rows(Format::int8), torchrec_rows(Format::int4),
                           torchrec_rows(Format::int2), torchrec_rows(Format::fp16)}};
}

TEST_CASE("TorchRec's state_dicts give TorchRec's outputs") {
  const Exec exec = each_executor();
  const std::string kind = GENERATE("float", "fused", "split");
  const ArrayFile file = open_safetensors(recorded_file("torchrec_" + kind + ".safetensors"));
  const auto batch = Batch::from_lengths({"a", "b", "c", "d"}, file["ids"].flat<Index>(),
                                         file["lengths"].flat<Index>())
                         .to(exec);
  std::vector<Table<Space>> tables;
  for (const Table<>& table : state_dict_tables(file, torchrec_configs(), torchrec_formats())) {
    tables.push_back(table.to(exec));
  }
  const Served served(exec, torchrec_configs(), tables);
  CHECK(agree(to_rows(exec, served.forward(exec, batch).values()), file["pooled"].matrix<float>(),
              1e-6f));

  EmbeddingBagCollection<float, Space> trainable(exec, torchrec_configs());
  load_state_dict(exec, file, trainable, torchrec_formats());
  CHECK(agree(to_rows(exec, trainable.forward(exec, batch).values()),
              file["pooled"].matrix<float>(), 1e-6f));
}

TEST_CASE("quantizing TorchRec's floats gives its inference rows") {
  const Exec exec = make_executor();
  const auto tables = [](const std::string& kind) {
    return state_dict_tables(open_safetensors(recorded_file("torchrec_" + kind + ".safetensors")),
                             torchrec_configs(), torchrec_formats());
  };
  const auto floats = tables("float"), fused = tables("fused");
  for (Index t = 0; t < 4; ++t) {
    const auto ours = quantize(exec, floats[t].to(exec), torchrec_formats().quantization[t]);
    CHECK(ours.row_bytes() == fused[t].row_bytes());
    CHECK(to_rows<int>(exec, ours.bytes()) == to_rows<int>(exec, fused[t].to(exec).bytes()));
  }
}

TEST_CASE("a state_dict that does not fit is refused by name") {
  const ArrayFile floats = open_safetensors(recorded_file("torchrec_float.safetensors"));
  const ArrayFile fused = open_safetensors(recorded_file("torchrec_fused.safetensors"));
  const std::string tensor = "tensor 'sparse.embedding_bags.a.weight'";
  CHECK_ERROR(ShapeError, state_dict_tables(floats, {{"a", 11, 16}}), floats.path(), tensor,
              "fp32 [10, 16]", "11 x 16");
  CHECK_ERROR(KeyError, state_dict_tables(floats, {{"z", 10, 16}}), floats.path(),
              "embedding_bags.z.weight");
  CHECK_ERROR(KeyError, state_dict_tables(floats, {{"a", 10, 16}}, {.prefix = "dense."}),
              "'dense.embedding_bags.a");
  CHECK_ERROR(ShapeError, state_dict_tables(fused, {{"a", 10, 16}}), tensor,
              "needs its Quantization");
  CHECK_ERROR(
      ShapeError,
      state_dict_tables(fused, {{"a", 10, 16}}, {.quantization = {torchrec_rows(Format::int4)}}),
      tensor, "rows of 32 bytes");

  const Exec exec = make_executor();
  EmbeddingBagCollection<float, Space> tables(exec,
                                              {{"a", 10, 16, {}, Pooling::sum, 0}, {"b", 3, 16}});
  CHECK_ERROR(ShapeError, load_state_dict(exec, floats, tables), "embedding_bags.b.weight");
  CHECK(to_rows(exec, tables.weights("a")) == Rows<float>(10, std::vector<float>(16)));

  const TempFolder folder;
  save_safetensors(exec, folder / "two",
                   {{"x.embeddings.a.weight", tables.weights("a")},
                    {"y.embedding_bags.a.weight", tables.weights("a")}});
  CHECK_ERROR(KeyError, state_dict_tables(open_safetensors(folder / "two"), {{"a", 10, 16}}),
              "could be any of", "prefix");
  CHECK(state_dict_tables(open_safetensors(folder / "two"), {{"a", 10, 16}}, {.prefix = "x."})
            .size() == 1);
}

TEST_CASE("the hash is XXH64") {
  const Exec exec = each_thread_count();
  const ArrayFile file = open_safetensors(recorded_file("exports.safetensors"));
  constexpr Index rows = INT64_MAX - 24;
  constexpr std::uint64_t seed = (1ULL << 63) + 12345;
  const auto text = file["hash.text"].flat<std::uint8_t>();
  Rows<std::uint8_t> prefixes;
  for (Index size = 0; size <= text.size(); ++size)
    prefixes.push_back(text.subspan(0, size).to_vector());
  const auto strings = from_nested(prefixes).to(exec);
  Buffer<Index, Space> out(exec, strings.size());
  hash_strings(exec, strings, rows, out, seed);
  CHECK(to_vector(exec, out) == file["hash.prefixes"].flat<Index>().to_vector());
  CHECK(hash_to_row(std::string(text.begin(), text.end()), rows, seed) ==
        to_vector(exec, out).back());

  auto batch =
      Batch::from_lengths({"a", "b"}, file["hash.ids"].flat<Index>(), {5, 0, 0, 1}).to(exec);
  hash_ids(exec, batch, {rows, 10}, batch.mutable_values());
  auto expected = file["hash.rows"].flat<Index>().to_vector();
  CHECK(hash_to_row(std::int32_t{-1}, rows) == expected[2]);
  expected.back() = hash_to_row(123456789, 10);
  CHECK(to_vector(exec, batch.values()) == expected);

  Buffer<std::int32_t, Space> narrow(exec, 6);
  CHECK_ERROR(ShapeError, hash_ids(exec, batch, {rows, 10}, narrow), "output's type");
  CHECK_ERROR(ShapeError, hash_strings(exec, strings, 0, out), "0 rows");
}

}  // namespace parity_serving_test
