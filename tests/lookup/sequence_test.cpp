// Sequence lookup.
#include "support/training_model.hpp"

namespace sequence_test {

using namespace jagged;
using test::Batch;
using test::Rows;
using test::Space;
using Tables = EmbeddingCollection<float, Space>;
using V = std::vector<Index>;

TEST_CASE("a sequence lookup gives each id its row, feature after feature") {
  const auto exec = test::each_executor();
  reference::Random random(1);
  for (const Index dim : {1, 3, 8, 20, 131, 1030}) {
    for (const bool variable : {false, true}) {
      CAPTURE(dim, variable);
      test::Problem problem = test::mixed_problem({dim});
      for (auto& config : problem.configs) config.pooling = Pooling::sum;
      problem.sequences = problem.weighted = true;
      problem.variable = variable;
      problem.samples = dim < 100 ? 150 : 5;
      const Tables tables(exec, problem.configs);
      const Batch batch = problem.draw(random).batch;
      const auto out = tables.forward(exec, batch.to(exec)).to_host(exec);

      CHECK(out.keys() == Keys{"c", "a@t0", "none", "b", "a@t3", "d"});
      CHECK(!out.is_weighted());
      const auto permuted = permute(cpu::Executor(), batch, {4, 0, 3, 2, 0, 5});
      CHECK(out.offsets().to_vector() == permuted.offsets().to_vector());
      CHECK(out.strides() == permuted.strides());
      if (variable)
        CHECK(test::to_rows<Index>(exec, *out.inverse_indices()) ==
              test::to_rows<Index>(exec, *permuted.inverse_indices()));
      std::vector<Rows<float>> weights;
      for (const auto& config : problem.configs)
        weights.push_back(test::to_rows(exec, tables.weights(config.name)));
      Rows<float> expected;
      problem.for_terms(batch, [&](const auto& term) {
        expected.push_back(weights[term.table][batch.values()[term.position]]);
      });
      CHECK(out.values().to_vector() == reference::flatten(expected));
    }
  }
}

TEST_CASE("sequences of mixed formats and alignments go to the caller's buffers") {
  const auto exec = test::each_executor();
  test::Placed<float> a(exec, test::numbered_rows(5, 9), 9, 1, 2);
  test::Placed<Half> b(exec, test::numbered_rows(5, 9, 100), 9, 1);
  const LookupPlan<Formats<float, Half>, Space> plan(
      exec, {a.view(), b.view()}, {{"b", 1, Pooling::none}, {"a", 0, Pooling::none}}, {"a", "b"});
  using Narrow = KeyedJaggedTensor<std::int32_t, Host, std::int32_t>;
  const auto batch = Narrow::from_offsets({"a", "b"}, {9, 4, 0, 3, 9}, {1, 3, 3, 3, 4}).to(exec);
  test::Placed<Half> values(exec, Rows<float>(4, std::vector<float>(9, 7)), 9, 1);
  Buffer<std::int32_t, Space> offsets(exec, 5);
  const auto out = sequence_lookup(exec, plan, batch, JaggedOut(values.view(), offsets));
  CHECK(test::to_vector(exec, out.offsets()) == std::vector<std::int32_t>{0, 0, 1, 3, 3});
  CHECK(test::to_rows(exec, values.view()) ==
        Rows<float>{test::numbered_rows(5, 9, 100)[3], test::numbered_rows(5, 9)[4],
                    test::numbered_rows(5, 9)[0], std::vector<float>(9, 7)});
  CHECK(values.guards_intact(exec));

  CHECK_KERNEL_ERROR(
      exec, CapacityError,
      sequence_lookup(exec, plan, batch, JaggedOut(values.view().block(0, 0, 2, 9), offsets)),
      "needs room for 3 values", "room for 2");
  CHECK(values.guards_intact(exec));
}

TEST_CASE("a sequence lookup with no totals or with a capacity has zeros to spare") {
  const auto exec = test::make_executor();
  const auto tables = test::numbered_table<Tables>(exec);
  auto batch = Batch::from_offsets({"a"}, {4, 1, 0}, {0, 1, 2}).to(exec);
  batch.mutable_offsets();
  CHECK(test::to_vector(exec, tables.forward(exec, batch).values()) ==
        (batch.has_totals() ? std::vector<float>{41, 42, 11, 12}
                            : std::vector<float>{41, 42, 11, 12, 0, 0}));
  CHECK(test::to_vector(exec, tables.forward(exec, batch, Capacity{4}).values()) ==
        std::vector<float>{41, 42, 11, 12, 0, 0, 0, 0});
}

TEST_CASE("every empty shape has a sequence lookup") {
  const auto exec = test::make_executor();
  const auto tables = test::numbered_table<Tables>(exec, Pooling::none, {"a", "b"});
  CHECK(
      test::to_vector(
          exec, tables.forward(exec, Batch::from_lengths({"a", "b"}, {}, {}).to(exec)).offsets()) ==
      V{0});
  CHECK(test::to_vector(
            exec,
            tables.forward(exec, Batch::from_lengths({"a", "b"}, {}, {0, 0}).to(exec)).offsets()) ==
        V{0, 0, 0});
  const auto none =
      Tables(exec, {}).forward(exec, Batch::from_lengths({"a"}, {1}, {1}).to(exec)).to_host(exec);
  CHECK(none.keys().empty());
  CHECK(none.offsets().to_vector() == V{0});
}

TEST_CASE("a sequence lookup reports or skips bad ids, and reports bad offsets") {
  const auto exec = test::each_executor();
  for (const Index bad : {5, -1}) {
    const auto batch = Batch::from_lengths({"a"}, {0, 1, bad}, {1, 2}).to(exec);
    CHECK_KERNEL_ERROR(exec, IndexError, test::numbered_table<Tables>(exec).forward(exec, batch),
                       "key 'a' in table 't'", "sample 1, position 1", "id " + std::to_string(bad),
                       "5 rows");
    const auto lenient =
        test::numbered_table<Tables>(exec, Pooling::none, {"a"}, {.bad_ids = BadIds::skip});
    CHECK(test::to_vector(exec, lenient.forward(exec, batch).values()) ==
          std::vector<float>{1, 2, 11, 12, 0, 0});
    CHECK(exec.take_skipped_id_count() == 1);
  }
  const auto ids = test::to_backend(exec, V{0, 1, 2, 3, 4});
  for (const V& lie :
       {V{0, 4, 2, 5}, V{0, 2, 4, 7}, V{-3, 2, 4, 5}, V{0, INT64_MAX, INT64_MIN, 5}}) {
    const auto offsets = test::to_backend(exec, lie);
    const KeyedJaggedView<Index, Space> batch({"a"}, {ids, offsets});
    CHECK_KERNEL_ERROR(exec, OffsetError, test::numbered_table<Tables>(exec).forward(exec, batch),
                       "key 'a'", "no range of the 5 ids");
  }
}

TEST_CASE("sequences and bags do not mix") {
  const auto exec = test::make_executor();
  using Bags = EmbeddingBagCollection<float, Space>;
  CHECK_ERROR(ShapeError, Tables(exec, {{"t", 5, 2}, {"u", 5, 3}}), "'t' and 'u'",
              "widths 2 and 3");
  CHECK_ERROR(ShapeError, Tables(exec, {{"t", 5, 2, {}, Pooling::mean}}), "'t'",
              "EmbeddingBagCollection");
  CHECK_ERROR(ShapeError, Bags(exec, {{"t", 5, 2, {}, Pooling::none}}), "'t'",
              "EmbeddingCollection");
  const Bags bags(exec, {{"a", 5, 2}});
  const auto batch = Batch::from_lengths({"a"}, {0}, {1}).to(exec);
  CHECK_ERROR(ShapeError, sequence_lookup(exec, bags.bind(exec, {"a"}), batch), "Pooling::none");
  CHECK_ERROR(ShapeError, pooled_lookup(exec, Tables(exec, {{"a", 5, 2}}).bind(exec, {"a"}), batch),
              "sequence_lookup");
  CHECK_ERROR(ShapeError,
              test::Plan<>(exec, bags.tables(), {{"a", 0}, {"a", 0, Pooling::none}}, {"a"}),
              "plan of their own");
}

}  // namespace sequence_test
