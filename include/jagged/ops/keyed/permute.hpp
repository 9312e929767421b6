// Operations on whole keys: split, permute and concat.
#pragma once

#include <jagged/ops/detail/derived_keys.hpp>
#include <jagged/ops/detail/gather_runs.hpp>
#include <jagged/ops/detail/walk_runs.hpp>

namespace jagged {
namespace detail {

/// Where each run of keys starts, and where the last ends.
inline auto key_boundaries(std::string_view call, Span<const Index> counts, Index keys) {
  std::vector<Index> starts = prefix_sums(call, counts);
  if (starts.back() != keys) {
    fail<ShapeError>(call, ": the counts add up to ", starts.back(), ", but there are ", keys,
                     " keys");
  }
  return starts;
}

/// Builds a batch out of single keys of others, which agree with `model` in all but their keys.
template <class Value, class Space, class Offset>
class KeyList {
  using View = KeyedJaggedView<Value, Space, Offset>;

 public:
  KeyList(const View& model, Keys names)
      : model_(model), names_(std::move(names)), runs_(names_.size()) {}

  void add(const View& source, Span<const Index> positions) {
    const Strides& strides = source.strides();
    runs_.add_runs(source.bags(), [&](const auto& add_run) {
      for (const Index key : positions) add_run(strides.first_bag(key), strides.stride(key));
    });
    only_model_ = only_model_ && &source == &model_;
    has_totals_ = has_totals_ && source.has_totals();
    if (has_totals_) {
      const std::vector<Index> starts = source.offset_per_key();
      std::size_t at = totals_.size();
      totals_.resize(at + to_size(positions.size()));
      Index total = totals_[at - 1];
      for (const Index key : positions)
        totals_[at++] = total += starts[to_size(key + 1)] - starts[to_size(key)];
    }
    if (!strides.is_variable()) return;
    for (const Index key : positions) {
      for (Index rank = 0; rank < strides.num_ranks(); ++rank)
        strides_.push_back(strides.stride(key, rank));
      if (const auto& inverse = source.inverse_indices())
        inverse_rows_.push_back(inverse->row(key));
    }
  }

  template <class Exec, class Dest>
  auto gather(const Exec& exec, Label label, const Dest& dest) {
    const Index keys = names_.size(), width = model_.bags().width();
    Result<Exec, Value, Offset, Dest> result(exec, label, dest, runs_.bags(), width,
                                             model_.is_weighted());
    const auto list_runs = [&](const auto& add_run) { runs_.for_each(add_run); };
    if (!only_model_ || !has_totals_ ||
        !walk_short_runs(label, model_.bags(), keys, totals_.back(), list_runs, result)) {
      runs_.gather(exec, label, width, model_.is_weighted(),
                   has_totals_ ? std::optional(totals_.back()) : std::nullopt, result);
    }
    if (model_.inverse_indices()) {
      const auto inverse = result.allocate_inverse_indices(keys, model_.stride());
      for (Index key = 0; key < keys; ++key)
        jagged::copy(exec, inverse_rows_[to_size(key)], inverse.row(key));
    }
    const Strides& like = model_.strides();
    const bool exact = result.exact();
    auto batch = result.finish(
        std::move(names_), like.is_variable() ? Strides::variable(keys, like.num_ranks(), strides_)
                                              : Strides::uniform(keys, like.stride()));
    if constexpr (std::same_as<Dest, Capacity>) {
      // A total beyond the offsets' type is an error that the kernels have yet to record.
      if (exact && has_totals_ && totals_.back() == batch.bags().capacity()) {
        batch.set_totals(std::move(totals_));
      }
    }
    return batch;
  }

 private:
  const View& model_;
  Keys names_;
  RunList<Value, Space, Offset> runs_;
  std::vector<Index> strides_;
  std::vector<Index> totals_{0};
  bool has_totals_ = true;
  bool only_model_ = true;  // among the sources
  std::vector<Span<const Offset, Space>> inverse_rows_;
};

inline void require_agreement(Index part, std::string_view what, Index has, Index expected) {
  if (has != expected) {
    fail<ShapeError>("concat: part ", part, " differs from the others in ", what, " (", has,
                     ", not ", expected, ")");
  }
}

template <class Value, class Space, class Offset, class Exec, class Dest>
auto concat_parts(const Exec& exec,
                  const std::vector<const KeyedJaggedView<Value, Space, Offset>*>& parts,
                  const Dest& dest) {
  // A part with no keys fits any other, so it sets the form only if all are such.
  const KeyedJaggedView<Value, Space, Offset> nothing(
      {}, {Span<const Value, Space>(), Span<const Offset, Space>(nullptr, 1)});
  const auto* model = parts.empty() ? &nothing : parts.front();
  for (const auto* part : parts)
    model = model->keys().empty() && !part->keys().empty() ? part : model;

  std::vector<Keys> names;
  for (const auto* part : parts) names.push_back(part->keys());
  KeyList<Value, Space, Offset> list(*model, join_keys(names));
  for (Index i = 0; i < std::ssize(parts); ++i) {
    const auto& part = *parts[to_size(i)];
    if (part.keys().empty()) continue;
    const Strides &ours = part.strides(), &theirs = model->strides();
    require_agreement(i, "having weights", part.is_weighted(), model->is_weighted());
    require_agreement(i, "the width of a value", part.bags().width(), model->bags().width());
    require_agreement(i, "being a variable batch", ours.is_variable(), theirs.is_variable());
    require_agreement(i, "ranks", ours.num_ranks(), theirs.num_ranks());
    require_agreement(i, "having inverse indices", part.inverse_indices().has_value(),
                      model->inverse_indices().has_value());
    if (!ours.is_variable() || part.inverse_indices()) {
      require_agreement(i, "stride", part.stride(), model->stride());
    }
    const Buffer<Index> positions = all_positions(part.keys());
    list.add(part, positions);
  }
  return list.gather(exec, "concat", dest);
}

}  // namespace detail

/// Views of consecutive runs of `counts[i]` keys, with their strides and inverse indices. No copy.
///
/// @throws ShapeError unless the counts add up to the keys.
template <class Value, class Space, class Offset>
std::vector<KeyedJaggedView<Value, Space, Offset>> split(
    const KeyedJaggedView<Value, Space, Offset>& batch, const IndexList& counts) {
  const std::vector<Index> starts = detail::key_boundaries("split", counts, batch.keys().size());
  std::vector<KeyedJaggedView<Value, Space, Offset>> parts;
  for (Index i = 0; i < counts.size(); ++i)
    parts.push_back(batch.slice(starts[detail::to_size(i)], counts[i]));
  return parts;
}

template <class Value, class Space, class Offset,
          class Advice = detail::advice::keep_the_owner_in_a_variable>
void split(const KeyedJaggedTensor<Value, Space, Offset>&& temporary, const IndexList&) = delete;

/// A copy in which key `i` is `batch`'s key `order[i]`, with its bags, weights, strides and inverse
/// indices. Keys may be repeated or left out.
///
///     const auto swapped = permute(exec, batch, {1, 0});
///
/// `dest` is a Capacity or a JaggedOut. With neither, a GPU call waits unless `batch.has_totals()`.
///
/// @throws IndexError for a position outside the keys.
/// @throws CapacityError, OffsetError or OverflowError, which a GPU records.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto permute(const Exec& exec, const KeyedJaggedView<Value, Space, Offset>& batch,
             const IndexList& order, const Dest& dest = {}) {
  for (Index i = 0; i < order.size(); ++i) {
    if (!detail::in_range(order[i], batch.keys().size())) {
      detail::fail<IndexError>("permute: entry ", i, " is ", order[i], ", but there are ",
                               batch.keys().size(), " keys");
    }
  }
  detail::KeyList<Value, Space, Offset> list(batch, detail::pick_keys(batch.keys(), order));
  list.add(batch, order);
  return list.gather(exec, "permute", dest);
}

/// A copy with the keys of all `parts`, a range of keyed tensors or views. `dest` is as above.
///
/// @throws ShapeError unless the parts that have keys agree in weights, width, stride (or ranks, if
///         variable) and inverse indices.
template <Executor Exec, class Parts, class Dest = Capacity,
          class Part = typename Parts::value_type, class Value = typename Part::value_type,
          class Offset = typename Part::offset_type>
  requires detail::Destination<Dest, Value, detail::SpaceFor<Exec>, Offset> &&
           std::derived_from<Part, KeyedJaggedView<Value, detail::SpaceFor<Exec>, Offset>>
auto concat(const Exec& exec, const Parts& parts, const Dest& dest = {}) {
  std::vector<const KeyedJaggedView<Value, detail::SpaceFor<Exec>, Offset>*> views;
  for (const Part& part : parts) views.push_back(&part);
  return detail::concat_parts(exec, views, dest);
}

/// The same for parts that are written out: `concat(exec, {a, b, c})`.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto concat(const Exec& exec, std::initializer_list<KeyedJaggedView<Value, Space, Offset>> parts,
            const Dest& dest = {}) {
  return jagged::concat(exec, List<KeyedJaggedView<Value, Space, Offset>>(parts), dest);
}

JAGGED_REFUSE_OTHER_SPACES(permute);

}  // namespace jagged
