// Gradients and steps.
#include <cmath>
#include <variant>

#include "partial_rowwise_lamb.hpp"
#include "tables.hpp"

namespace jagged_torch {
namespace {

using TrainedPlan = jagged::LookupPlan<jagged::FloatFormats, Space>;

template <class... Rules>
using OptimizerOfAny = std::variant<jagged::Optimizer<Rules, Space>...>;
using AnyOptimizer =
    OptimizerOfAny<jagged::Sgd, jagged::Adagrad, jagged::RowwiseAdagrad, jagged::Adam,
                   jagged::PartialRowwiseAdam, jagged::Lamb, PartialRowwiseLamb, jagged::Lars>;

AnyOptimizer make_optimizer(const Views& views, const TrainedPlan& plan, const Arrays& states,
                            const RuleSettings& s) {
  std::vector<jagged::MatrixView<float, Space>> borrowed;
  for (const Array& state : states)
    borrowed.push_back(views.matrix<float>("an optimizer's state", state));
  const auto with = [&](const auto& rule) -> AnyOptimizer {
    const jagged::OptimizerOptions options{.max_gradient = s.max_gradient,
                                           .max_norm = s.max_norm,
                                           .check_finite = true,
                                           .stochastic_rounding = s.stochastic_rounding,
                                           .seed = s.seed};
    return jagged::Optimizer(views.exec, plan, rule, options, borrowed);
  };
  const auto with_moments = [&]<class Rule>(Rule /*type*/) {
    return Rule{0, s.beta1, s.beta2, s.epsilon, s.weight_decay};
  };
  const jagged::Decay decay = s.decoupled ? jagged::Decay::decoupled : jagged::Decay::l2;
  if (s.name == "sgd") return with(jagged::Sgd{});
  if (s.name == "adagrad") return with(jagged::Adagrad{0, s.epsilon});
  if (s.name == "rowwise_adagrad")
    return with(jagged::RowwiseAdagrad{0, s.epsilon, s.weight_decay, decay});
  if (s.name == "adam") return with(with_moments(jagged::Adam{}));
  if (s.name == "partial_rowwise_adam") return with(with_moments(jagged::PartialRowwiseAdam{}));
  if (s.name == "lamb") return with(with_moments(jagged::Lamb{}));
  if (s.name == "partial_rowwise_lamb")
    return with(PartialRowwiseLamb{with_moments(jagged::Lamb{})});
  if (s.name == "lars") return with(jagged::Lars{0, s.momentum, s.trust, s.weight_decay});
  throw jagged::KeyError("there is no rule '" + s.name + "'");
}

/// Gives the per-id weights their gradient, while the rows are as they were; and then calls
/// `action(batch, grad)`.
void with_backward(const Views& views, const TrainedPlan& plan, const Batch& batch,
                   const Array& grad, const std::optional<Array>& grad_weights,
                   const auto& action) {
  views.with_batch(plan.batch_keys(), batch, [&](const auto& keyed) {
    const auto with = [&](const auto& given) {
      if (grad_weights)
        jagged::id_weights_backward(views.exec, plan, keyed, given,
                                    views.list<float>("the weights' gradient", *grad_weights));
      action(keyed, given);
    };
    grad.is_list ? with(views.list<float>("the gradient", grad))
                 : with(views.matrix<float>("the gradient", grad));
  });
}

}  // namespace

struct RowGradients::State {
  TrainedPlan plan;
  std::optional<jagged::SparseGradient<Space>> sums = std::nullopt;
  std::vector<Index> starts = {};
};

RowGradients::RowGradients(const Session& session, const TableSet& tables, const Batch& batch,
                           const Array& grad, const std::optional<Array>& grad_weights)
    : state_(new State{bind_tables<jagged::FloatFormats>(Views(session), tables)}) {
  const Views views(session);
  with_backward(views, state_->plan, batch, grad, grad_weights,
                [&](const auto& keyed, const auto& given) {
                  state_->sums = jagged::backward(views.exec, state_->plan, keyed, given);
                });
  state_->starts = jagged::read_offset_per_key(views.exec, state_->sums->rows());
}

RowGradients::~RowGradients() = default;

const std::vector<Index>& RowGradients::starts() const { return state_->starts; }

void RowGradients::copy_to(const Session& session, const Array& rows, const Array& values) const {
  const Views views(session);
  const Index count = state_->starts.back();
  const auto sums = state_->sums->values().bags().value_rows();
  jagged::copy(views.exec, state_->sums->rows().values().subspan(0, count),
               views.list<Index>("the rows", rows));
  jagged::copy(views.exec, sums.block(0, 0, count, sums.cols()),
               views.matrix<float>("the values", values));
}

struct Trainer::State {
  State(const Views& views, const TableSet& tables, const Arrays& states, const RuleSettings& rule)
      : plan(bind_tables<jagged::FloatFormats>(views, tables)),
        optimizer(make_optimizer(views, plan, states, rule)) {}

  TrainedPlan plan;
  AnyOptimizer optimizer;
  float learning_rate = NAN;
};

Trainer::Trainer(const Session& session, const TableSet& tables, const Arrays& states,
                 const RuleSettings& rule)
    : state_(std::make_unique<State>(Views(session), tables, states, rule)) {}

Trainer::~Trainer() = default;

void Trainer::step(const Session& session, const Batch& batch, const Array& grad,
                   const std::optional<Array>& grad_weights, float learning_rate,
                   const Array& steps, const Array& skipped_steps) {
  const Views views(session);
  const Exec& exec = views.exec;
  const auto take_step = [&](auto& optimizer) {
    if (learning_rate != state_->learning_rate) optimizer.set_learning_rate(exec, learning_rate);
    state_->learning_rate = learning_rate;
    // The caller's count is the true one, as it is saved and loaded.
    jagged::Progress* const progress = optimizer.progress().data();
    const jagged::Span<Index, Space> taken(&progress->steps, 1),
        skipped(&progress->skipped_steps, 1);
    jagged::copy(exec, views.list<Index>("the step count", steps), taken);
    with_backward(views, state_->plan, batch, grad, grad_weights,
                  [&](const auto& keyed, const auto& given) {
                    optimizer.step(exec, state_->plan, keyed, given);
                  });
    jagged::copy(exec, taken, views.list<Index>("the step count", steps));
    jagged::copy(exec, skipped, views.list<Index>("the skipped count", skipped_steps));
  };
  std::visit(take_step, state_->optimizer);
}

}  // namespace jagged_torch
