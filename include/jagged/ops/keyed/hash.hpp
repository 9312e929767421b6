// `hash_to_row` over whole batches.
#pragma once

#include <jagged/backend/hash.hpp>
#include <jagged/ops/detail/key_table.hpp>

namespace jagged {
namespace detail {

template <class Row>
void require_hashed_rows(std::string_view call, Index rows) {
  if (rows >= 1 && rows - 1 <= std::numeric_limits<Row>::max()) return;
  fail<ShapeError>(call, ": a table has ", rows, " rows, but needs at least 1, and no more than ",
                   "the output's type can number");
}

template <class Id, class Row>
struct HashIds {
  KeyFinder keys;
  const Id* ids;
  Row* out;
  std::uint64_t seed;

  JAGGED_HOST_DEVICE void operator()(const Piece& piece, Faults /*faults*/) const {
    const Index rows = keys.rows[keys.key_of(piece.bag)];
    for (Index at = piece.values.first + piece.first; at < piece.values.first + piece.last; ++at) {
      out[at] = static_cast<Row>(hash_to_row(ids[at], rows, seed));
    }
  }
};

template <class Byte, class Offset, class Row>
struct HashStrings {
  Bounds<Offset> bounds;
  const Byte* bytes;
  Index rows;
  Row* out;
  std::uint64_t seed;

  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    const Extent text = bounds.checked(i, "hash_strings", faults);
    out[i] = static_cast<Row>(hash_bytes_to_row(bytes + text.first, text.size(), rows, seed));
  }
};

}  // namespace detail

/// Writes each raw id's row in its key's table. `out` is laid out like the ids, and may be them.
/// @throws ShapeError; OffsetError, which a GPU records.
template <std::integral Id, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::IndexListOut<Exec> Out>
void hash_ids(const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch,
              const IndexList& rows_per_key, Out&& out, std::uint64_t seed = 0) {
  using Row = detail::ValueOf<Out>;
  constexpr detail::Label label = "hash_ids";
  for (const Index rows : rows_per_key) detail::require_hashed_rows<Row>(label, rows);
  Row* const to = detail::require_like_values(label, "the output", out, batch.bags().capacity(), 1);
  const detail::KeyTable<Space> table(exec, label, batch, rows_per_key);
  detail::check_offsets(exec, label, detail::bounds_of(batch.bags()));
  detail::for_pieces(exec, detail::bounds_of(batch.bags()), 1, 64,
                     detail::HashIds<Id, Row>{table.finder(), batch.values().data(), to, seed});
}

/// Writes the row of each string, a string being a bag of bytes.
/// @throws ShapeError; OffsetError, which a GPU records.
template <class Byte, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::IndexListOut<Exec> Out>
  requires(sizeof(Byte) == 1)
void hash_strings(const Exec& exec, const JaggedView<Byte, Space, Offset>& strings, Index rows,
                  Out&& out, std::uint64_t seed = 0) {
  using Row = detail::ValueOf<Out>;
  constexpr detail::Label label = "hash_strings";
  detail::require_ids(label, strings);
  detail::require_hashed_rows<Row>(label, rows);
  Row* const to = detail::require_like_values(label, "the output", out, strings.size(), 1);
  for_each_index(exec, strings.size(),
                 detail::HashStrings<Byte, Offset, Row>{detail::bounds_of(strings),
                                                        strings.values().data(), rows, to, seed},
                 64);
}

}  // namespace jagged
