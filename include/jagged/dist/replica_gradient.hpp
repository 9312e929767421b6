// The gradient of replicated tables, summed over the ranks.
#pragma once

#include <string>
#include <vector>

#include <jagged/dist/local_shards.hpp>
#include <jagged/dist/row_exchanges.hpp>
#include <jagged/dist/sharded_batch.hpp>
#include <jagged/embedding/sparse_gradient.hpp>

namespace jagged::detail {

struct DenseTable {
  Index first_row;  // among those of all
  Index first_element;
  Index dim;
};

struct ScatterGradient {
  const DenseTable* tables;
  Index count;
  const Index* offsets;
  const Index* rows;
  const float* values;
  Index widest;
  float* dense;
  float* uses;

  JAGGED_HOST_DEVICE void operator()(Index i, Index first, Index last, Faults /*faults*/) const {
    const Index t = first_above(offsets + 1, Index{0}, count, i);
    if (t == count) return;
    const DenseTable table = tables[t];
    if (first == 0) uses[table.first_row + rows[i]] = 1;
    for (Index col = first; col < lesser(last, table.dim); ++col) {
      dense[table.first_element + rows[i] * table.dim + col] = values[i * widest + col];
    }
  }
};

/// A row that no rank used gets an id that the step skips, so it and its state stay as they are.
struct NameUsedRows {
  const Index* first_rows;
  Index count;
  const float* uses;
  LocalId* ids;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index row = i - first_rows[first_above(first_rows + 1, Index{0}, count, i)];
    ids[i] = uses[i] > 0 ? static_cast<LocalId>(row) : -1;
  }
};

/// As a batch with a key for each table and a bag for each row, and that batch's flat gradient.
template <class Space>
class ReplicaGradient {
 public:
  template <class Exec, class T>
  ReplicaGradient(const Exec& exec, const LocalShards<T, Space>& replicas)
      : own_(exec, *replicas.plan) {
    std::vector<DenseTable> tables;
    std::vector<Index> first_rows{0}, rows;
    for (const TableView<Space>& table : replicas.views) {
      tables.push_back({first_rows.back(),
                        std::exchange(elements_, elements_ + table.rows() * table.dim()),
                        table.dim()});
      first_rows.push_back(first_rows.back() + rows.emplace_back(table.rows()));
    }
    if (first_rows.back() > INT32_MAX)
      fail<OverflowError>("the replicated tables have 2^31 rows or more");
    tables_ = upload(exec, exec.allocator(), tables);
    first_rows_ = upload(exec, exec.allocator(), first_rows);
    dense_ = {exec, elements_ + first_rows.back(), uninitialized};
    batch_.emplace(replicas.by_table->batch_keys(), Strides::variable(std::ssize(rows), 1, rows),
                   JaggedTensor<LocalId, Space, LocalId>({exec, first_rows.back(), 1},
                                                         unit_offsets(exec, first_rows.back())));
    batch_->set_totals(first_rows);
  }

  template <class Exec, class Plan>
  void sum(const Exec& exec, const Communicator& comm, const Plan& plan,
           const KeyedJaggedView<LocalId, Space, LocalId>& batch, Span<const float, Space> grad) {
    if (dense_.empty()) return;
    own_.clear(exec);
    own_.add(exec, plan, batch, grad);
    jagged::fill(exec, dense_, 0.0f);
    const auto values = own_.values().bags().value_rows();
    float* const uses = dense_.data() + elements_;
    for_rows(exec, values.rows(), values.cols(), 8,
             ScatterGradient{tables_.data(), tables_.size(), own_.rows().offsets().data(),
                             own_.rows().values().data(), values.data(), values.cols(),
                             dense_.data(), uses});
    sum_over_ranks(exec, comm, dense_.view());
    const Span<LocalId, Space> ids = batch_->mutable_values();
    for_each_index(exec, ids.size(),
                   NameUsedRows{first_rows_.data(), tables_.size(), uses, ids.data()});
  }

  const KeyedJaggedView<LocalId, Space, LocalId>& batch() const { return *batch_; }
  Span<const float, Space> gradient() const { return {dense_.data(), elements_}; }

 private:
  SparseGradient<Space> own_;
  Index elements_ = 0;
  Buffer<DenseTable, Space> tables_;
  Buffer<Index, Space> first_rows_;
  Buffer<float, Space> dense_;  // every table's gradient, and then whether each row was used
  std::optional<KeyedJaggedTensor<LocalId, Space, LocalId>> batch_;
};

}  // namespace jagged::detail
