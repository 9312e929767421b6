// Replays what the real TorchRec and FBGEMM gave; record.py shows the calls.
#include "parity/recording.hpp"

namespace parity_test {

using namespace jagged;
using test::Recorded;
using test::Space;
using V = std::vector<Index>;

struct Fixture {
  test::Exec exec = test::make_executor();
  std::vector<Recorded> all(const std::string& name) const { return Recorded::cases(exec, name); }
};

TEST_CASE_METHOD(Fixture, "parity: permute, split and concat") {
  for (const Recorded& peer : all("keys")) {
    const auto batch = peer.batch("in").to(exec);
    peer.check("in", batch);
    CHECK(V{batch.stride()} == peer.list("stride"));
    CHECK(batch.offset_per_key() == peer.list("offset_per_key"));
    peer.check("permuted", permute(exec, batch, peer.list("order")));
    const auto parts = split(batch, {1, 3});
    peer.check("second", parts[1]);
    peer.check("joined", concat(exec, {parts[1], parts[0]}));
    peer.check("padded", to_padded(exec, batch["k2"], 2, -1));
  }
}

TEST_CASE_METHOD(Fixture, "parity: the exchange") {
  for (const Recorded& peer : all("exchange")) {
    const DistSplits splits = dist_splits(peer.batch("last_sender"), peer.list("key_splits"));
    const bool variable = peer.has("received.strides");
    CHECK(splits.lengths == peer.list("splits.lengths"));
    CHECK(splits.values == peer.list("splits.values"));
    CHECK(splits.weights == peer.list("splits.weights"));
    CHECK(splits.strides == (variable ? peer.list("splits.strides") : V{}));

    const Index stagger = peer.list("stagger")[0];
    const V strides = peer.list("stride_per_rank");
    const bool uneven = !variable && strides != V(6, strides[0]);
    CHECK((uneven ? recat(2, 6, stagger, strides) : recat(2, 6, stagger)) == peer.list("recat"));

    const auto lengths = peer.buffer("received.lengths"), values = peer.buffer("received.values");
    const auto weights = peer.buffer<float>("received.weights");
    const DistReceived<Index, Space> received{
        6,       lengths,
        values,  variable ? std::optional(peer.list("received.strides")) : std::nullopt,
        weights, strides};
    peer.check("out", dist_init(exec, {"k1", "k2"}, received, stagger));
  }
}

TEST_CASE_METHOD(Fixture, "parity: bucketize, ids outside the table included") {
  for (const Recorded& peer : all("bucketize")) {
    const auto batch = peer.batch("in").to(exec);
    const V ends = peer.list("boundaries");
    const Buckets buckets =
        peer.has("cyclic") ? Buckets::cyclic(3)
        : peer.has("uneven")
            ? Buckets::uneven(3, {{ends.begin(), ends.begin() + 4}, {ends.begin() + 4, ends.end()}})
            : Buckets::block(3, peer.list("rows"), peer.has("total_blocks") ? 6 : 3);
    CAPTURE(peer.has("cyclic"), peer.has("uneven"), peer.has("total_blocks"), peer.has("keep_ids"));
    Buffer<Index, Space> places(exec, batch.values().size()), positions(exec, places.size());
    const auto out =
        bucketize(exec, batch, buckets.wrapping(), {peer.has("keep_ids"), places, positions});
    peer.check("lengths", lengths(exec, out.bags()));
    peer.check("ids", out.values());
    peer.check("weights", out.weights());
    peer.check("positions", positions);
    if (!peer.has("cyclic")) peer.check("unbucketize", places);
  }
}

TEST_CASE_METHOD(Fixture, "parity: operations on lengths and ids") {
  const Recorded peer = all("lengths")[0];
  const auto sizes = peer.buffer("lengths"), picks = peer.buffer("picks"), ids = peer.buffer("ids");
  const auto offsets = lengths_to_offsets(exec, sizes);
  const JaggedView bags(ids, offsets);
  Buffer<Index, Space> per_bag(exec, 6), per_id(exec, 11);
  peer.check("complete", offsets);
  exclusive_cumsum(exec, sizes, per_bag);
  peer.check("exclusive", per_bag);
  inclusive_cumsum(exec, sizes, per_bag);
  peer.check("inclusive", per_bag);
  Matrix<Index, Space> by_rows(exec, 2, 4);
  complete_cumsum(exec, peer.matrix<Index>("lengths", 2), by_rows);
  peer.check("by_rows", by_rows);
  invert_permutation(exec, picks, per_bag);
  peer.check("inverse", per_bag);
  positions_in_bags(exec, offsets, per_id);
  peer.check("positions", per_id);
  peer.check("lengths_range", per_id);
  peer.check("expanded", expand_permutation(exec, offsets, picks).values());
  peer.check("selected", select_bags(exec, bags, picks).values());
  peer.check("truncated", truncate_bags(exec, bags, 2).values());
  const auto kept = select_values(exec, bags, peer.buffer("mask"));
  peer.check("kept", kept.values());
  peer.check("kept_lengths", lengths(exec, kept));
  replace_bad_ids(exec, KeyedJaggedView({"a", "b"}, bags), {50, 70}, per_id);
  peer.check("repaired", per_id);
  Buffer<float, Space> sums(exec, 6);
  segment_sum_csr(exec, 3, offsets, peer.buffer<float>("floats"), sums);
  peer.check("sums", sums);
}

/// An operator on `x` and perhaps `y`, over four bags of eight values.
struct Differentiable {
  Differentiable(const test::Exec& exec, const std::string& name, Index x_rows, Index y_rows,
                 Index out_rows)
      : peer(Recorded::cases(exec, name)[0]),
        offsets(lengths_to_offsets(exec, peer.buffer("lengths"))),
        x(peer.matrix("x", x_rows)),
        y(y_rows > 0 ? peer.matrix("y", y_rows) : Matrix<float, Space>()),
        grad(peer.matrix("grad", out_rows)),
        out(test::poisoned(exec, out_rows, grad.cols())),
        grad_x(test::poisoned(exec, x.rows(), x.cols())),
        grad_y(test::poisoned(exec, y.rows(), y.cols())) {}

  JaggedView<float, Space> bags(const Matrix<float, Space>& values) const {
    return {values, offsets};
  }

  void check() const {
    peer.check("out", out);
    peer.check("grad_x", grad_x);
    if (y.rows() > 0) peer.check("grad_y", grad_y);
  }

  Recorded peer;
  Buffer<Index, Space> offsets;
  Matrix<float, Space> x, y, grad, out, grad_x, grad_y;
};

TEST_CASE_METHOD(Fixture, "parity: operators on rows, and their gradients") {
  const auto replay = [&](const char* name, Index x_rows, Index y_rows, Index out_rows,
                          const auto& run) {
    CAPTURE(name);
    Differentiable c(exec, name, x_rows, y_rows, out_rows);
    run(c);
    c.check();
  };
  using C = Differentiable&;
  replay("to_padded", 8, 0, 4, [&](C c) {
    to_padded(exec, c.bags(c.x), 3, c.out, -1);
    from_padded(exec, c.grad, c.offsets, c.grad_x);
  });
  replay("to_padded_nested", 8, 0, 2, [&](C c) {
    const auto outer = c.peer.buffer("outer");
    to_padded(exec, c.bags(c.x), 3, c.out, -1, {{outer, 2}});
    from_padded(exec, c.grad, c.offsets, c.grad_x, {{outer, 2}});
  });
  replay("pack_segments", 8, 0, 4, [&](C c) {
    to_padded(exec, c.bags(c.x), 6, c.out);
    from_padded(exec, c.grad, c.offsets, c.grad_x);
  });
  replay("from_padded", 4, 0, 8, [&](C c) {
    from_padded(exec, c.x, c.offsets, c.out);
    to_padded(exec, c.bags(c.grad), 3, c.grad_x);
  });
  replay("select_bags", 8, 0, 12, [&](C c) {
    copy(exec, select_bags(exec, c.bags(c.x), c.peer.buffer("picks")).value_rows(), c.out);
    select_bags_backward(exec, c.bags(c.x), c.peer.buffer("picks"), c.grad, c.grad_x);
  });
  replay("slice_bags", 8, 0, 3, [&](C c) {
    copy(exec, slice_bags(exec, c.bags(c.x), c.peer.buffer("starts"), 2).value_rows(), c.out);
    slice_bags_backward(exec, c.bags(c.x), c.peer.buffer("starts"), 2, c.grad, c.grad_x);
  });
  replay("index_select", 8, 0, 4, [&](C c) {
    index_select(exec, c.x, c.peer.buffer("picks"), c.out);
    index_select_backward(exec, c.peer.buffer("picks"), c.grad, c.grad_x);
  });
  replay("add_dense", 8, 4, 8, [&](C c) {
    add_dense(exec, c.bags(c.x), c.y, c.out);
    copy(exec, c.grad, c.grad_x);
    to_padded(exec, c.bags(c.grad), 5, c.grad_y);
  });
  replay("add_to_padded", 8, 4, 4, [&](C c) {
    add_to_padded(exec, c.bags(c.x), c.y, c.out);
    from_padded(exec, c.grad, c.offsets, c.grad_x);
    copy(exec, c.grad, c.grad_y);
  });
  replay("multiply_dense", 8, 4, 8, [&](C c) {
    multiply_dense(exec, c.bags(c.x), c.y, c.out);
    multiply_dense_backward(exec, c.bags(c.x), c.y, c.grad, c.grad_x, c.grad_y);
  });
  replay("softmax", 8, 0, 8, [&](C c) {
    softmax(exec, c.bags(c.x), c.out);
    softmax_backward(exec, c.bags(c.out), c.grad, c.grad_x);
  });
  replay("jagged_dense_bmm", 8, 4, 8, [&](C c) {
    jagged_dense_bmm(exec, c.bags(c.x), c.y, c.out, 4);
    jagged_dense_bmm_backward(exec, c.bags(c.x), c.y, c.grad, c.grad_x, c.grad_y, 4);
  });
  replay("jagged_jagged_bmm", 8, 8, 4, [&](C c) {
    jagged_jagged_bmm(exec, c.bags(c.x), c.y, c.out, 4);
    jagged_jagged_bmm_backward(exec, c.bags(c.x), c.y, c.grad, c.grad_x, c.grad_y, 4);
  });
}

TEST_CASE_METHOD(Fixture, "parity: regroup and its gradient") {
  const Recorded peer = all("regroup")[0];
  const KeyedTensor<float, Space> x({{"a", "b"}, {4, 8}}, peer.matrix("x", 2)),
      y({{"c", "d"}, {8, 4}}, peer.matrix("y", 2));
  const std::vector<Keys> groups{{"d", "a"}, {"b", "a", "c"}};
  const auto parts = regroup<float>(exec, {x, y}, groups);
  peer.check("first", parts[0].values());
  peer.check("second", parts[1].values());
  const auto first = peer.matrix("grad_first", 2), second = peer.matrix("grad_second", 2);
  auto grad_x = test::poisoned(exec, 2, 12), grad_y = test::poisoned(exec, 2, 12);
  regroup_backward<float>(exec, RegroupPlan({x.columns(), y.columns()}, groups), {first, second},
                          {grad_x, grad_y});
  peer.check("grad_x", grad_x);
  peer.check("grad_y", grad_y);
}

TEST_CASE_METHOD(Fixture, "parity: TorchRec's EmbeddingBagCollection") {
  for (const Recorded& peer : all("collection")) {
    const auto batch = peer.batch("in").to(exec);
    EmbeddingBagCollection<float, Space> tables(
        exec, {{"t", 6, 4, {"k2", "k0"}},
               {"u", 6, 3, {"k1"}, batch.is_weighted() ? Pooling::sum : Pooling::mean}});
    for (const char* name : {"t", "u"}) copy(exec, peer.matrix(name, 6), tables.weights(name));
    peer.check("out", tables.forward(exec, batch).values());
  }
}

TEST_CASE_METHOD(Fixture, "parity: FBGEMM's table-batched lookup") {
  for (const Recorded& peer : all("table_batched")) {
    const auto batch = peer.batch("in").to(exec);
    const auto t = peer.matrix<Half>("t", 6),
               u = peer.matrix<Half>("u", 6);  // they hold exact halves
    const Pooling pooling = peer.list("mean")[0] != 0 ? Pooling::mean : Pooling::sum;
    const LookupPlan<Formats<Half>, Space> plan(
        exec, {t, u}, {{"k0", 0, pooling}, {"k1", 0, pooling}, {"k2", 1, pooling}}, batch.keys());
    if (batch.strides().is_variable()) {
      peer.check("out", pooled_lookup_flat(exec, plan, batch));
    } else {
      peer.check("out", pooled_lookup(exec, plan, batch).values());
    }
  }
}

}  // namespace parity_test
