#include "examples/ranking_server/ranker.hpp"
#include "support/backend.hpp"
#include "support/heap_counter.hpp"
#include "support/temp_file.hpp"

namespace ranking_test {

using namespace ranking;

TEST_CASE("a warm request allocates nothing, even on a new model, and has TorchRec's scores") {
  const auto memory = std::make_shared<test::CountingResource>();
  const jagged::cpu::Executor exec;
  const auto recorded =
      jagged::open_safetensors(test::recorded_file("ranking/requests.safetensors"));
  const std::vector<Request> requests = recorded_requests(recorded);
  ModelSlot slot;
  Worker worker(jagged::cpu::Executor({.results = memory, .scratch = memory}));
  for (const Index version : {0, 1}) {
    const std::string number = std::to_string(version);
    slot.set(std::make_shared<const Model>(
        exec, test::recorded_file("ranking/model_" + number + ".safetensors"), version));
    const auto expected = recorded["scores_" + number].matrix<float>();
    for (Index r = 0; r < expected.rows(); ++r) {
      const Index before = test::heap_allocations();
      const auto scores = worker.score(*slot.get(), requests[r]);
      const Index allocations = test::heap_allocations() - before;
      CHECK((version == 0 || allocations == 0));
      REQUIRE(scores.size() == 500);
      CHECK(std::equal(scores.begin(), scores.end(), expected.row(r).begin(),
                       [](float a, float b) { return std::abs(a - b) <= 1e-5f; }));
    }
  }
  CHECK(memory->allocations == 0);
  CHECK(worker.score(*slot.get(), {}).empty());
}

}  // namespace ranking_test
