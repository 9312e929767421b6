// Lookup, training and quantization.
#pragma once

#include <string>

#include "expect.hpp"

namespace compat {

inline void use_lookup(const cpu::Executor& exec) {
  const Tables tables = make_tables(exec);
  const Batch batch = sample();
  EXPECT(is_sample_output(tables.forward(exec, batch).values()) &&
         is_sample_output(tables.forward<Half>(exec, batch).values()));
  EXPECT(tables.keys() == batch.keys() && tables.configs().size() == 2 &&
         tables.options().seed == 1);
  Matrix<float> out(exec, 2, tables.columns().size());
  tables.forward(exec, batch, out);
  const Tables::Plan own = tables.bind(exec, batch.keys());
  EXPECT(is_sample_output(out) && is_sample_output(pooled_lookup(exec, own, batch).values()));

  const Feature feature{.key = "user", .table = 0, .pooling = Pooling::sum, .name = "sum"};
  const LookupPlan<Formats<float>, Host> skipping(exec, {tables.weights("item")}, {feature},
                                                  batch.keys(), BadIds::skip);
  pooled_lookup(exec, skipping, batch, out.view().block(0, 0, 2, 2));
  EXPECT(is(out.view().row(0), {7, 8, 9, 10}) && exec.take_skipped_id_count() == 1 &&
         skipping.columns().keys()[0] == "sum");

  const LookupPlan<Formats<float>> plan(exec, tables.tables(), tables.features(), own.batch_keys());
  const Matrix<Index> inverse(exec, 2, 2);
  const auto shared = KeyedJaggedView(batch.keys(), Strides::variable({{2}, {2}}), batch.bags())
                          .with_inverse_indices(inverse);
  Buffer<float> flat = pooled_lookup_flat(exec, plan, shared);
  const FlatLayout layout(plan, shared.strides());
  expand_pooled(exec, plan, shared, flat, out);
  EXPECT(layout.size() == flat.size() && layout.start(0, 1) == 4 &&
         is(out, {3, 4, 9, 10, 3, 4, 9, 10}));
  expand_pooled_backward(exec, plan, shared, out, flat);
  EXPECT(is(flat, {6, 8, 0, 0, 18, 20, 0, 0}));

  EmbeddingCollection<float> sequences(
      exec, {{.name = "item", .rows = 2, .dim = 1, .pooling = Pooling::none}});
  fill(exec, sequences.weights("item"), 3);
  EXPECT(is(sequences.forward(exec, batch).values(), {3, 3}));
  EXPECT(sequence_lookup(exec, sequences.bind(exec, batch.keys()), batch, Capacity{5})
             .bags()
             .capacity() == 5);
  std::vector<Index> offsets(3);
  const MatrixView<float> rows(out.data(), 2, 1);
  EXPECT(is(sequences.forward(exec, batch, JaggedOut(rows, offsets)).values(), {3, 3}));
  const EmbeddingCollection<Formats<float>> read_only(
      exec, sequences.configs(), quantize_tables(exec, sequences.tables(), {{Format::fp32}}));
  EXPECT(
      is(sequence_lookup(exec, read_only.bind(exec, batch.keys()), batch, JaggedOut(rows, offsets))
             .values(),
         {3, 3}));
}

/// Uses all that a rule may.
struct OwnRule {
  float learning_rate = 1;
  static constexpr int element_states = 1, row_states = 1;
  static constexpr const char* name = "own";
  static constexpr bool elementwise = false;

  void check() const { EXPECT(learning_rate > 0); }
  JAGGED_HOST_DEVICE float prepare(const Step& step) const {
    return step.learning_rate * static_cast<float>(step.count);
  }

  template <class Row>
  JAGGED_HOST_DEVICE void operator()(Row& row, float rate) const {
    row.state(0) +=
        row.sum([](auto& /*w*/, auto& g, auto& /*m*/) { return math::abs(g); }) / row.size();
    row.each([&](auto& w, auto& g, auto& m) {
      m = math::if_less(g, 0.0f, 0.0f, math::sqrt(g * g));
      w -= rate * math::max(math::min(math::sign(g), 1.0f), -1.0f);
    });
  }
};

static_assert(UpdateRule<OwnRule>);

template <class Rule>
bool descends(const cpu::Executor& exec, const Rule& rule) {
  Tables tables = make_tables(exec);
  Optimizer<Rule, Host>(exec, tables, rule)
      .step(exec, tables, sample(), matrix(2, 4, std::vector<float>(8, 1)));
  return tables.weights("item")(0, 0) == 7 && tables.weights("item")(1, 0) < 9;
}

inline void use_training(const cpu::Executor& exec) {
  EXPECT(descends(exec, Sgd{.learning_rate = 1}) &&
         descends(exec, Adagrad{.learning_rate = 1, .epsilon = 1}));
  EXPECT(descends(
             exec,
             RowwiseAdagrad{
                 .learning_rate = 1, .epsilon = 1, .weight_decay = 0, .decay = Decay::decoupled}) &&
         RowwiseAdagrad().decay == Decay::l2);
  EXPECT(descends(
      exec,
      Adam{.learning_rate = 1, .beta1 = 0.5f, .beta2 = 0.5f, .epsilon = 1, .weight_decay = 0}));
  EXPECT(descends(
      exec,
      PartialRowwiseAdam{
          .learning_rate = 1, .beta1 = 0.5f, .beta2 = 0.5f, .epsilon = 1, .weight_decay = 0}));
  EXPECT(descends(
      exec,
      Lamb{.learning_rate = 1, .beta1 = 0.5f, .beta2 = 0.5f, .epsilon = 1, .weight_decay = 0}));
  EXPECT(descends(exec, Lars{.learning_rate = 1, .momentum = 0.5f, .trust = 1, .weight_decay = 0}));

  Tables tables = make_tables(exec);
  const Batch batch = sample();
  const Matrix<float> grad = matrix(2, 4, std::vector<float>(8, 1));
  EXPECT(is(id_weights_backward(exec, tables, batch, grad), {5.5, 1.5, 19, 19}));
  GroupedIds<Host> grouped;
  group_ids(exec, tables, batch, grouped);
  SparseGradient<Host> sum(exec, tables);
  sum.add(exec, tables, batch, grad);
  sum.add(exec, group_ids(exec, tables, batch), grad);
  sum.add(exec, backward(exec, tables, batch, grad));
  EXPECT(is(sum.rows()["users"][0], {0, 2}) && is(sum.values()["item"][0], {6, 6}));

  Optimizer optimizer(exec, tables, OwnRule{},
                      OptimizerOptions{.max_gradient = 100,
                                       .max_norm = 100,
                                       .loss_scale = 4,
                                       .check_finite = true,
                                       .stochastic_rounding = false,
                                       .seed = 1});
  optimizer.set_loss_scale(exec, 1);
  optimizer.set_seed(exec, 2);
  optimizer.step(exec, tables, grouped, grad);
  optimizer.set_learning_rate(exec, 2);
  optimizer.step(exec, tables, sum);
  sum.clear(exec);
  EXPECT(is(tables.weights("item"), {7, 8, 4, 5}) && is(optimizer.state("item"), {0, 0, 6, 6}) &&
         is(optimizer.state("item", 1), {0, 8}));
  const Progress progress = optimizer.read_progress(exec);
  EXPECT(progress.steps == 2 && progress.skipped_steps == 0 && !progress.last_skipped &&
         optimizer.progress()[0].steps == 2);
  EXPECT(optimizer.learning_rate()[0] == 2 && optimizer.loss_scale()[0] == 1 &&
         optimizer.rule().learning_rate == 1);
  EXPECT(optimizer.options().seed == 2 && decltype(optimizer)::num_states == 2 &&
         sum.rows().values().empty());
}

static_assert(FloatFormats::contains(Format::bf16) && AllFormats::contains(format_of<Int2>) &&
              !Formats<Int8>::contains(Format::fp16));
static_assert(is_quantized(Format::int2) && bits_per_value(Format::int4) == 4 &&
              Int8{7}.packed == 7);

inline void use_tables(const cpu::Executor& exec) {
  Matrix<float> weights = matrix(1, 2, {1, 256});
  const TableView<Host> view = TableView(weights, "a")
                                   .padded()
                                   .placed(Placement::managed)
                                   .with_origin(Origin{.row = 5, .col = 0});
  EXPECT(view.is_writable() && !view.read_only().is_writable() && view.is_padded() &&
         view.named("b").name() == "b");
  EXPECT(view.placement() == Placement::managed && view.origin().row == 5 &&
         std::string(to_string(view.format())) == "fp32");
  EXPECT(view.rows() == 1 && view.dim() == 2 && view.row_bytes() == 8 &&
         static_cast<const void*>(view.data()) == weights.data());

  const Quantization how{
      .format = Format::int8, .layout = ScaleLayout::fp16_last, .row_alignment = 1};
  const Table<Host> small = quantize(exec, view, how);
  EXPECT(is(small.bytes(), {0, 255, 0, 0x3c, 0, 0x3c}) && small.scale_layout() == how.layout &&
         how.scale_bytes() == 4);
  Matrix<std::uint8_t> bytes(exec, 1, how.row_bytes(2));
  quantize(exec, weights, how, bytes);
  const std::vector<float> one{1};
  EXPECT(is(dequantize(exec, TableView(bytes, 2, how)), {1, 256}) &&
         is(dequantize<BFloat16>(exec, small.named("c").to(exec, Placement::device)), {1, 256}));
  EXPECT(is(dequantize(exec, Table<>(TableView<>(bytes.view().block(0, 0, 1, 2), 2, Format::int8,
                                                 one, one),
                                     nullptr)),
            {1, 256}));

  const Tables trained = make_tables(exec);
  const EmbeddingBagCollection<Formats<Int8, Half>> served(
      exec, configs(),
      quantize_tables(exec, trained.tables(),
                      {{Format::fp16}, {Format::int8, ScaleLayout::fp32_last}}));
  EXPECT(is_sample_output(served.forward<Half>(exec, sample()).values()));
}

}  // namespace compat
