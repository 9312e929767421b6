// DLRM's dense half: a bottom MLP, the interaction, and a top MLP. The layers and their names are
// TorchRec's.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <jagged/jagged.hpp>

#include "settings.hpp"

struct Parameter {
  std::string name;
  Index first;  // among all
  Index rows;
  Index cols;
};

class DenseModel {
 public:
  explicit DenseModel(const Settings& settings);
  ~DenseModel();

  /// A logit for each sample. Keeps what `backward` needs.
  std::vector<float> forward(jagged::MatrixView<const float> dense,
                             jagged::MatrixView<const float> pooled);

  /// Sets `gradients`, and writes that of the pooled embeddings.
  void backward(const std::vector<float>& grad_logits, jagged::MatrixView<float> grad_pooled);

  std::vector<Parameter> parameters;
  /// Each in one list, so that one all-reduce serves all layers.
  std::vector<float> weights, gradients;

 private:
  struct Layers;
  std::unique_ptr<Layers> layers_;
};
