// The gradient of replicated tables, summed over the ranks.
#pragma once

#include <jagged/dist/comm/row_exchanges.hpp>
#include <jagged/training/detail/output_gradient.hpp>
#include <jagged/training/detail/screen.hpp>

namespace jagged::detail {

struct MarkUsedRows {
  Terms terms;
  Index serials;  // of the replicated tables
  float* uses;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index serial = terms.serials[i];
    if (serial < serials && (i == 0 || terms.serials[i - 1] != serial)) uses[serial] = 1;
  }
};

struct CountUsedRows {
  const float* uses;
  Index* counts;

  JAGGED_HOST_DEVICE void operator()(Index serial) const {
    counts[serial] = uses[serial] > 0 ? 1 : 0;
  }
};

/// A term for each row that some rank used, in order, and then spare ones. So other rows and their
/// state stay as they are, and nothing needs sorting.
struct WriteUsedRows {
  Terms terms;
  const Index* before;  // the used rows before each serial, and after the last
  int block_bits;
  TermWriter out;

  JAGGED_HOST_DEVICE void operator()(Index serial) const {
    if (serial >= before[terms.count])
      out.set(serial, terms.tables[terms.num_tables].first_serial, 0, 0);
    if (before[serial + 1] == before[serial]) return;
    const Index t = terms.table_of(serial);
    out.set(before[serial], serial, (serial - terms.tables[t].first_serial) << block_bits | t, 1);
  }
};

/// Dense, since the tables are small.
template <class Space>
class ReplicaGradient {
 public:
  /// The first `replicas` of `tables` are replicated.
  ReplicaGradient(const Executor auto& exec, const TableSet<Space>& tables, Index replicas)
      : list_(table_list(tables)), serials_(tables.first_serial(replicas)) {
    std::vector<GradientBlock> blocks;
    Index most_rows = 0;
    for (Index t = 0; t < replicas; ++t) {
      blocks.push_back({elements_, tables[t].dim()});
      elements_ += tables[t].rows() * tables[t].dim();
      most_rows = greater(most_rows, tables[t].rows());
    }
    block_bits_ = block_bits("replicated tables", replicas, most_rows);
    keep_table(exec, blocks, blocks_);
    dense_ = {exec, elements_ + serials_, uninitialized};
    std::vector<BoundTable> sums = tables.bound.view().to_vector();
    for (std::size_t t = 0; t < blocks.size(); ++t) {
      sums[t].weights = bytes_of(dense_.data() + blocks[t].offset);
      sums[t].row_stride = blocks[t].stride * size_of<float>;
      sums[t].format = Format::fp32;
    }
    keep_table(exec, sums, sums_);
  }

  bool empty() const { return serials_ == 0; }

  /// Sums this rank's terms of the replicas, and returns what is then to be summed over the ranks.
  Span<float, Space> sum_own(const Executor auto& exec, const BackwardArgs& args) {
    BackwardArgs own{args.terms, args.gradient, args.gate, 0, blocks_.size()};
    own.terms.tables = sums_.data();
    own.gradient.scaled = false;  // so the sums keep the loss scale
    jagged::fill(exec, dense_, 0.0f);
    store_gradient(exec, own);
    for_each_index(exec, own.terms.count, MarkUsedRows{own.terms, serials_, uses()});
    return dense_;
  }

  /// After that sum: the terms of all ranks, which lie in `list`, and their gradient.
  BackwardArgs of_all_ranks(const Executor auto& exec, TermList<Space>& list, Trial* trial) {
    const TermWriter writer = list.reset(exec.scratch(), list_, serials_);
    auto before = scratch<Index>(exec, serials_ + 1);
    for_each_index(exec, serials_, CountUsedRows{uses(), before.data() + 1});
    scan_in_place(exec, "replicated tables", before.data(), serials_);
    for_each_index(exec, serials_, WriteUsedRows{list.terms(), before.data(), block_bits_, writer});
    measure_gradient(exec, given_gradient(dense_.view().subspan(0, elements_)), nullptr,
                     RaiseBound{&trial->gradient});
    return {list.terms(),
            {bytes_of(dense_.data()), Format::fp32, 0, blocks_.data(), block_bits_, 0},
            nullptr};
  }

 private:
  float* uses() { return dense_.data() + elements_; }

  TableList list_;
  Index serials_;
  Index elements_ = 0;
  int block_bits_ = 0;
  Buffer<float, Space> dense_;  // every table's gradient, and then whether each serial was used
  Buffer<GradientBlock, Space> blocks_;
  Buffer<BoundTable, Space> sums_;  // the tables, with `dense_` for the replicas' weights
};

}  // namespace jagged::detail
