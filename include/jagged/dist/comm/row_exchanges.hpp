// The exchanges that bring a lookup's results back to their samples, and their backwards.
//
// Each is collective, and returns once the ranks have agreed that their arguments fit. `traffic` is
// the type on the wire: fp32, fp16 or bf16. A value beyond it is a ValueError on every rank.
#pragma once

#include <jagged/dist/comm/block_exchange.hpp>
#include <jagged/dist/comm/keyed_exchange.hpp>

namespace jagged {
namespace detail {

template <class Exec>
using FloatsIn = std::type_identity_t<MatrixView<const float, SpaceFor<Exec>>>;
template <class Exec>
using FloatsOut = std::type_identity_t<MatrixView<float, SpaceFor<Exec>>>;

/// Not a temporary owner, which would be gone before the wait.
template <class A, class Exec>
concept LastingFloats =
    ArrayOf<A, Exec, float> && (std::is_reference_v<A> || std::is_trivially_copyable_v<A>);

/// The blocks at the rank that owns a key, and those at the rank that owns the sample.
struct Ends {
  Blocks owner;
  Blocks sample;
};

/// `describe(owner's array, sample's array, shared)` checks them, and gives the Ends.
template <bool Forward, class Exec, class Describe>
PendingRows<SpaceFor<Exec>> start_rows(const Exec& exec, const Communicator& comm,
                                       std::string_view call, FloatsIn<Exec> in,
                                       FloatsOut<Exec> out, Format traffic,
                                       const Describe& describe) {
  std::unique_ptr<BlockExchange<SpaceFor<Exec>>> exchange;
  const auto prepare = [&](Proposal& proposal) {
    require_traffic(traffic);
    const FloatsIn<Exec> result = out;
    Ends ends =
        describe(Forward ? in : result, Forward ? result : in, proposal.shared.add(traffic));
    if (!Forward) std::swap(ends.owner, ends.sample);
    exchange.reset(new BlockExchange<SpaceFor<Exec>>(exec, comm, in.data(), std::move(ends.owner),
                                                     out.data(), std::move(ends.sample), traffic));
    exchange->pack(exec);
  };
  collectively([&] {
    agree(exec, comm, call, "their widths, counts or traffic", prepare);
    exchange->start(exec);
  });
  return PendingRows(std::move(exchange));
}

struct PooledEnds {
  const KeyRoute& route;
  Index self;
  Span<const Index> widths;

  template <class View>
  Ends operator()(View local, View all, Fingerprint& shared) const {
    if (widths.size() != std::ssize(route.sent)) {
      fail<ShapeError>("pooled all-to-all: ", widths.size(), " widths for ", route.sent.size(),
                       " keys");
    }
    shared.add(widths);
    const std::vector<Index> columns = prefix_sums("pooled all-to-all: widths", widths);
    const auto column = [&](Index key) { return columns[to_size(key)]; };
    const bool flat = !route.stride_per_rank;
    const Index own = route.first_key(self);
    Ends ends;
    Index rows = 0, local_size = 0, all_size = 0;
    for (const Index r : route.order) {
      for (Index key = own; key < route.first_key(self + 1); ++key) {
        const Index bags = route.from(r, key - own).bags;
        ends.owner.push_back(
            {r, flat ? local_size : rows * local.row_stride() + column(key) - column(own), bags,
             widths[key], flat ? widths[key] : local.row_stride()});
        local_size += bags * widths[key];
      }
      rows += flat ? 0 : (*route.stride_per_rank)[to_size(r)];
    }
    for (Index r = 0, key = 0; r < route.world_size(); ++r) {
      for (; key < route.first_key(r + 1); ++key) {
        const Index bags = route.sent[to_size(key)].bags;
        ends.sample.push_back({r, flat ? all_size : column(key), bags, widths[key],
                               flat ? widths[key] : all.row_stride()});
        all_size += bags * widths[key];
      }
    }
    if (flat) {
      require_like_values("pooled all-to-all", "the list for this rank's keys", local, local_size,
                          1);
      require_like_values("pooled all-to-all", "the list for this rank's bags", all, all_size, 1);
    } else {
      require_shape("pooled all-to-all: the matrix for this rank's keys", local, rows,
                    column(route.first_key(self + 1)) - column(own));
      require_shape("pooled all-to-all: the matrix for this rank's samples", all,
                    (*route.stride_per_rank)[to_size(self)], columns.back());
    }
    return ends;
  }
};

struct SequenceEnds {
  const KeyRoute& route;

  template <class View>
  Ends operator()(View local, View all, Fingerprint& shared) const {
    const Index dim = local.cols();
    shared.add(dim);
    Ends ends;
    Index rows = 0;
    for (Index key = 0; key < route.local_keys(); ++key) {
      for (const Index r : route.order) {
        ends.owner.push_back(
            {r, rows * local.row_stride(), route.from(r, key).values, dim, local.row_stride()});
        rows += ends.owner.back().rows;
      }
    }
    require_shape("sequence all-to-all: the matrix for the ids that came", local, rows, dim);
    rows = 0;
    for (Index r = 0, key = 0; r < route.world_size(); ++r) {
      for (; key < route.first_key(r + 1); ++key) {
        ends.sample.push_back(
            {r, rows * all.row_stride(), route.sent[to_size(key)].values, dim, all.row_stride()});
        rows += ends.sample.back().rows;
      }
    }
    require_shape("sequence all-to-all: the matrix for the ids that were sent", all, rows, dim);
    return ends;
  }
};

struct ScatterEnds {
  Index self;
  Index world_size;
  Span<const Index> rows_per_rank;
  bool summing;

  template <class View>
  Ends operator()(View all, View own, Fingerprint& shared) const {
    if (rows_per_rank.size() != world_size) {
      fail<ShapeError>("reduce-scatter: ", rows_per_rank.size(), " counts for ", world_size,
                       " ranks");
    }
    shared.add(rows_per_rank, all.cols());
    const std::vector<Index> starts = prefix_sums("reduce-scatter: rows_per_rank", rows_per_rank);
    require_shape("reduce-scatter: the matrix of all rows", all, starts.back(), all.cols());
    require_shape("reduce-scatter: the matrix of this rank's rows", own, rows_per_rank[self],
                  all.cols());
    Ends ends;
    for (Index r = 0; r < world_size; ++r) {
      ends.owner.push_back({r, starts[to_size(r)] * all.row_stride(), rows_per_rank[r], all.cols(),
                            all.row_stride()});
      ends.sample.push_back({r, 0, own.rows(), own.cols(), own.row_stride(), summing ? r : 0});
    }
    return ends;
  }
};

/// Each rank sums one part of some values, and gives it to all. Make it in a round.
template <class Space>
class SumOverRanks {
 public:
  SumOverRanks(const Executor auto& exec, const Communicator& comm, Span<float, Space> values) {
    if (comm.size() == 1) return;
    const Index part = ceil_div(values.size(), comm.size());
    const auto size_of_part = [&](Index r) {
      return clamped<Index>(values.size() - r * part, 0, part);
    };
    sums_ = scratch<float>(exec, size_of_part(comm.rank()));
    Blocks parts, terms;
    for (Index r = 0; r < comm.size(); ++r) {
      parts.push_back({r, r * part, 1, size_of_part(r), part});
      terms.push_back({r, 0, 1, sums_.size(), part, r});
    }
    legs_.add(exec, comm, values.data(), parts, sums_.data(), terms, Format::fp32);
    for (Block& term : terms) term.layer = 0;
    legs_.add(exec, comm, sums_.data(), terms, values.data(), parts, Format::fp32);
    legs_.pack(exec);
  }

  void run(const Executor auto& exec, const Communicator& comm) { legs_.travel(exec, comm); }

 private:
  Buffer<float, Space> sums_;
  Legs<Space> legs_;
};

}  // namespace detail

/// Brings pooled rows back. `widths` has one for each key of the batch that was sent.
///
/// For uniform batches `pooled` is the lookup of the received batch, and `out` gets a row for each
/// of this rank's samples, with the columns of all keys. For variable ones both are lists: that of
/// `pooled_lookup_flat`, and one with a [bags, width] block for each key.
template <Executor Exec, detail::LastingFloats<Exec> In, detail::OutputOf<Exec, float> Out>
auto start_pooled_all_to_all(const Exec& exec, const Communicator& comm, const KeyRoute& route,
                             const IndexList& widths, In&& pooled, Out&& out,
                             Format traffic = Format::fp32) {
  return detail::start_rows<true>(exec, comm, "start_pooled_all_to_all", detail::as_matrix(pooled),
                                  detail::as_matrix(out), traffic,
                                  detail::PooledEnds{route, comm.rank(), widths});
}

/// Its gradient, which goes from the samples to the ranks that pooled them.
template <Executor Exec, detail::LastingFloats<Exec> In, detail::OutputOf<Exec, float> Out>
auto start_pooled_all_to_all_backward(const Exec& exec, const Communicator& comm,
                                      const KeyRoute& route, const IndexList& widths, In&& grad,
                                      Out&& out, Format traffic = Format::fp32) {
  return detail::start_rows<false>(exec, comm, "start_pooled_all_to_all_backward",
                                   detail::as_matrix(grad), detail::as_matrix(out), traffic,
                                   detail::PooledEnds{route, comm.rank(), widths});
}

/// `rows` has one for each received id, and `out` gets one for each id that was sent, in order.
template <Executor Exec>
auto start_sequence_all_to_all(const Exec& exec, const Communicator& comm, const KeyRoute& route,
                               detail::FloatsIn<Exec> rows, detail::FloatsOut<Exec> out,
                               Format traffic = Format::fp32) {
  return detail::start_rows<true>(exec, comm, "start_sequence_all_to_all", rows, out, traffic,
                                  detail::SequenceEnds{route});
}

/// Its gradient, which goes from the senders of the ids to their receivers.
template <Executor Exec>
auto start_sequence_all_to_all_backward(const Exec& exec, const Communicator& comm,
                                        const KeyRoute& route, detail::FloatsIn<Exec> grad,
                                        detail::FloatsOut<Exec> out,
                                        Format traffic = Format::fp32) {
  return detail::start_rows<false>(exec, comm, "start_sequence_all_to_all_backward", grad, out,
                                   traffic, detail::SequenceEnds{route});
}

/// Rank `r` gets the `r`-th run of rows, summed in fp32 in the order of the ranks.
template <Executor Exec>
auto start_reduce_scatter(const Exec& exec, const Communicator& comm,
                          const IndexList& rows_per_rank, detail::FloatsIn<Exec> partial,
                          detail::FloatsOut<Exec> out, Format traffic = Format::fp32) {
  return detail::start_rows<true>(
      exec, comm, "start_reduce_scatter", partial, out, traffic,
      detail::ScatterEnds{comm.rank(), comm.size(), rows_per_rank, true});
}

/// The backward of that: every rank gets the rows of all.
template <Executor Exec>
auto start_all_gather(const Exec& exec, const Communicator& comm, const IndexList& rows_per_rank,
                      detail::FloatsIn<Exec> own, detail::FloatsOut<Exec> out,
                      Format traffic = Format::fp32) {
  return detail::start_rows<false>(
      exec, comm, "start_all_gather", own, out, traffic,
      detail::ScatterEnds{comm.rank(), comm.size(), rows_per_rank, false});
}

/// Replaces each value by its sum over the ranks, with the same bits on all. For dense gradients.
template <Executor Exec>
void all_reduce(const Exec& exec, const Communicator& comm,
                std::type_identity_t<Span<float, detail::SpaceFor<Exec>>> values) {
  detail::collectively([&] {
    std::optional<detail::SumOverRanks<detail::SpaceFor<Exec>>> sum;
    detail::agree(exec, comm, "all_reduce", "their counts", [&](detail::Proposal& proposal) {
      proposal.shared.add(values.size());
      sum.emplace(exec, comm, values);
    });
    sum->run(exec, comm);
  });
}

}  // namespace jagged
