// Checks of what a view takes on trust.
#pragma once

#include <jagged/ops/bags/select.hpp>
#include <jagged/ops/detail/key_table.hpp>

namespace jagged {
namespace detail {

template <class Offset>
struct CheckInverseIndices {
  const Offset* inverse;
  Index row_stride;
  const Index* first_bags;
  JAGGED_HOST_DEVICE void operator()(Index key, Index first, Index last, Faults faults) const {
    for (Index sample = first; sample < last; ++sample) {
      check_inverse_index(key, sample, inverse[key * row_stride + sample],
                          first_bags[key + 1] - first_bags[key], "validate", faults);
    }
  }
};

/// Whether the offsets at `bags` are as the host believes.
struct CheckKnownOffsets {
  IndexArray offsets;
  const Index* bags;
  const Index* believed;
  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    if (offsets[bags[i]] == believed[i]) return;
    faults.report(FaultKind::offsets, i, "validate", "offset # is #, but the host was told #",
                  bags[i], offsets[bags[i]], believed[i]);
  }
};

template <class Id>
struct CheckIds {
  KeyFinder keys;
  const Id* ids;
  Id* out;  // or null, to report
  Id replacement;

  JAGGED_HOST_DEVICE void operator()(const Piece& piece, Faults faults) const {
    const Index key = keys.key_of(piece.bag);
    for (Index rank = piece.first; rank < piece.last; ++rank) {
      const Index at = piece.values.first + rank;
      const bool good = in_range(ids[at], keys.rows[key]);
      if (out != nullptr) {
        out[at] = good ? ids[at] : replacement;
      } else if (!good) {
        keys.report_bad_id(faults, key, {piece.bag, rank, 0, at}, ids[at]);
      }
    }
  }
};

template <class Exec, class Id, class Space, class Offset>
void visit_ids(const Exec& exec, Label label, const KeyedJaggedView<Id, Space, Offset>& batch,
               Span<const Index> rows_per_key, Id* out, Id replacement) {
  const KeyTable<Space> table(exec, label, batch, rows_per_key);
  check_offsets(exec, label, bounds_of(batch.bags()));
  for_pieces(exec, bounds_of(batch.bags()), 1, 16,
             CheckIds<Id>{table.finder(), batch.values().data(), out, replacement});
}

}  // namespace detail

/// Checks that the offsets rise within the values, and are where the host believes. Sizes were
/// checked when the view was made.
///
/// @throws OffsetError, which a GPU records.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec>
void validate(const Exec& exec, const JaggedView<Value, Space, Offset>& bags) {
  detail::check_offsets(exec, "validate", detail::bounds_of(bags));
  if (const auto extent = bags.known_extent()) {
    auto ends = detail::upload(exec, List<Index>{0, bags.size(), extent->first, extent->last});
    for_each_index(exec, 2,
                   detail::CheckKnownOffsets{bags.offsets().data(), ends.data(), ends.data() + 2});
  }
}

/// The same, and that the totals per key are true and each inverse index names a bag of its key.
///
/// @throws OffsetError or IndexError, which a GPU records.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec>
void validate(const Exec& exec, const KeyedJaggedView<Value, Space, Offset>& batch) {
  jagged::validate(exec, batch.bags());
  const auto first_bags = detail::upload_first_bags<Space>(exec, batch.strides());
  if (batch.has_totals()) {
    const auto totals = detail::upload(exec, batch.offset_per_key());
    for_each_index(
        exec, totals.size(),
        detail::CheckKnownOffsets{batch.offsets().data(), first_bags.data(), totals.data()});
  }
  if (const auto& inverse = batch.inverse_indices()) {
    detail::for_rows(exec, inverse->rows(), inverse->cols(), 8,
                     detail::CheckInverseIndices<Offset>{inverse->data(), inverse->row_stride(),
                                                         first_bags.data()});
  }
}

/// Checks each id against the rows of its key's table. A lookup does this itself.
///
/// @throws IndexError or OffsetError, which a GPU records.
template <IndexType Id, class Space, class Offset, ExecutorFor<Space> Exec>
void check_ids(const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch,
               const IndexList& rows_per_key) {
  detail::visit_ids(exec, "check_ids", batch, rows_per_key, static_cast<Id*>(nullptr), Id{});
}

/// Copies the ids to `out`, which is laid out like them and may be them, with `replacement` for
/// each that is outside its table.
template <IndexType Id, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::OutputOf<Exec, Id> Out>
void replace_bad_ids(const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch,
                     const IndexList& rows_per_key, Out&& out,
                     std::type_identity_t<Id> replacement = 0) {
  Id* const to =
      detail::require_like_values("replace_bad_ids", "the output", out, batch.bags().capacity(), 1);
  detail::visit_ids(exec, "replace_bad_ids", batch, rows_per_key, to, replacement);
}

JAGGED_REFUSE_OTHER_SPACES(validate);
JAGGED_REFUSE_OTHER_SPACES_AND_IDS(check_ids);
JAGGED_REFUSE_OTHER_SPACES_AND_IDS(replace_bad_ids);

}  // namespace jagged
