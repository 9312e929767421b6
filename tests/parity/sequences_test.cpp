// Replays what PyTorch gave for attention, max pooling and a padding index.
#include <jagged/sequences.hpp>

#include "parity/recording.hpp"

namespace parity_sequences_test {

using namespace jagged;
using test::Recorded, test::Space;

TEST_CASE("attention and its gradient are PyTorch's") {
  const test::Exec exec = test::each_executor();
  for (const Recorded& one : Recorded::cases(exec, "attention")) {
    const auto query_offsets = lengths_to_offsets(exec, one.buffer("queries")),
               key_offsets = lengths_to_offsets(exec, one.buffer("keys"));
    const auto q = one.matrix("q", 6), k = one.matrix("k", 14), v = one.matrix("v", 14);
    const JaggedView queries(q, query_offsets), keys(k, key_offsets), values(v, key_offsets);
    AttentionOptions options{.heads = 2, .causal = one.list("causal")[0] != 0};
    if (one.list("silu")[0] != 0)
      options.weights = AttentionWeights::silu, options.silu_scale = 0.125f;
    one.check("out", attention(exec, queries, keys, values, options).value_rows(), 3e-6f);
    const auto grads =
        attention_backward(exec, queries, keys, values, one.matrix("grad", 6), options);
    one.check("grad_q", grads.queries, 3e-6f);
    one.check("grad_k", grads.keys, 3e-6f);
    one.check("grad_v", grads.values, 3e-6f);
  }
}

TEST_CASE("every mode of an EmbeddingBag, with a padding index and without, is PyTorch's") {
  const test::Exec exec = test::make_executor();
  for (const Recorded& one : Recorded::cases(exec, "embedding_bag")) {
    TableConfig config{.name = "t", .rows = 6, .dim = 5};
    config.pooling = static_cast<Pooling>(one.list("pooling")[0]);
    for (const Index id : one.list("padding")) config.padding_id = id;
    EmbeddingBagCollection<float, Space> tables(exec, {config});
    copy(exec, one.matrix("table", 6), tables.weights("t"));
    const auto batch =
        KeyedJaggedTensor<Index>::from_lengths({"t"}, one.list("ids"), one.list("lengths"))
            .to(exec);
    one.check("out", tables.forward(exec, batch).values());
    Optimizer(exec, tables, Sgd{.learning_rate = 1})
        .step(exec, tables, batch, one.matrix("grad", 6));
    one.check("stepped", tables.weights("t"));
  }
}

}  // namespace parity_sequences_test
