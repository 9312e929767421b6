// Regrouping by a table of blocks, as FBGEMM takes it.
#include <algorithm>
#include <map>
#include <set>

#include "backend.hpp"

namespace jagged_torch {
namespace {

/// A plan takes names, so each input is cut wherever a block begins or ends, and its pieces named.
jagged::RegroupPlan make_regroup_plan(const Arrays& inputs, const std::vector<Index>& blocks,
                                      const Arrays& outputs) {
  struct Block {
    std::size_t input, output;
    Index from, to, width;
  };
  std::vector<std::set<Index>> cuts;
  for (const Array& input : inputs) cuts.push_back({0, input.cols});
  std::vector<Block> all;
  for (std::size_t at = 0; at + 6 <= blocks.size(); at += 6) {
    const Block block{static_cast<std::size_t>(blocks[at]),
                      static_cast<std::size_t>(blocks[at + 1]), blocks[at + 2], blocks[at + 3],
                      blocks[at + 4]};
    if (block.input >= inputs.size() || block.output >= outputs.size() || block.from < 0 ||
        block.width < 0 || block.width > inputs[block.input].cols - block.from) {
      throw jagged::IndexError("regroup: block " + std::to_string(at / 6) +
                               " lies outside the tensors");
    }
    cuts[block.input].insert({block.from, block.from + block.width});
    if (block.width > 0) all.push_back(block);
  }
  const auto name = [](std::size_t input, Index column) {
    return std::to_string(input) + ":" + std::to_string(column);
  };

  std::vector<jagged::KeyedColumns> columns;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    std::vector<std::string> names;
    std::vector<Index> widths;
    for (auto cut = cuts[input].begin(); *cut < inputs[input].cols; ++cut) {
      names.push_back(name(input, *cut));
      widths.push_back(*std::next(cut) - *cut);
    }
    columns.emplace_back(std::move(names), widths);
  }

  std::ranges::stable_sort(all, {}, &Block::to);
  std::vector<std::vector<std::string>> groups(outputs.size());
  std::vector<Index> filled(outputs.size());
  for (const Block& block : all) {
    if (block.to != filled[block.output]) {
      throw ShapeError("regroup: the blocks of output " + std::to_string(block.output) +
                       " overlap, or leave a gap, at column " +
                       std::to_string(filled[block.output]));
    }
    filled[block.output] += block.width;
    for (auto cut = cuts[block.input].find(block.from); *cut < block.from + block.width; ++cut)
      groups[block.output].push_back(name(block.input, *cut));
  }
  return {columns, std::vector<jagged::Keys>(groups.begin(), groups.end())};
}

/// A model regroups in the same way for each batch.
const jagged::RegroupPlan& regroup_plan(const Arrays& inputs, const std::vector<Index>& blocks,
                                        const Arrays& outputs) {
  constexpr std::size_t most_plans = 64;
  thread_local std::map<std::vector<Index>, jagged::RegroupPlan> plans;
  std::vector<Index> key{std::ssize(inputs), std::ssize(outputs)};
  for (const Array& input : inputs) key.push_back(input.cols);
  key.insert(key.end(), blocks.begin(), blocks.end());
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  if (plans.size() == most_plans) plans.clear();
  return plans.emplace(key, make_regroup_plan(inputs, blocks, outputs)).first->second;
}

/// The arrays in words of T. All must have the type of `like`.
template <class T>
std::vector<jagged::MatrixView<T, Space>> all_words(const Views& views, const Arrays& arrays,
                                                    const Array& like) {
  std::vector<jagged::MatrixView<T, Space>> all;
  for (const Array& array : arrays) {
    if (array.kind != like.kind || array.item_bytes != like.item_bytes) {
      throw ShapeError("regroup: the tensors mix " + type_name(array.kind, array.item_bytes) +
                       " and " + type_name(like.kind, like.item_bytes));
    }
    all.push_back(views.words<T>(array));
  }
  return all;
}

}  // namespace

void regroup(const Session& session, const Arrays& inputs, const std::vector<Index>& blocks,
             const Arrays& outputs) {
  const Views views(session);
  const Array& like = inputs.at(0);
  with_word(like, [&]<class Word>(Word /*word*/) {
    jagged::regroup<Word>(views.exec, regroup_plan(inputs, blocks, outputs),
                          all_words<const Word>(views, inputs, like),
                          all_words<Word>(views, outputs, like));
  });
}

void regroup_backward(const Session& session, const Arrays& grads, const std::vector<Index>& blocks,
                      const Arrays& grad_inputs) {
  const Views views(session);
  const Array& like = grad_inputs.at(0);
  with_real_type("the gradient", like, [&]<class T>(T /*element*/) {
    jagged::regroup_backward<T>(views.exec, regroup_plan(grad_inputs, blocks, grads),
                                all_words<const T>(views, grads, like),
                                all_words<T>(views, grad_inputs, like));
  });
}

}  // namespace jagged_torch
