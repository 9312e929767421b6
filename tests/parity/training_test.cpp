// Replays 20 steps of each optimizer of FBGEMM's or PyTorch's; record_training.py shows the calls.
#include "parity/recording.hpp"

namespace parity_training_test {

using namespace jagged;
using test::Recorded;
using test::Space;

template <class Rule>
void replay(const std::string& name, const Rule& rule, const OptimizerOptions& options = {}) {
  CAPTURE(name);
  const auto exec = test::make_executor();
  const Recorded start = Recorded::cases(exec, "training_start")[0];
  const Recorded peer = Recorded::cases(exec, name)[0];
  const Pooling pooling = peer.list("mean")[0] != 0 ? Pooling::mean : Pooling::sum;
  EmbeddingBagCollection<float, Space> tables(
      exec, {{"t", 12, 4, {"k0", "k1"}, pooling}, {"u", 12, 8, {"k2", "k3"}, pooling}});
  for (const char* table : {"t", "u"}) copy(exec, start.matrix(table, 12), tables.weights(table));
  Optimizer optimizer(exec, tables, rule, options);

  const std::vector<Recorded> steps = Recorded::cases(exec, "training_step");
  REQUIRE(steps.size() == 20);
  for (const Recorded& step : steps) {
    const auto batch = step.batch("in").to(exec);
    const auto grad = step.matrix("grad", 2);
    if (pooling ==
        Pooling::mean) {  // PyTorch has no weighted mean, and FBGEMM's gradient of it is wrong
      optimizer.step(exec, tables,
                     KeyedJaggedView(batch.keys(), JaggedView(batch.values(), batch.offsets())),
                     grad);
      continue;
    }
    if (&step == &steps.back() && peer.has("grad_weights")) {
      peer.check("grad_weights", id_weights_backward(exec, tables, batch, grad), 1e-5f);
    }
    optimizer.step(exec, tables, batch, grad);
  }
  for (const std::string table : {"t", "u"}) {
    peer.check(table, tables.weights(table), 1e-5f);
    for (Index s = 0; s < optimizer.num_states; ++s) {
      peer.check(table + ".state" + std::to_string(s), optimizer.state(table, s), 1e-5f);
    }
  }
}

TEST_CASE("parity: FBGEMM's fused optimizers") {
  replay("sgd", Sgd{0.05f});
  replay("sgd_mean", Sgd{0.05f});
  replay("sgd_clipped", Sgd{0.05f}, {.max_gradient = 0.75f});
  replay("adagrad", Adagrad{0.05f, 1e-3f});
  replay("rowwise_adagrad", RowwiseAdagrad{0.05f, 1e-3f});
  replay("rowwise_adagrad_l2", RowwiseAdagrad{0.05f, 1e-3f, 0.1f});
  replay("rowwise_adagrad_decoupled", RowwiseAdagrad{0.05f, 1e-3f, 0.1f, Decay::decoupled});
}

TEST_CASE("parity: PyTorch on the touched rows, for the optimizers that FBGEMM's CPU build lacks") {
  replay("adam", Adam{0.05f, 0.9f, 0.99f, 1e-3f, 0.1f});
  replay("partial_rowwise_adam", PartialRowwiseAdam{0.05f, 0.9f, 0.99f, 1e-3f, 0.1f});
  replay("lamb", Lamb{0.05f, 0.9f, 0.99f, 1e-3f, 0.1f});
  replay("lars", Lars{0.05f, 0.9f, 0.2f, 0.1f});
}

TEST_CASE("parity: TorchRec's EmbeddingCollection and its gradient") {
  const auto exec = test::make_executor();
  const Recorded peer = Recorded::cases(exec, "sequences")[0];
  const auto batch = peer.batch("in").to(exec);
  EmbeddingCollection<float, Space> tables(exec, {{"t", 6, 4, {"k2", "k0"}}, {"u", 6, 4, {"k0"}}});
  for (const char* table : {"t", "u"}) copy(exec, peer.matrix(table, 6), tables.weights(table));
  const auto out = tables.forward(exec, batch);
  CHECK(out.keys() == Keys{"k2", "k0@t", "k0@u"});
  peer.check("out", out.values());
  peer.check("lengths", lengths(exec, out.bags()));
  Optimizer(exec, tables, Sgd{1}).step(exec, tables, batch, peer.buffer<float>("grad"));
  for (const std::string table : {"t", "u"}) peer.check(table + ".after", tables.weights(table));
}

}  // namespace parity_training_test
