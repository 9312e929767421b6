// Every lookup and backward pass on raw ids, against a twin that has no maps and is given the rows.
#include "support/online.hpp"

namespace raw_ids_test {

using namespace jagged;
using test::Ids, test::Space, test::to_rows, test::to_vector;

/// Key "x" feeds two maps and a plain table, and "y" a second feature of the first map.
template <class Collection, class Id>
struct Twins {
  using Batch = KeyedJaggedTensor<Id, Space, Id>;

  static std::vector<TableConfig> configs(bool with_maps, Pooling pooling) {
    std::vector<TableConfig> all{
        {"a", 7, 4, {"x", "y"}, pooling}, {"plain", 40, 4, {"x"}}, {"b", 200, 4, {"x"}}};
    if (with_maps) all[0].id_map = all[2].id_map = IdMapConfig{};
    if (!with_maps) all[0].features = {"0", "1"}, all[1].features = {"2"}, all[2].features = {"3"};
    return all;
  }

  Twins(const test::Exec& given, Pooling pooling, const Strides& strides, bool weighted)
      : exec(given),
        tables(exec, configs(true, pooling)),
        twin(exec, configs(false, pooling), {.bad_ids = BadIds::skip}),
        raw(make({"unused", "y", "x"}, strides, {0, 1, 2}, weighted, nullptr)) {
    admit(exec, tables, optimizer, raw);
    for (const char* name : {"a", "b"}) copy(exec, tables.weights(name), twin.weights(name));
    const char* const maps[] = {"a", "a", nullptr, "b"};
    rows.emplace(make({"0", "1", "2", "3"}, strides, {2, 1, 2, 2}, weighted, maps));
  }

  Batch make(const Keys& keys, const Strides& all, const Ids& sources, bool weighted,
             const char* const* maps) {
    std::vector<Id> ids, lengths, inverse;
    std::vector<float> weights;
    Ids strides;
    for (std::size_t k = 0; k < sources.size(); ++k) {
      reference::Random random(sources[k]);
      Ids own;
      for (Index bag = 0; bag < all.stride(sources[k]); ++bag) {
        for (Id left = lengths.emplace_back(static_cast<Id>(random.below(6))); left > 0; --left)
          own.push_back(random.below(40) - (sources[k] == 1 ? 50 : 0));
      }
      for (const Index id : own) weights.push_back(static_cast<float>(id % 3));
      if (maps != nullptr && maps[k] != nullptr)
        own = to_vector(exec, map_ids(exec, tables.id_map(maps[k]), test::to_backend(exec, own)));
      ids.insert(ids.end(), own.begin(), own.end());
      strides.push_back(all.stride(sources[k]));
      for (Index sample = 0; sample < 6; ++sample)
        inverse.push_back(static_cast<Id>(random.below(strides.back())));
    }
    using Bags = JaggedTensor<Id, Host, Id>;
    const auto bags =
        weighted ? Bags::from_lengths(ids, lengths, weights) : Bags::from_lengths(ids, lengths);
    if (!all.is_variable()) return KeyedJaggedView<Id, Host, Id>(keys, bags).to(exec);
    return KeyedJaggedView<Id, Host, Id>(keys, Strides::variable(keys.size(), 1, strides), bags)
        .with_inverse_indices({inverse.data(), keys.size(), 6})
        .to(exec);
  }

  bool same_weights() {
    bool same = true;
    for (const char* name : {"a", "plain", "b"})
      same &= to_rows(exec, tables.weights(name)) == to_rows(exec, twin.weights(name));
    return same;
  }

  test::Exec exec;
  Collection tables, twin;
  Optimizer<Adagrad, Space> optimizer{exec, tables, {}}, twins{exec, twin, {}};
  Batch raw;
  std::optional<Batch> rows;
};

TEMPLATE_TEST_CASE("pooled raw ids are their rows, though a key feeds several tables", "",
                   std::int32_t, std::int64_t) {
  const test::Exec exec = test::each_executor();
  const bool variable = GENERATE(false, true);
  Twins<EmbeddingBagCollection<float, Space>, TestType> both(
      exec, Pooling::mean, variable ? Strides::variable(3, 1, {2, 3, 5}) : Strides::uniform(3, 6),
      variable);
  auto& [same_exec, tables, twin, optimizer, twins, raw, rows] = both;
  REQUIRE(read_id_map_stats(exec, tables.id_map("a")).refusals > 0);
  CHECK(to_rows(exec, tables.forward(exec, raw).values()) ==
        to_rows(exec, twin.forward(exec, *rows).values()));
  const auto plan = tables.bind(exec, raw.keys());
  CHECK(to_vector(exec, pooled_lookup_flat(exec, plan, raw)) ==
        to_vector(exec, pooled_lookup_flat(exec, twin.bind(exec, rows->keys()), *rows)));

  test::Placed<float> grad(exec, test::numbered_rows(6, 16), 16);
  const auto total = [&](const auto& list) {
    const std::vector<float> all = to_vector(exec, list);
    return std::accumulate(all.begin(), all.end(), 0.0);
  };
  CHECK(std::abs(total(id_weights_backward(exec, tables, raw, grad.view())) -
                 total(id_weights_backward(exec, twin, *rows, grad.view()))) < 1e-3);
  optimizer.step(exec, plan, raw, grad.view());
  optimizer.step(exec, tables, group_ids(exec, tables, raw), grad.view());
  optimizer.step(exec, tables, backward(exec, tables, raw, grad.view()));
  CHECK_FALSE(both.same_weights());
  for (int i = 0; i < 2; ++i) twins.step(exec, twin, *rows, grad.view());
  twins.step(exec, twin, backward(exec, twin, *rows, grad.view()));
  CHECK(both.same_weights());
}

TEST_CASE("so are sequences") {
  const test::Exec exec = test::each_executor();
  Twins<EmbeddingCollection<float, Space>, Index> both(exec, Pooling::none, Strides::uniform(3, 5),
                                                       false);
  const auto ours = both.tables.forward(exec, both.raw),
             theirs = both.twin.forward(exec, *both.rows);
  CHECK(to_vector(exec, ours.values()) == to_vector(exec, theirs.values()));
  both.optimizer.step(exec, both.tables, both.raw, ours.bags().value_rows());
  both.twins.step(exec, both.twin, *both.rows, ours.bags().value_rows());
  CHECK(both.same_weights());
}

TEST_CASE("a plain table beside a map keeps its errors") {
  test::Trainer trainer(test::make_executor(), {test::mapped("m", 9), {"plain", 3, 2}});
  trainer.admit({3});
  CHECK_ERROR(IndexError, trainer.look_up({3}), "table 'plain'", "id 3 is outside");
  CHECK_ERROR(IndexError, trainer.step({3}), "table 'plain'", "id 3 is outside");
}

TEST_CASE("a quantized copy keeps the map as it was") {
  const test::Exec exec = test::make_executor();
  test::Trainer trainer(exec, {test::mapped("t", 2)});
  trainer.train({5, 6});
  auto configs = trainer.tables.configs();
  const auto copies = quantize_tables(exec, trainer.tables.tables(), Quantization{Format::fp32});
  const EmbeddingBagCollection<FloatFormats, Space> served(exec, configs, copies);
  const auto before = trainer.look_up({5, 6, 7});
  trainer.train({7, 8});
  const auto batch = test::one_each({"t"}, {5, 6, 7}).to(exec);
  CHECK(to_rows(exec, served.forward(exec, batch).values()) == before);
  configs[0].id_map.reset();
  CHECK_ERROR(ShapeError, (EmbeddingBagCollection<FloatFormats, Space>(exec, configs, copies)),
              "has an id map, but its configuration has none");
}

}  // namespace raw_ids_test
