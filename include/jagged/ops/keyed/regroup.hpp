// Rearranges the blocks of columns of keyed tensors, many inputs to many outputs in one pass.
#pragma once

#include <jagged/ops/detail/arguments.hpp>
#include <jagged/ops/detail/copy_blocks.hpp>
#include <jagged/tensor/keyed_tensor.hpp>

namespace jagged {
namespace detail {

/// A block of columns of one of some matrices.
struct ColumnBlock {
  Index matrix;
  Index first;
  Index width;
};

template <class T>
struct StridedRows {
  T* data;
  Index stride;
};

template <class T>
struct SumUses {
  const StridedRows<T>* targets;
  const Index* starts;
  Index count;
  const StridedRows<const T>* uses;
  const Index* first_uses;
  Label label;

  JAGGED_HOST_DEVICE void operator()(Index row, Index first, Index last, Faults faults) const {
    for (Index b = first_above(starts + 1, Index{0}, count, first); b < count && starts[b] < last;
         ++b) {
      const Index end = lesser(last, starts[b + 1]) - starts[b];
      for (Index col = greater<Index>(first - starts[b], 0); col < end; ++col) {
        Accumulator<T> sum = 0;
        for (Index u = first_uses[b]; u < first_uses[b + 1]; ++u)
          sum += uses[u].data[row * uses[u].stride + col];
        targets[b].data[row * targets[b].stride + col] = narrowed<T>(sum, row, label, faults);
      }
    }
  }
};

}  // namespace detail

/// Which block of which input goes where, worked out once from the names. On the host.
class RegroupPlan {
 public:
  /// Each group lists the keys of one output. A key may be left out, or used several times.
  /// @throws KeyError if a group's key is in no input, or in more than one place.
  JAGGED_DEFERRED RegroupPlan(List<KeyedColumns> inputs, List<Keys> groups)
      : inputs_(inputs.to_vector()) {
    std::vector<std::string> names;
    for (Index input = 0; input < inputs.size(); ++input) {
      for (Index key = 0; key < inputs[input].keys().size(); ++key) {
        names.push_back(inputs[input].keys()[key]);
        sources_.push_back({input, inputs[input].first(key), inputs[input].width(key)});
      }
    }
    const Keys all = std::move(names);
    uses_.resize(sources_.size());
    for (const Keys& group : groups) {
      std::vector<Index> widths;
      Index first = 0;
      for (const std::string& key : group) {
        const auto source = detail::to_size(all.position(key));
        widths.push_back(sources_[source].width);
        uses_[source].push_back({std::ssize(outputs_), first, widths.back()});
        first += widths.back();
      }
      outputs_.emplace_back(group, widths);
    }
  }

  /// The columns that each input must have.
  const std::vector<KeyedColumns>& inputs() const { return inputs_; }
  /// Those that each output gets.
  const std::vector<KeyedColumns>& outputs() const { return outputs_; }

 private:
  /// Calls `visit(source, uses)` for each block of the inputs.
  friend void each_block(const RegroupPlan& plan, const auto& visit) {
    for (std::size_t i = 0; i < plan.sources_.size(); ++i) {
      if (plan.sources_[i].width > 0) visit(plan.sources_[i], plan.uses_[i]);
    }
  }

  std::vector<KeyedColumns> inputs_;
  std::vector<KeyedColumns> outputs_;
  std::vector<detail::ColumnBlock> sources_;
  std::vector<std::vector<detail::ColumnBlock>> uses_;
};

namespace detail {

template <class T, class Exec>
using MatricesFor = std::type_identity_t<List<MatrixView<T, SpaceFor<Exec>>>>;

/// Checks both sides of a plan, and returns their rows.
Index regroup_rows(std::string_view call, const RegroupPlan& plan, const auto& inputs,
                   const auto& outputs) {
  const Index rows = !inputs.empty() ? inputs[0].rows() : !outputs.empty() ? outputs[0].rows() : 0;
  const auto check = [&](std::string_view side, const auto& matrices, List<KeyedColumns> columns) {
    if (matrices.size() != columns.size()) {
      fail<ShapeError>(call, ": ", matrices.size(), " ", side, "s, but the plan has ",
                       columns.size());
    }
    for (Index i = 0; i < matrices.size(); ++i) {
      if (matrices[i].rows() == rows && matrices[i].cols() == columns[i].size()) continue;
      require_shape(message(call, ": ", side, " ", i), matrices[i], rows, columns[i].size());
    }
  };
  check("input", inputs, plan.inputs());
  check("output", outputs, plan.outputs());
  return rows;
}

}  // namespace detail

/// Copies the blocks as planned: `regroup<float>(exec, plan, {a, b}, {x, y})`.
template <class T, Executor Exec>
void regroup(const Exec& exec, const RegroupPlan& plan, detail::MatricesFor<const T, Exec> inputs,
             detail::MatricesFor<T, Exec> outputs) {
  const Index rows = detail::regroup_rows("regroup", plan, inputs, outputs);
  if (rows == 0) return;
  constexpr Index element = detail::size_of<T>;
  detail::SegmentedCopy copy;
  std::vector<detail::BlockCopy> blocks;
  Index row_bytes = 0;
  each_block(plan, [&](detail::ColumnBlock source, const auto& uses) {
    for (const detail::ColumnBlock use : uses) {
      const auto from = inputs[source.matrix].block(0, source.first, rows, source.width);
      const auto to = outputs[use.matrix].block(0, use.first, rows, use.width);
      copy.align_to(from);
      copy.align_to(to);
      blocks.push_back({row_bytes, source.width * element, detail::bytes_of(from.data()),
                        from.row_stride() * element, detail::bytes_of(to.data()),
                        to.row_stride() * element});
      row_bytes += blocks.back().size;
    }
  });
  detail::copy_blocks(exec, copy, blocks, rows, row_bytes);
}

/// A new KeyedTensor for each group, with its keys' columns side by side.
///
///     const auto parts = regroup<float>(exec, {sparse, dense}, {{"user", "age"}, {"item"}});
template <class T, Executor Exec>
std::vector<KeyedTensor<T, detail::SpaceFor<Exec>>> regroup(
    const Exec& exec, std::type_identity_t<List<KeyedView<T, detail::SpaceFor<Exec>>>> inputs,
    List<Keys> groups) {
  using Space = detail::SpaceFor<Exec>;
  std::vector<KeyedColumns> columns;
  std::vector<MatrixView<const T, Space>> from;
  for (const KeyedView<T, Space>& input : inputs) {
    columns.push_back(input.columns());
    from.push_back(input.values());
  }
  const RegroupPlan plan(columns, groups);
  std::vector<KeyedTensor<T, Space>> outputs;
  outputs.reserve(plan.outputs().size());
  std::vector<MatrixView<T, Space>> to;
  for (const KeyedColumns& group : plan.outputs()) {
    Matrix<T, Space> values(exec, from.empty() ? 0 : from[0].rows(), group.size(), uninitialized);
    to.push_back(outputs.emplace_back(group, std::move(values)).mutable_values());
  }
  jagged::regroup<T>(exec, plan, from, to);
  return outputs;
}

/// The same for owners, such as an earlier call's results.
template <class T, class Space, ExecutorFor<Space> Exec>
std::vector<KeyedTensor<T, Space>> regroup(const Exec& exec,
                                           const std::vector<KeyedTensor<T, Space>>& inputs,
                                           List<Keys> groups) {
  return jagged::regroup<T>(exec, std::vector<KeyedView<T, Space>>(inputs.begin(), inputs.end()),
                            groups);
}

/// The gradient of `regroup`: each input block gets the sum over its uses, or zeros if it had none.
template <Real T, Executor Exec>
void regroup_backward(const Exec& exec, const RegroupPlan& plan,
                      detail::MatricesFor<const T, Exec> grad_outputs,
                      detail::MatricesFor<T, Exec> grad_inputs) {
  const Index rows = detail::regroup_rows("regroup_backward", plan, grad_inputs, grad_outputs);
  if (rows == 0) return;
  std::vector<detail::StridedRows<T>> targets;
  std::vector<detail::StridedRows<const T>> all_uses;
  std::vector<Index> starts{0}, first_uses{0};
  each_block(plan, [&](detail::ColumnBlock source, const auto& uses) {
    const auto& to = grad_inputs[source.matrix];
    targets.push_back({to.data() + source.first, to.row_stride()});
    starts.push_back(starts.back() + source.width);
    for (const detail::ColumnBlock use : uses) {
      all_uses.push_back(
          {grad_outputs[use.matrix].data() + use.first, grad_outputs[use.matrix].row_stride()});
    }
    first_uses.push_back(std::ssize(all_uses));
  });
  const auto up = [&](const auto& table) { return detail::upload(exec, table); };
  detail::for_rows(
      exec, rows, starts.back(), 2 * detail::size_of<T>,
      detail::SumUses<T>{up(targets).data(), up(starts).data(), std::ssize(targets),
                         up(all_uses).data(), up(first_uses).data(), "regroup_backward"});
}

}  // namespace jagged
