// One table under a maximum, trained by SGD at a rate of 1, whose forwards keep their winners. All
// its numbers are small integers, so results are exact and ties are common.
#pragma once

#include "support/online.hpp"
#include "support/reference.hpp"
#include "support/tables.hpp"

namespace test {

struct MaxModel {
  static constexpr Index rows = 8, dim = 18, longest = 5;

  struct Pass {
    Rows<Index> bags;
    bool weighted;
    Rows<Index> winners;  // of each bag and column: a position, or -1
    Rows<float> grad;

    float weight(Index position) const { return weighted && position % 2 == 1 ? -2.0f : 1.0f; }

    Batch batch() const {
      Ids lengths;
      std::vector<float> weights;
      for (const Ids& bag : bags) {
        lengths.push_back(std::ssize(bag));
        for (Index i = 0; i < std::ssize(bag); ++i) weights.push_back(weight(i));
      }
      const Ids ids = reference::flatten(bags);
      return weighted ? Batch::from_lengths({"t"}, ids, lengths, weights)
                      : Batch::from_lengths({"t"}, ids, lengths);
    }

    /// After some columns of zeros.
    jagged::Matrix<float, Space> gradient(const Exec& exec, Index first_col = 0) const {
      jagged::Matrix<float, Space> out(exec, std::ssize(bags), first_col + dim);
      jagged::copy(exec, Placed<float>(exec, grad, dim).view(),
                   out.view().block(0, first_col, out.rows(), dim));
      return out;
    }
  };

  static jagged::TableConfig config() {
    return {
        .name = "t", .rows = rows, .dim = dim, .pooling = jagged::Pooling::max, .init_bound = 0};
  }

  MaxModel() {
    reference::Random random(0);
    for (auto& row : table) {
      for (float& value : row) value = static_cast<float>(random.between(-3, 3));
    }
  }

  /// The batch and its gradient depend only on the arguments.
  Pass forward(Index seed, Index bags, bool weighted = false) const {
    reference::Random random(seed);
    Pass pass{{}, weighted, {}, {}};
    for (Index b = 0; b < bags; ++b) {
      Ids& bag = pass.bags.emplace_back(random.below(longest + 1));
      for (Index& id : bag) id = random.below(rows);
      pass.winners.emplace_back(), pass.grad.emplace_back();
      for (Index col = 0; col < dim; ++col) {
        const auto value = [&](Index i) { return pass.weight(i) * table[bag[i]][col]; };
        Index winner = -1;
        for (Index i = 0; i < std::ssize(bag); ++i) {
          if (winner < 0 || value(i) > value(winner)) winner = i;
        }
        pass.winners[b].push_back(winner);
        pass.grad[b].push_back(static_cast<float>(random.between(1, 4)));
      }
    }
    return pass;
  }

  void step(const Pass& pass) {
    for (std::size_t b = 0; b < pass.bags.size(); ++b) {
      for (Index col = 0; col < dim; ++col) {
        if (const Index i = pass.winners[b][col]; i >= 0)
          table[pass.bags[b][i]][col] -= pass.weight(i) * pass.grad[b][col];
      }
    }
  }

  std::vector<float> weight_gradients(const Pass& pass) const {
    Rows<float> of_bags;
    for (std::size_t b = 0; b < pass.bags.size(); ++b) {
      of_bags.emplace_back(pass.bags[b].size());
      for (Index col = 0; col < dim; ++col) {
        if (const Index i = pass.winners[b][col]; i >= 0)
          of_bags[b][i] += table[pass.bags[b][i]][col] * pass.grad[b][col];
      }
    }
    return reference::flatten(of_bags);
  }

  Rows<float> table = Rows<float>(rows, std::vector<float>(dim));
};

}  // namespace test
