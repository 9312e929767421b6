#include "dense_model.hpp"

#include <cmath>
#include <random>

#include <Eigen/Core>

namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Mapped = Eigen::Map<Matrix>;
using Given = Eigen::Map<const Matrix>;
constexpr Index dense_features = 13, vectors = 27;  // the bottom MLP's, and one for each table

Mapped part(std::vector<float>& all, const Parameter& p) {
  return {all.data() + p.first, p.rows, p.cols};
}

class Initializer {
 public:
  Initializer(DenseModel& model, std::uint64_t seed) : model_(model), random_(seed) {}

  Parameter uniform(const std::string& name, Index rows, Index cols, double bound) {
    model_.parameters.push_back({name, std::ssize(model_.weights), rows, cols});
    for (Index i = 0; i < rows * cols; ++i) {
      model_.weights.push_back(
          static_cast<float>(bound * (static_cast<double>(random_() >> 11) * 0x1p-52 - 1)));
    }
    return model_.parameters.back();
  }

 private:
  DenseModel& model_;
  std::mt19937_64 random_;
};

/// `y = x W' + b`, and then perhaps a ReLU. A bias with no columns is none.
struct Linear {
  Parameter weight, bias;
  bool relu;
  Matrix in = {}, out = {};

  const Matrix& forward(DenseModel& model, const Matrix& x) {
    in = x;
    out.noalias() = in * part(model.weights, weight).transpose();
    if (bias.cols > 0) out.rowwise() += part(model.weights, bias).row(0);
    if (relu) out = out.cwiseMax(0);
    return out;
  }

  Matrix backward(DenseModel& model, Matrix grad) const {
    if (relu) grad = (out.array() > 0).select(grad, 0);
    part(model.gradients, weight).noalias() = grad.transpose() * in;
    if (bias.cols > 0) part(model.gradients, bias) = grad.colwise().sum();
    return grad * part(model.weights, weight);
  }
};

Linear linear(Initializer& init, const std::string& name, Index in, Index out, bool relu) {
  const double bound = 1 / std::sqrt(in);
  return {init.uniform(name + ".weight", out, in, bound),
          init.uniform(name + ".bias", 1, out, bound), relu};
}

Matrix run(DenseModel& model, std::vector<Linear>& mlp, Matrix x) {
  for (Linear& layer : mlp) x = layer.forward(model, x);
  return x;
}

Matrix run_back(DenseModel& model, const std::vector<Linear>& mlp, Matrix grad) {
  for (auto layer = mlp.rbegin(); layer != mlp.rend(); ++layer)
    grad = layer->backward(model, std::move(grad));
  return grad;
}

/// The first vector, and the dot product of each pair.
Matrix dots(const Matrix& x, Index dim) {
  Matrix out(x.rows(), dim + vectors * (vectors - 1) / 2);
  out.leftCols(dim) = x.leftCols(dim);
  for (Index b = 0; b < x.rows(); ++b) {
    const Given own(&x(b, 0), vectors, dim);
    const Matrix products = own * own.transpose();
    for (Index i = 0, at = dim; i < vectors; ++i) {
      for (Index j = i + 1; j < vectors; ++j) out(b, at++) = products(i, j);
    }
  }
  return out;
}

Matrix dots_backward(const Matrix& x, Index dim, const Matrix& grad) {
  Matrix out(x.rows(), x.cols()), pairs = Matrix::Zero(vectors, vectors);
  for (Index b = 0; b < x.rows(); ++b) {
    for (Index i = 0, at = dim; i < vectors; ++i) {
      for (Index j = i + 1; j < vectors; ++j) pairs(i, j) = pairs(j, i) = grad(b, at++);
    }
    Mapped(&out(b, 0), vectors, dim).noalias() = pairs * Given(&x(b, 0), vectors, dim);
  }
  out.leftCols(dim) += grad.leftCols(dim);
  return out;
}

}  // namespace

struct DenseModel::Layers {
  Index dim;
  bool dcn;
  std::vector<Linear> bottom = {}, top = {};
  /// DCN-v2: each is `x = x0 * (W V x + b) + x`.
  std::vector<std::vector<Linear>> crosses = {};
  Matrix x0 = {};
};

DenseModel::DenseModel(const Settings& settings)
    : layers_(new Layers{settings.embedding_dim, settings.interaction_type == "dcn"}) {
  Initializer init(*this, settings.seed);
  Layers& net = *layers_;
  const auto name = [](const char* mlp, std::size_t layer) {
    return mlp + std::to_string(layer) + "._linear";
  };
  Index width = dense_features;
  for (const Index size : settings.dense_arch_layer_sizes) {
    net.bottom.push_back(linear(init, name("dense_arch.model._mlp.", net.bottom.size()),
                                std::exchange(width, size), size, true));
  }

  width = net.dcn ? vectors * net.dim : net.dim + vectors * (vectors - 1) / 2;
  for (Index i = 0; net.dcn && i < settings.dcn_num_layers; ++i) {
    const auto named = [&](const std::string& kind) {
      return "inter_arch.crossnet." + kind + "." + std::to_string(i);
    };
    const Index rank = settings.dcn_low_rank_dim;
    const double bound = std::sqrt(6 / static_cast<double>(width + rank));
    net.crosses.push_back({{init.uniform(named("V_kernels"), rank, width, bound), {}, false},
                           {init.uniform(named("W_kernels"), width, rank, bound),
                            init.uniform(named("bias"), 1, width, 0), false}});
  }

  for (const Index size : settings.over_arch_layer_sizes) {
    const bool last = net.top.size() + 1 == settings.over_arch_layer_sizes.size();
    net.top.push_back(
        linear(init, last ? "over_arch.model.1" : name("over_arch.model.0._mlp.", net.top.size()),
               std::exchange(width, size), size, !last));
  }
  gradients.resize(weights.size());
}

DenseModel::~DenseModel() = default;

std::vector<float> DenseModel::forward(jagged::MatrixView<const float> dense,
                                       jagged::MatrixView<const float> pooled) {
  Layers& net = *layers_;
  net.x0.resize(dense.rows(), vectors * net.dim);
  net.x0.leftCols(net.dim) =
      run(*this, net.bottom, Given(dense.data(), dense.rows(), dense_features));
  net.x0.rightCols(pooled.cols()) = Given(pooled.data(), pooled.rows(), pooled.cols());
  Matrix x = net.dcn ? net.x0 : dots(net.x0, net.dim);
  for (auto& cross : net.crosses) x += net.x0.cwiseProduct(run(*this, cross, x));
  const Matrix logits = run(*this, net.top, x);
  return {logits.data(), logits.data() + logits.size()};
}

void DenseModel::backward(const std::vector<float>& grad_logits,
                          jagged::MatrixView<float> grad_pooled) {
  const Layers& net = *layers_;
  Matrix grad = run_back(*this, net.top, Given(grad_logits.data(), std::ssize(grad_logits), 1));
  Matrix grad_x0 = Matrix::Zero(net.x0.rows(), net.x0.cols());
  for (auto cross = net.crosses.rbegin(); cross != net.crosses.rend(); ++cross) {
    grad_x0 += grad.cwiseProduct(cross->back().out);
    grad += run_back(*this, *cross, grad.cwiseProduct(net.x0));
  }
  grad_x0 += net.dcn ? grad : dots_backward(net.x0, net.dim, grad);
  Mapped(grad_pooled.data(), grad_pooled.rows(), grad_pooled.cols()) =
      grad_x0.rightCols(grad_pooled.cols());
  run_back(*this, net.bottom, grad_x0.leftCols(net.dim));
}
