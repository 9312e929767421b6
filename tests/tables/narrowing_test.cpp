// A narrower type never makes an infinity, or loses a row, in silence.
#include <jagged/storage.hpp>

#include "support/tables.hpp"
#include "support/temp_file.hpp"

namespace narrowing_test {

using namespace jagged;
using namespace test;

TEST_CASE("weights that fp16 cannot hold are refused") {
  const Exec exec = make_executor();
  Placed<float> rows(exec, {{1, 65519}, {1, 100000}}, 2);
  const TableView<Space> table(rows.view(), "t");
  CHECK_KERNEL_ERROR(exec, ValueError, quantize(exec, table, {Format::fp16}), "table 't'",
                     "row 1 is beyond fp16");
  CHECK_KERNEL_ERROR(exec, ValueError, dequantize<Half>(exec, table), "row 1");
  CHECK(to_rows(exec, dequantize<BFloat16>(exec, table))[1][1] == 99840);

  const TempFolder folder;
  save_safetensors(exec, folder / "w",
                   {{"embedding_bags.a.weight", rows.view().block(0, 0, 1, 2)},
                    {"embedding_bags.t.weight", table}});
  EmbeddingBagCollection<Half, Space> tables(exec, {{"a", 1, 2}, {"t", 2, 2}});
  const auto before = to_rows(exec, tables.weights("a"));
  CHECK_ERROR(ValueError, load_state_dict(exec, open_safetensors(folder / "w"), tables),
              "table 't'", "row 1");
  CHECK(to_rows(exec, tables.weights("a")) == before);
  using Halves = EmbeddingBagCollection<Half, Space>;
  CHECK_ERROR(ValueError, Halves(exec, {{.name = "t", .rows = 1, .dim = 1, .init_bound = 1e5f}}),
              "table 't'", "init_bound");
}

TEST_CASE("a lookup refuses a result that fp16 cannot hold") {
  const Exec exec = each_thread_count();
  for (const Index dim : {1, 40}) {
    Rows<float> rows(3, std::vector<float>(dim, 1));
    rows[1].back() = 40000, rows[2].back() = 70000;
    Placed<float> table(exec, rows, dim);
    const Plan<> pooled(exec, {table.view()}, {{"k"}}, {"k"}),
        sequence(exec, {table.view()}, {{"k", 0, Pooling::none}}, {"k"});
    const auto fits = Batch::from_lengths({"k"}, {0, 1}, {1, 1}).to(exec),
               sum = Batch::from_lengths({"k"}, {0, 1, 1}, {1, 2}).to(exec);
    CHECK(to_rows(exec, pooled_lookup<Half>(exec, pooled, fits).values())[1].back() == 40000);
    CHECK_KERNEL_ERROR(exec, ValueError, pooled_lookup<Half>(exec, pooled, sum), "key 'k'",
                       "result 1 is beyond fp16");
    CHECK_KERNEL_ERROR(
        exec, ValueError,
        sequence_lookup<Half>(exec, sequence, Batch::from_lengths({"k"}, {0, 1, 2}, {3}).to(exec)),
        "result 2 is beyond fp16");
  }
}

TEST_CASE("an operator refuses a result that its type cannot hold") {
  const Exec exec = make_executor();
  const auto halves = JaggedTensor<Half>::from_lengths({1.0f, 40000.0f, 40000.0f}, {1, 2}).to(exec);
  Placed<Half> twos(exec, {{2, 2}, {2, 2}}, 2);
  CHECK_KERNEL_ERROR(exec, OverflowError, segment_sum(exec, halves), "result 1");
  CHECK(to_rows(exec, segment_reduce(exec, halves, Reduction::mean))[1][0] == 40000);
  CHECK_KERNEL_ERROR(exec, OverflowError, multiply_dense(exec, halves, twos.view()),
                     "multiply_dense", "result 1");
  CHECK_KERNEL_ERROR(exec, OverflowError, jagged_dense_bmm(exec, halves, twos.view(), 2), "bag 1");

  constexpr Index time = 1'700'000'000'000'000'000;
  for (const Index count : {6, 5000}) {
    const auto times =
        JaggedTensor<Index>::from_lengths(std::vector(count, time), {count}).to(exec);
    CHECK(to_rows<Index>(exec, segment_reduce(exec, times, Reduction::mean))[0][0] == time);
    CHECK_KERNEL_ERROR(exec, OverflowError, segment_sum(exec, times), "64 bits");
  }
  const auto there_and_back = JaggedTensor<Index>::from_lengths({INT64_MAX, 5, -6}, {3}).to(exec);
  CHECK(to_rows<Index>(exec, segment_sum(exec, there_and_back))[0][0] == INT64_MAX - 1);
  Matrix<Index, Space> ones(exec, 1, 3);
  fill(exec, ones, 1);
  CHECK_KERNEL_ERROR(exec, OverflowError, add_to_padded(exec, there_and_back, ones), "64 bits");
}

TEST_CASE("tiny and narrow rows come back within a code") {
  const Exec exec = make_executor();
  Rows<float> rows{{0, 1e-6f, 2e-6f, 4e-6f},
                   {-1.1e-5f, 0, 5e-6f, 1.1e-5f},
                   {0, 0, 0, 0},
                   {1000.3f, 1000.5f, 1000.7f, 1000.9f},
                   {-1000.2f, -1000, -999.8f, -999.6f}};
  reference::Random random(1);
  for (int power = 0; power < 242; ++power) {
    const float size = 1e-9f * std::pow(1.1f, static_cast<float>(power));
    for (float& x : rows.emplace_back(4))
      x = size * static_cast<float>(random.between(-1000, 1000)) / 1000;
    rows.back()[0] = -size / 3, rows.back()[1] = size / 2;
  }
  Placed<float> table(exec, rows, 4);
  for (const Quantization& how :
       {Quantization{}, {Format::int8, ScaleLayout::fp32_last}, {Format::int4}, {Format::int2}}) {
    const Rows<float> back = to_rows(exec, dequantize(exec, quantize(exec, table.view(), how)));
    const auto top = static_cast<float>((1 << bits_per_value(how.format)) - 1);
    for (std::size_t r = 0; r < rows.size(); ++r) {
      const auto [low, high] = std::minmax_element(rows[r].begin(), rows[r].end());
      CAPTURE(to_string(how.format), rows[r], back[r]);
      for (int c = 0; c < 4; ++c)
        CHECK(std::abs(back[r][c] - rows[r][c]) <= (*high - *low) / top + 6e-8f);
    }
  }
}

}  // namespace narrowing_test
