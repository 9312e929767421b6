// Deltas, from a trainer to a server.
#include <cmath>

#include <jagged/storage.hpp>

#include "support/heap_counter.hpp"
#include "support/online.hpp"
#include "support/temp_file.hpp"

namespace delta_test {

using namespace jagged;
using test::Ids, test::ids_from, test::mapped, test::Space;
using Served = EmbeddingBagCollection<Formats<float, Half, Int8, Int4>, Space>;
using Live = LiveTables<Served>;

template <class T = float>
struct Publisher : test::Trainer<RowwiseAdagrad, T> {
  explicit Publisher(const test::Exec& given)
      : test::Trainer<RowwiseAdagrad, T>(given, {mapped("m", 150, {}, 18), {"p", 400, 6}}, {},
                                         {.track_changes = true}) {
    this->train(ids_from(0, 140));
    save_checkpoint(this->exec, base, this->tables, this->optimizer);
  }

  /// Since the last save, unless told otherwise.
  std::string publish(const DeltaOptions& options = {}, Index since = 0) {
    const std::string path = folder / std::to_string(this->tables.saved_version() + 1);
    save_delta(this->exec, path, this->tables, since > 0 ? since : this->tables.saved_version(),
               options);
    return path;
  }

  std::string exported(const auto& collection) const {
    save_state_dict(this->exec, folder / "export", collection);
    return test::contents_of(folder / "export");
  }

  bool is_served_by(const Live& live, const Quantization& how = Quantization{format_of<T>}) const {
    const auto& own = this->tables;
    return exported(*live.read()) ==
           exported(
               Served(this->exec, own.configs(), quantize_tables(this->exec, own.tables(), how)));
  }

  test::TempFolder folder;
  std::string base = folder / "base";
};

Index rows_in(const std::string& path, const std::string& table) {
  return open_safetensors(path)["rows." + table].rows();
}

TEMPLATE_TEST_CASE("a checkpoint and its deltas give the bytes of a later export", "", float,
                   Half) {
  const test::Exec exec = test::each_thread_count();
  const Quantization how = GENERATE(Quantization{format_of<TestType>}, Quantization{Format::fp16},
                                    Quantization{Format::int8, ScaleLayout::fp16_first, 16},
                                    Quantization{Format::int4, ScaleLayout::fp32_last});
  Publisher<TestType> trainer(exec);
  Live live(exec, Checkpoint(trainer.base), {how});
  CHECK(trainer.is_served_by(live, how));
  for (int round = 0; round < 4; ++round) {
    trainer.train(ids_from(120 + 50 * round, 40));
    if (round == 2) expire(exec, trainer.tables, trainer.optimizer, "m", 1);
    CHECK_FALSE(trainer.is_served_by(live, how));
    // Either end may convert the rows.
    const std::string path = trainer.publish(round % 2 == 0 ? DeltaOptions{{how}} : DeltaOptions{});
    CHECK(rows_in(path, "p") == 40);
    CHECK(live.apply(exec, path));
    CHECK(live.version() == round + 2);
    CHECK(trainer.is_served_by(live, how));
  }
  CHECK(trainer.stats("m").evictions > 0);
  CHECK(trainer.stats("m").expirations > 0);
}

TEST_CASE("what is admitted, updated or skipped around a save is in the next delta") {
  const test::Exec exec = test::make_executor();
  Publisher trainer(exec);
  Live live(exec, Checkpoint(trainer.base));
  const auto publish = [&](Index in_map, Index in_plain) {
    const std::string path = trainer.publish();
    live.apply(exec, path);
    return rows_in(path, "m") == in_map && rows_in(path, "p") == in_plain &&
           trainer.is_served_by(live);
  };
  CHECK(publish(0, 0));
  trainer.admit({300});
  CHECK(publish(1, 0));
  trainer.step({300});
  CHECK(publish(1, 1));
  trainer.admit({301, 300});
  trainer.step({301, 300}, NAN);
  CHECK(publish(1, 0));
  const auto batch = test::one_each(trainer.tables.keys(), {300, 301}).to(exec);
  test::Placed<float> grad(exec, test::numbered_rows(2, 24), 24);
  trainer.optimizer.step(exec, trainer.tables, backward(exec, trainer.tables, batch, grad.view()));
  CHECK(publish(2, 2));
}

TEST_CASE(
    "servers at different versions need no log, and a delta that does not fit changes nothing") {
  const test::Exec exec = test::make_executor();
  Publisher trainer(exec), stranger(exec);
  Live live(exec, Checkpoint(trainer.base)), late(exec, Checkpoint(trainer.base));
  trainer.train({200});
  const std::string first = trainer.publish();
  trainer.train({201});
  const std::string second = trainer.publish(), whole = test::contents_of(first);
  const std::string before = trainer.exported(*live.read());

  CHECK_ERROR(ShapeError, live.apply(exec, second), second, "since version 2", "is at 1");
  CHECK_ERROR(ShapeError, live.apply(exec, stranger.publish()), "another run");
  CHECK_ERROR(ShapeError, live.apply(exec, trainer.publish({{{Format::int8}}}, 1)),
              "int8 fp16_last", "fp32");
  CHECK_ERROR(ParseError, live.apply(exec, trainer.base), "not a delta");
  CHECK_ERROR(FileError, live.apply(exec, first + "x"), first);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string altered = whole;
    altered[at] ^= 1;
    for (const std::string& bytes : {whole.substr(0, at), altered})
      CHECK_THROWS_AS(live.apply(exec, test::TempFile(bytes).path()), ParseError);
  }
  CHECK(live.version() == 1);
  CHECK(trainer.exported(*live.read()) == before);

  CHECK((live.apply(exec, first) && live.apply(exec, second) && !live.apply(exec, first)));
  const std::string since_start = trainer.publish({}, 1);
  CHECK((late.apply(exec, since_start) && live.apply(exec, since_start)));
  CHECK((trainer.is_served_by(live) && trainer.is_served_by(late)));
}

TEST_CASE("a delta that gives an id two rows is refused") {
  const test::Exec exec = test::make_executor();
  Publisher trainer(exec);
  Live live(exec, Checkpoint(trainer.base));
  trainer.train({5});
  const ArrayFile good = open_safetensors(trainer.publish());
  const Index row = good["rows.m"].flat<Index>()[0];
  const Ids rows{row & -2, row | 1}, ids{5, 5};
  const std::vector<std::uint8_t> tags(2, good["tags.m"].flat<std::uint8_t>()[0]);
  const Matrix<float> weights(cpu::Executor(), 2, 18);
  detail::write_safetensors(
      cpu::Executor(), trainer.folder / "bad",
      {{"rows.m", rows}, {"weights.m", weights}, {"ids.m", ids}, {"tags.m", tags}}, good.metadata(),
      /*with_checksums=*/true);
  CHECK_ERROR(ParseError, live.apply(exec, trainer.folder / "bad"), "id 5 has two rows");
}

TEST_CASE("a trainer that loads or grows begins another run") {
  const test::Exec exec = test::make_executor();
  Publisher trainer(exec);
  Live live(exec, Checkpoint(trainer.base));
  CHECK(Checkpoint(trainer.base).version() == 1);
  CHECK(Checkpoint(trainer.base).collection_options().track_changes);
  CHECK_ERROR(IndexError, trainer.publish({}, 2), "no version 2");
  const int change = GENERATE(0, 1, 2);
  if (change == 0) load_checkpoint(exec, trainer.base, trainer.tables, trainer.optimizer);
  if (change == 1) load_state_dict(exec, open_safetensors(trainer.base), trainer.tables);
  if (change == 2) grow(exec, trainer.tables, trainer.optimizer, "m", 500);
  CHECK_ERROR(ShapeError, trainer.publish(), "no checkpoint has been saved");

  save_checkpoint(exec, trainer.base, trainer.tables);
  Live reloaded(exec, Checkpoint(trainer.base));
  trainer.train({1, 333});
  const std::string path = trainer.publish({}, 1);
  CHECK_ERROR(ShapeError, live.apply(exec, path), "another run");
  CHECK((reloaded.apply(exec, path) && trainer.is_served_by(reloaded)));
}

TEST_CASE("tables that do not track their changes have no deltas") {
  const test::Exec exec = test::make_executor();
  const test::TempFolder folder;
  const test::Trainer trainer(exec, {mapped("m", 5)});
  save_checkpoint(exec, folder / "base", trainer.tables);
  CHECK_ERROR(ShapeError, save_delta(exec, folder / "delta", trainer.tables, 1), "track_changes");
  CHECK_ERROR(ShapeError, Live(exec, Checkpoint(folder / "base")), "track_changes");
}

#ifndef JAGGED_GPU_COMPILER
TEST_CASE("a lookup during a delta sees one version whole, and allocates nothing") {
  const test::Exec exec = test::make_executor();
  Publisher trainer(exec);
  Live live(exec, Checkpoint(trainer.base));
  const Ids all = ids_from(0, 400);
  std::vector<test::Rows<float>> expected{{}, trainer.look_up(all)};
  std::vector<std::string> paths;
  for (Index round = 0; round < 12; ++round) {
    trainer.train(ids_from(round * 97 % 300, 100));
    paths.push_back(trainer.publish());
    expected.push_back(trainer.look_up(all));
  }

  const auto batch = test::one_each(trainer.tables.keys(), all);
  std::atomic<Index> wrong = 0, allocations = 0, requests = 0;
  const auto serve = [&] {
    const cpu::Executor own;
    Matrix<float> out(own, 400, 24);
    live.read()->forward(own, batch, out);
    for (Index version = 1; version < std::ssize(expected) - 1; ++requests) {
      const auto before = test::heap_allocations();
      const Live::Reader model = live.read();
      model->forward(own, batch, out);
      allocations += test::heap_allocations() - before;
      wrong += std::exchange(version, model.version()) > model.version();
      wrong += test::to_rows(own, out) != expected[version];
    }
  };
  {
    const std::jthread servers[] = {std::jthread(serve), std::jthread(serve)};
    for (const std::string& path : paths) {
      for (const Index seen = requests; requests == seen;) std::this_thread::yield();
      live.apply(exec, path);
    }
  }
  CHECK(wrong == 0);
  CHECK(allocations == 0);
}
#endif

}  // namespace delta_test
