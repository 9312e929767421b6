// Id maps and deltas as they were first written, which every later release must open.
#include <jagged/storage.hpp>

#include "support/online.hpp"
#include "support/temp_file.hpp"

namespace recorded_test {

using namespace jagged;
using test::ids_from, test::recorded_file;

const std::vector<TableConfig> configs{
    test::mapped("m", 12, {.eviction = Eviction::lfu, .min_sightings = 2}, 2), {"p", 40, 2}};

void first_steps(test::Trainer<RowwiseAdagrad>& trainer) {
  for (int step = 0; step < 2; ++step) trainer.train(ids_from(0, 10));
}

void later_steps(test::Trainer<RowwiseAdagrad>& trainer) {
  for (int step = 0; step < 2; ++step) trainer.train(ids_from(8, 7));
}

TEST_CASE("for a new version of these files", "[.record]") {
  test::Trainer<RowwiseAdagrad> trainer(test::make_executor(), configs, {},
                                        {.track_changes = true});
  const auto& [exec, tables, optimizer] = trainer;
  first_steps(trainer);
  save_checkpoint(exec, recorded_file("online_base.safetensors"), tables, optimizer);
  later_steps(trainer);
  CHECK(save_delta(exec, recorded_file("online_delta_fp32.safetensors"), tables, 1) == 2);
  CHECK(save_delta(exec, recorded_file("online_delta_int8.safetensors"), tables, 1,
                   {{{Format::int8}}}) == 3);
}

TEST_CASE("the recorded checkpoint resumes, and its deltas follow it") {
  const test::Exec exec = test::make_executor();
  const Checkpoint base(recorded_file("online_base.safetensors"));
  test::Trainer<RowwiseAdagrad> unbroken(exec, configs), resumed(exec, base.configs());
  first_steps(unbroken);
  load_checkpoint(exec, base, resumed.tables, resumed.optimizer);
  later_steps(unbroken), later_steps(resumed);
  CHECK(resumed.owners("m") == unbroken.owners("m"));
  CHECK(resumed.stats("m").evictions == 3);

  const Format format = GENERATE(Format::fp32, Format::int8);
  LiveTables<EmbeddingBagCollection<Formats<float, Int8>, test::Space>> live(exec, base,
                                                                             {{format}});
  CHECK(live.apply(
      exec, recorded_file("online_delta_" + std::string(to_string(format)) + ".safetensors")));
  const test::Ids ids = ids_from(0, 20);
  const auto served = test::to_rows(
      exec, live.read()->forward(exec, test::one_each({"m", "p"}, ids).to(exec)).values());
  const auto trained = unbroken.look_up(ids);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    for (std::size_t col = 0; col < 4; ++col)
      CHECK(std::abs(served[i][col] - trained[i][col]) < (format == Format::fp32 ? 1e-6 : 2e-3));
  }
}

}  // namespace recorded_test
