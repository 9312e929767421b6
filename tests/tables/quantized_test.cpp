#include <cmath>
#include <limits>

#include "support/reference.hpp"
#include "support/tables.hpp"

namespace quantized_test {

using namespace jagged;
using namespace test;

using Plan = LookupPlan<AllFormats, Space>;
using Served = EmbeddingBagCollection<AllFormats, Space>;
constexpr Format formats[] = {Format::int8, Format::int4, Format::int2};
constexpr ScaleLayout layouts[] = {ScaleLayout::fp16_last, ScaleLayout::fp32_last,
                                   ScaleLayout::fp16_first};

Matrix<float, Space> matrix_of(const Exec& exec, const Rows<float>& rows, Index dim) {
  return {to_backend(exec, reference::flatten(rows)), std::ssize(rows), dim};
}

/// A table packed bit by bit, with no help from the library, whose sums are exact.
struct Packed {
  /// With no layout, the scales lie apart.
  Packed(const Exec& exec, reference::Random& random, Format format,
         std::optional<ScaleLayout> layout, Index dim, Index skew)
      : values(7, std::vector<float>(dim)) {
    const Index bits = bits_per_value(format), code_bytes = dim * bits / 8;
    const Index each = layout == ScaleLayout::fp32_last ? 4 : 2, size = code_bytes + 2 * each;
    const Index codes_at = layout == ScaleLayout::fp16_first ? 4 : 0;
    std::vector<std::uint8_t> all(skew + 7 * size);
    for (Index r = 0; r < 7; ++r) {
      std::uint8_t* const row = &all[skew + r * size];
      const float pair[] = {static_cast<float>(random.between(1, 4)) / 8, random.exact()};
      const Half halves[] = {pair[0], pair[1]};
      std::memcpy(row + (codes_at > 0 ? 0 : code_bytes),
                  each == 4 ? static_cast<const void*>(pair) : halves, 2 * each);
      for (Index c = 0; c < dim; ++c) {
        const Index code = random.below(1 << bits);
        row[codes_at + c * bits / 8] |= static_cast<std::uint8_t>(code << (c * bits % 8));
        values[r][c] = pair[0] * static_cast<float>(code) + pair[1];
      }
    }
    bytes = to_backend(exec, all);
    const MatrixView<const std::uint8_t, Space> rows(bytes.data() + skew, 7, size);
    view = layout ? TableView<Space>(rows, dim, Quantization{format, *layout})
                  : TableView<Space>(rows.block(0, 0, 7, code_bytes), dim, format,
                                     rows.block(0, code_bytes, 7, 2),
                                     rows.block(0, code_bytes + 2, 7, 2));
  }

  Rows<float> values;
  Buffer<std::uint8_t, Space> bytes;
  std::optional<TableView<Space>> view;
};

TEST_CASE("quantized tables of every width, layout and alignment are pooled in one call") {
  const Exec exec = each_executor();
  const bool weighted = GENERATE(false, true);
  reference::Random random(1);
  std::vector<Packed> packed;
  std::vector<TableView<Space>> tables;
  std::vector<Feature> features;
  for (const Format format : formats) {
    for (const Index bytes : {1, 2, 3, 4, 5, 8, 9, 16, 17, 27, 32, 33, 64, 75, 128, 136, 261}) {
      for (Index kind = 0; kind < 4; ++kind) {
        packed.emplace_back(exec, random, format,
                            kind < 3 ? std::optional(layouts[kind]) : std::nullopt,
                            bytes * 8 / bits_per_value(format), random.below(2) * random.below(8));
        features.push_back({"k", std::ssize(tables), kind == 1 ? Pooling::mean : Pooling::sum});
        tables.push_back(*packed.back().view);
      }
    }
  }
  const Rows<Index> bags{{}, {6}, {0, 1, 2, 3, 4, 5, 6, 6}, {}, {3, 0}};
  const Rows<float> weights{{}, {2}, {1, 0.5, -1, 0, 1, 1, 2, 1}, {}, {0.25, 1}};
  const auto ids = reference::flatten(bags), lengths = reference::lengths(bags);
  const Batch batch = weighted
                          ? Batch::from_lengths({"k"}, ids, lengths, reference::flatten(weights))
                          : Batch::from_lengths({"k"}, ids, lengths);
  const Plan plan(exec, tables, features, batch.keys());
  const Rows<float> out = to_rows(exec, pooled_lookup(exec, plan, batch.to(exec)).values());

  for (Index t = 0; t < std::ssize(tables); ++t) {
    CAPTURE(t, tables[t].dim());
    CHECK(to_rows(exec, dequantize(exec, tables[t])) == packed[t].values);
    for (Index b = 0; b < std::ssize(bags); ++b) {
      const auto expected = reference::pool(packed[t].values, tables[t].dim(), bags[b],
                                            weighted ? weights[b] : std::vector<float>(),
                                            features[t].pooling == Pooling::mean);
      CHECK(std::equal(expected.begin(), expected.end(), out[b].begin() + plan.columns().first(t)));
    }
  }
}

TEST_CASE("no step of decoding overflows or underflows before the sum itself would") {
  const Exec exec = each_executor();
  reference::Random random(3);
  const float weight = GENERATE(0x1p120f, 0x1p-136f);
  const Batch batch = Batch::from_lengths({"k"}, {1}, {1}, {weight});
  for (const Format format : formats) {
    const Packed table(exec, random, format, ScaleLayout::fp16_last, 128, 0);
    const Plan plan(exec, {*table.view}, {{"k"}}, batch.keys());
    const auto out = to_rows<double>(exec, pooled_lookup(exec, plan, batch.to(exec)).values());
    CHECK(out[0] == reference::pool(table.values, 128, {1}, {weight}, false));
  }
}

TEST_CASE("long bags of quantized rows keep their biases") {
  const Exec exec = each_executor();
  reference::Random random(2);
  Rows<Index> bags(40);
  for (auto& bag : bags) {
    bag.resize(random.below(4) == 0 ? random.below(1500) : random.below(3));
    for (Index& id : bag) id = random.below(7);
  }
  const auto batch = Batch::from_lengths({"k"}, reference::flatten(bags), reference::lengths(bags));
  for (const Format format : formats) {
    const Packed table(exec, random, format, ScaleLayout::fp16_last, 16, 0);
    const Plan plan(exec, {*table.view}, {{"k"}}, batch.keys());
    const auto out = to_rows<double>(exec, pooled_lookup(exec, plan, batch.to(exec)).values());
    for (Index b = 0; b < 40; ++b)
      CHECK(out[b] == reference::pool(table.values, 16, bags[b], {}, false));
  }
}

TEST_CASE("sequences come from tables of mixed formats") {
  const Exec exec = each_executor();
  const Index dim = GENERATE(4, 12, 136);
  reference::Random random(3);
  std::vector<Packed> packed;
  std::vector<Table<Space>> tables;
  std::vector<TableConfig> configs;
  Rows<float> expected;
  for (Index t = 0; t < 4; ++t) {
    const Packed& made = packed.emplace_back(
        exec, random, formats[t % 3], t < 3 ? std::optional(layouts[t]) : std::nullopt, dim, t % 2);
    tables.push_back(Table<Space>(*made.view, nullptr).to(exec));
    configs.push_back({.name = std::to_string(t), .rows = 7, .dim = dim, .features = {"k"}});
    expected.insert(expected.end(), {made.values[6], std::vector<float>(dim), made.values[0]});
  }
  packed.clear();  // the tables are copies
  const EmbeddingCollection<AllFormats, Space> served(exec, configs, tables,
                                                      {.bad_ids = BadIds::skip});
  const auto rows = served.forward(exec, Batch::from_lengths({"k"}, {6, 7, 0}, {2, 1}).to(exec));
  CHECK(to_rows(exec, rows.bags().value_rows()) == expected);
  CHECK(exec.take_skipped_id_count() == 4);
}

TEST_CASE("case 9, quantized: ids outside the table") {
  const Exec exec = each_executor();
  const auto weights =
      matrix_of(exec, {{0, 1, 2, 3}, {4, 5, 6, 7}, {0, 0, 0, 3}, {100, 101, 102, 103}}, 4);
  const Quantization how{Format::int2};
  const auto both = quantize(exec, weights, how);
  const TableView<Space> first(both.bytes().block(0, 0, 3, 5), 4, how, "A");
  for (const Index bad : {3, -1}) {
    const auto batch = Batch::from_lengths({"k"}, {1, bad}, {2}).to(exec);
    const std::string cause =
        "position 1 in its bag: id " + std::to_string(bad) + " is outside the table's 3 rows";
    CHECK_KERNEL_ERROR(exec, IndexError,
                       pooled_lookup(exec, Plan(exec, {first}, {{"k"}}, {"k"}), batch), "'A'",
                       cause);
    CHECK_KERNEL_ERROR(
        exec, IndexError,
        sequence_lookup(exec, Plan(exec, {first}, {{"k", 0, Pooling::none}}, {"k"}), batch), cause);
    const Plan lenient(exec, {first}, {{"k"}}, {"k"}, BadIds::skip);
    CHECK(to_rows(exec, pooled_lookup(exec, lenient, batch).values()) == Rows<float>{{4, 5, 6, 7}});
    CHECK(exec.take_skipped_id_count() == 1);
  }
}

TEST_CASE("case 15: flat rows, and rows that are not finite") {
  const Exec exec = each_thread_count();
  Rows<float> rows{{0, 0, 0, 0}, {2.5, 2.5, 2.5, 2.5}, {-4, -3, -2, -1}};
  const auto good = matrix_of(exec, rows, 4);
  const Rows<int> codes{{0, 85, 170, 255}, {0x50, 0xfa}, {0xe4}};
  for (Index f = 0; f < 3; ++f) {
    for (const ScaleLayout layout : layouts) {
      const Quantization how{formats[f], layout, 16};
      const auto table = quantize(exec, good, how);
      const auto back = to_rows(exec, dequantize(exec, table));
      CHECK((back[0] == rows[0] && back[1] == rows[1]));
      for (Index c = 0; c < 4; ++c) CHECK(std::abs(back[2][c] - rows[2][c]) <= 0.001f);
      const auto bytes = to_rows<int>(exec, table.bytes());
      CHECK(std::equal(codes[f].begin(), codes[f].end(),
                       bytes[2].begin() + (layout == ScaleLayout::fp16_first ? 4 : 0)));

      for (const float special : {std::nanf(""), -std::numeric_limits<float>::infinity()}) {
        const auto bad = matrix_of(exec, {rows[0], {1, special, 2, 3}, rows[2]}, 4);
        Matrix<std::uint8_t, Space> out(exec, 3, 16);
        fill(exec, out, 0xff);
        CHECK_KERNEL_ERROR(exec, ValueError, quantize(exec, {bad, "t"}, how, out),
                           "table 't': row 1 holds an infinity or a NaN");
        auto expected = bytes;
        expected[1].clear();
        for (auto& row : expected) row.resize(16);
        CHECK(to_rows<int>(exec, out) == expected);
      }
    }
  }

  rows = {std::vector<float>(32, 1)};
  rows[0][20] = std::nanf("");
  const auto wide = matrix_of(exec, rows, 32),
             huge = matrix_of(exec, {{-7e4, 0}, {-3e38f, 3e38f}}, 2);
  CHECK_KERNEL_ERROR(exec, ValueError, quantize(exec, wide, {}), "row 0 holds");
  CHECK_KERNEL_ERROR(exec, ValueError, quantize(exec, huge.view().block(0, 0, 1, 2), {}),
                     "row 0 is beyond fp16");
  CHECK_KERNEL_ERROR(exec, ValueError, quantize(exec, huge, {Format::int8, ScaleLayout::fp32_last}),
                     "row 1 is beyond fp32");
}

TEST_CASE("a trained collection is quantized table by table") {
  const Exec exec = make_executor();
  const EmbeddingBagCollection<Half, Space> trained(
      exec, {{"a", 9, 20, {}, Pooling::sum, 1}, {"b", 9, 20, {}, Pooling::sum, 1}, {"none", 0, 4}});
  const Served served(
      exec, trained.configs(),
      quantize_tables(exec, trained.tables(), {{Format::int8}, {Format::fp32}, {Format::int2}}));
  const auto batch = Batch::from_lengths({"a", "b", "none"}, {8, 3}, {1, 1, 0}).to(exec);
  const auto ours = to_rows(exec, served.forward(exec, batch).values())[0];
  const auto exact = to_rows(exec, trained.forward(exec, batch).values())[0];
  for (Index c = 0; c < 44; ++c) CHECK(std::abs(ours[c] - exact[c]) <= (c < 20 ? 1.01f / 255 : 0));
  CHECK(served.forward(exec, Batch::from_lengths({"a", "b", "none"}, {}, {}).to(exec))
            .values()
            .rows() == 0);

  const Matrix<float, Space> grad(exec, 1, 44), odd(exec, 2, 3);
  CHECK_ERROR(ShapeError, id_weights_backward(exec, served, batch, grad), "table 'a' is quantized");
  CHECK_ERROR(ShapeError, quantize(exec, {odd, "odd"}, {Format::int4}), "'odd' has width 3",
              "multiple of 2");
  CHECK_ERROR(ShapeError, quantize_tables(exec, trained.tables(), {{}, {}}),
              "2 quantizations for 3");
  CHECK_ERROR(ShapeError, LookupPlan(exec, served.tables(), {{"a"}}, {"a"}), "int8", "AllFormats");
  CHECK_ERROR(ShapeError, Served(exec, {{"a", 3, 3}}, {quantize(exec, odd, {})}), "is 2 x 3",
              "says 3 x 3");
  CHECK_ERROR(ShapeError,
              TableView<Space>(served.tables()[0].bytes(), 20, Quantization{Format::int4}, "t"),
              "'t' has rows of 24 bytes", "take 14");
}

}  // namespace quantized_test
