#include <jagged/storage.hpp>

#include "support/tables.hpp"
#include "support/temp_file.hpp"

namespace checkpoint_test {

using namespace jagged;
using namespace test;

using Tables = EmbeddingBagCollection<Half, Space>;
using Rule = PartialRowwiseAdam;

struct Model {
  Model(const Exec& exec, const std::vector<TableConfig>& configs, const CollectionOptions& options,
        OptimizerOptions settings)
      : tables(exec, configs, options), optimizer(exec, tables, Rule{}, settings) {}

  explicit Model(const Exec& exec, std::uint64_t seed = ~0ULL)
      : Model(exec,
              {{"a", 9, 11, {"x", "y"}, Pooling::mean, 0.5f}, {"é", 4, 3, {"y"}}, {"none", 0, 2}},
              {seed, BadIds::skip}, {.max_norm = 3, .seed = seed}) {}

  void train(const Exec& exec, Index first, Index last) {
    for (Index step = first; step < last; ++step) {
      const auto batch =
          Batch::from_lengths({"x", "y", "none"}, {step % 9, 2, step % 4}, {2, 1, 0}).to(exec);
      optimizer.step(exec, tables, batch, tables.forward(exec, batch).values());
      if (step == 1) optimizer.set_learning_rate(exec, 0.003f), optimizer.set_loss_scale(exec, 2);
    }
  }

  std::vector<Rows<float>> everything(const Exec& exec) const {
    std::vector<Rows<float>> all{{{static_cast<float>(optimizer.read_progress(exec).steps)}}};
    for (const TableConfig& config : tables.configs()) {
      all.push_back(to_rows(exec, tables.weights(config.name)));
      for (Index which : {0, 1}) all.push_back(to_rows(exec, optimizer.state(config.name, which)));
    }
    return all;
  }

  Tables tables;
  Optimizer<Rule, Space> optimizer;
};

TEST_CASE("a resumed run has the bits of an unbroken one") {
  const Exec exec = make_executor();
  const TempFolder folder;
  Model unbroken(exec);
  unbroken.train(exec, 0, 4);
  const std::vector<double> dense{1.5};
  save_checkpoint(exec, folder / "c", unbroken.tables, unbroken.optimizer,
                  {{{"dense", dense}}, {{"epoch", "3"}}});
  unbroken.train(exec, 4, 9);

  const Checkpoint saved(folder / "c");
  CHECK(saved.file()["dense"].flat<double>().to_vector() == dense);
  CHECK(saved.file().metadata().at("epoch") == "3");
  CHECK(saved.collection_options().seed == ~0ULL);
  CHECK(saved.collection_options().bad_ids == BadIds::skip);
  CHECK(saved.configs()[0].init_bound == 0.5f);
  Model rebuilt(exec, saved.configs(), saved.collection_options(), *saved.optimizer_options());
  Model other_seed(exec, 5);
  for (Model* model : {&rebuilt, &other_seed}) {
    load_checkpoint(exec, saved, model->tables, model->optimizer);
    model->train(exec, 4, 9);
    CHECK(model->everything(exec) == unbroken.everything(exec));
  }
}

TEST_CASE("a checkpoint that does not fit changes nothing") {
  const Exec exec = make_executor();
  const TempFolder folder;
  Model model(exec);
  model.train(exec, 0, 1);
  save_checkpoint(exec, folder / "c", model.tables, model.optimizer);
  save_checkpoint(exec, folder / "bare", model.tables);
  const Checkpoint saved(folder / "c");

  Model other(exec, {{"a", 9, 11}, {"é", 5, 3}}, {}, {});
  const auto before = other.everything(exec);
  CHECK_ERROR(ShapeError, load_checkpoint(exec, saved, other.tables, other.optimizer), folder / "c",
              "'é' was saved as fp16 4 x 3");
  CHECK_ERROR(ShapeError, load_checkpoint(exec, saved, model.tables, other.optimizer),
              "it is for tables");
  CHECK(other.everything(exec) == before);

  EmbeddingBagCollection<float, Space> floats(exec, {{"a", 9, 11}}), unknown(exec, {{"z", 1, 1}});
  Optimizer adam(exec, model.tables, Adam{});
  CHECK_ERROR(ShapeError, load_checkpoint(exec, saved, floats), "is fp32 9 x 11 here");
  CHECK_ERROR(KeyError, load_checkpoint(exec, saved, unknown), "no table 'z'");
  CHECK_ERROR(ShapeError, load_checkpoint(exec, saved, model.tables, adam),
              "'partial_rowwise_adam'", "not that of 'adam'");
  CHECK_ERROR(ShapeError, load_checkpoint(exec, Checkpoint(folder / "bare"), model.tables, adam),
              "without an optimizer");
}

/// Table "t" is 2 x 3, in three blocks and two files.
std::string save_in_blocks(const TempFolder& folder, const std::string& from = "t",
                           const std::string& to = "t") {
  const std::string manifest = R"({"version": 1, "seed": 0, "bad_ids": "error", "tables": [
      {"name": "t", "rows": 2, "dim": 3, "features": [], "pooling": "sum", "placement": "device",
       "format": "fp32", "planes": [[{"rows": [1, 2], "cols": [0, 3], "tensor": "low", "file": "more"},
                                     {"rows": [0, 1], "cols": [1, 3], "tensor": "right"},
                                     {"rows": [0, 1], "cols": [0, 1], "tensor": "left"}]]}]})";
  const cpu::Executor exec;
  const float values[] = {0, 1, 2, 3, 4, 5};
  save_safetensors(exec, folder / "more", {{"low", MatrixView(values + 3, 1, 3)}});
  save_safetensors(exec, folder / "c",
                   {{"left", MatrixView(values, 1, 1)}, {"right", MatrixView(values + 1, 1, 2)}},
                   {{"jagged.checkpoint", edited(manifest, from, to)}});
  return folder / "c";
}

TEST_CASE("a damaged checkpoint changes nothing") {
  const Exec exec = make_executor();
  const TempFolder folder;
  Model model(exec);
  save_checkpoint(exec, folder / "c", model.tables, model.optimizer);
  model.train(exec, 0, 2);
  const auto before = model.everything(exec);
  std::string bytes = contents_of(folder / "c");
  bytes.back() ^= 1;
  std::ofstream(folder / "c", std::ios::binary) << bytes;
  CHECK_ERROR(ParseError, load_checkpoint(exec, folder / "c", model.tables, model.optimizer),
              "damaged");
  CHECK(model.everything(exec) == before);
}

TEST_CASE("new rows and tables keep their weights, and get a state of zero") {
  const Exec exec = make_executor();
  const TempFolder folder;
  Model old(exec);
  old.train(exec, 0, 3);
  save_checkpoint(exec, folder / "c", old.tables, old.optimizer);

  Model grown(exec, {{"a", 12, 11}, {"new", 2, 5}}, {}, {});
  auto expected = grown.everything(exec);
  const auto saved = old.everything(exec);
  for (int plane = 0; plane < 4; ++plane) std::ranges::copy(saved[plane], expected[plane].begin());
  for (const char* table : {"a", "new"}) jagged::fill(exec, grown.optimizer.state(table, 0), 9.0f);
  load_checkpoint(exec, folder / "c", grown.tables, grown.optimizer, {.allow_growth = true});
  CHECK(grown.everything(exec) == expected);
}

TEMPLATE_TEST_CASE("loaded moments are trusted only if the rule could have made them", "", Adam,
                   PartialRowwiseAdam) {
  const Exec exec = make_executor();
  const TempFolder folder;
  Tables tables(exec, {{"t", 3, 2}});
  const auto batch = Batch::from_lengths({"t"}, {1}, {1}).to(exec);
  Placed<float> ones(exec, {{1, 1}}, 2), zeros(exec, {{0, 0}}, 2);
  const auto resumed_from = [&](const TestType& earlier) {
    Optimizer before(exec, tables, earlier), after(exec, tables, TestType{});
    before.step(exec, tables, batch, ones.view());
    before.step(exec, tables, batch, zeros.view());
    save_checkpoint(exec, folder / "c", tables, before);
    load_checkpoint(exec, folder / "c", tables, after);
    return after;
  };

  const auto same = resumed_from({});
  const detail::Schedule* const schedule = detail::Access::parts(same)->schedule.data();
  CHECK(detail::read_and_wait(exec, schedule).foreign_moments.value == 0);

  // That run forgets `v` at once, and keeps `m`.
  auto other = resumed_from({.beta2 = 0, .epsilon = 1});
  const auto weights = to_rows(exec, tables.weights("t"));
  CHECK_KERNEL_ERROR(exec, ValueError, other.step(exec, tables, batch, zeros.view()), "table 't'");
  CHECK(to_rows(exec, tables.weights("t")) == weights);
}

TEST_CASE("blocks are found by their rows and columns") {
  const Exec exec = make_executor();
  const TempFolder folder;
  const Rows<float> expected{{0, 1, 2}, {3, 4, 5}};
  for (const std::string& path :
       {save_in_blocks(folder), recorded_file("checkpoint_1.safetensors")}) {
    const Checkpoint saved(path);
    EmbeddingBagCollection<float, Space> tables(exec, saved.configs());
    load_checkpoint(exec, saved, tables);
    CHECK(to_rows(exec, tables.weights("t")) == expected);
    CHECK(to_rows(exec, dequantize(exec, saved.tables(cpu::Executor())[0].to(exec))) == expected);
  }
}

TEST_CASE("each format version opens whole") {
  const Exec exec = make_executor();
  const std::string version = GENERATE("1", "2", "3");
  const Checkpoint saved(recorded_file("checkpoint_" + version + ".safetensors"));
  EmbeddingBagCollection<float, Space> tables(exec, saved.configs());
  Optimizer optimizer(exec, tables, Rule{});
  load_checkpoint(exec, saved, tables, optimizer);
  CHECK(to_rows(exec, optimizer.state("t", 0)) == Rows<float>(2, {7, 7, 7}));
  CHECK(to_rows(exec, optimizer.state("t", 1)) == Rows<float>(2, {8}));
  CHECK(optimizer.read_learning_rate(exec) == 0.25f);
  CHECK((optimizer.read_progress(exec).steps == 5 &&
         optimizer.read_progress(exec).skipped_steps == 1));
  CHECK(optimizer.options().seed == 9);
}

TEST_CASE("a manifest that lies is refused") {
  const TempFolder folder;
  const Rows<std::string> lies{
      {R"("version": 1)", R"("version": 4)", "format version 4, but this release reads 1 to 3"},
      {R"("rows": 2)", R"("rows": 900000000000)", "do not cover 900000000000 x 3"},
      {R"("rows": 2)", R"("rows": -2)", "tables[0]: rows: it is '-2'"},
      {"[1, 3]", "[0, 3]", "do not cover 2 x 3 once"},
      {R"("sum")", R"("min")", "one of sum, mean, none, max"},
      {R"("fp32")", R"("fp16")", "tensor 'left': it is fp32 [1, 1], but the manifest says fp16"},
      {R"("left")", R"("gone")", "no tensor 'gone'"},
      {R"("more")", R"("../more")", "not in the same folder"},
      {R"("more")", R"("lost")", "lost: cannot open"},
      {R"("seed": 0,)", "", "it lacks 'seed'"},
      {"]]}]}", "]]}]", "JSON is malformed"}};
  for (const auto& lie : lies) {
    CHECK_ERROR(FileError, Checkpoint(save_in_blocks(folder, lie[0], lie[1])), folder / "", lie[2]);
  }
  CHECK_ERROR(ParseError, Checkpoint(folder / "more"), "not a checkpoint");
}

TEST_CASE("a large table streams through a bounded buffer") {
  const Exec exec = make_executor();
  std::vector<std::int32_t> numbers(2500 * 1001);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Matrix<std::int32_t, Space> wide(to_backend(exec, numbers), 2500, 1001);
  const NamedArray<Space> array("w", wide.view().block(0, 1, 2500, 1000));
  std::vector<std::size_t> pieces;
  stream_bytes(exec, array, [&](std::string_view piece) { pieces.push_back(piece.size()); });
  CHECK(pieces == std::vector<std::size_t>{2097 * 4000, 403 * 4000});

  const TempFolder folder;
  save_safetensors(exec, folder / "w", {array});
  const StoredArray stored = open_safetensors(folder / "w")["w"];
  for (const Index row : {0, 2096, 2097, 2499})
    CHECK(stored.matrix<std::int32_t>()(row, 999) == row * 1001 + 1000);
}

}  // namespace checkpoint_test
