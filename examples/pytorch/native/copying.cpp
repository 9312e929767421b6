// The operators that only move values. They take bytes or words, so few instances serve every type.
#include "backend.hpp"

namespace jagged_torch {
namespace {

std::vector<jagged::Level<Space>> outer_levels(const Views& views, const Arrays& offsets,
                                               const std::vector<Index>& lengths) {
  if (offsets.empty() || offsets.size() != lengths.size()) {
    throw ShapeError(std::to_string(offsets.size()) + " tensors of offsets for " +
                     std::to_string(lengths.size()) +
                     " padded dimensions; each needs one, and there must be some");
  }
  std::vector<jagged::Level<Space>> levels;
  for (std::size_t i = 0; i + 1 < offsets.size(); ++i)
    levels.emplace_back(views.offsets(offsets[i]), lengths[i]);
  return levels;
}

}  // namespace

void cumsum(const Session& session, const Array& in, bool inclusive, const Array& out) {
  const Views views(session);
  with_id_type("the tensor to sum", in, [&]<class T>(T /*element*/) {
    if (!out.is_list)
      return jagged::complete_cumsum(views.exec, views.matrix<T>("the input", in),
                                     views.matrix<T>("the result", out));
    views.with_offsets(out, [&, from = views.list<T>("the input", in)](auto to) {
      if (inclusive) return jagged::inclusive_cumsum(views.exec, from, to);
      if (to.size() == from.size()) return jagged::exclusive_cumsum(views.exec, from, to);
      jagged::complete_cumsum(views.exec, from, to);
    });
  });
}

void index_select(const Session& session, const Array& rows, const Array& indices,
                  const Array& out) {
  const Views views(session);
  views.with_indices(indices, [&](auto chosen) {
    jagged::index_select(views.exec, views.bytes(rows), chosen, views.bytes(out));
  });
}

void invert_permutation(const Session& session, const Array& permutation, const Array& out) {
  const Views views(session);
  views.with_indices(permutation, [&]<class Id>(jagged::Span<Id, Space> given) {
    jagged::invert_permutation(views.exec, given, views.list<Id>("the result", out));
  });
}

void expand_permutation(const Session& session, const Array& offsets, const Array& indices,
                        const Array& out) {
  const Views views(session);
  views.with_offsets(offsets, [&]<class Offset>(jagged::Span<Offset, Space> given) {
    views.with_indices(indices, [&](auto chosen) {
      jagged::Buffer<Offset, Space> bounds(views.exec, chosen.size() + 1, jagged::uninitialized);
      jagged::expand_permutation(
          views.exec, given, chosen,
          jagged::JaggedOut(views.list<Offset>("the result", out), bounds.view()));
      zero_spare_rows<Offset>(views.exec, bounds, views.bytes(out));
    });
  });
}

void positions_in_bags(const Session& session, const Array& offsets, const Array& out) {
  const Views views(session);
  views.with_offsets(offsets, [&]<class Offset>(jagged::Span<Offset, Space> given) {
    jagged::positions_in_bags(views.exec, given, views.list<Offset>("the result", out));
    zero_spare_rows<Offset>(views.exec, given, views.bytes(out));
  });
}

void select_bags(const Session& session, const Array& values, const Array& offsets,
                 const Array& indices, const Array& out) {
  const Views views(session);
  const jagged::JaggedView<std::uint8_t, Space> bags(views.bytes(values), views.offsets(offsets));
  views.with_indices(indices, [&](auto chosen) {
    jagged::Buffer<Index, Space> bounds(views.exec, chosen.size() + 1, jagged::uninitialized);
    jagged::select_bags(views.exec, bags, chosen,
                        jagged::JaggedOut(views.bytes(out), bounds.view()));
    zero_spare_rows<Index>(views.exec, bounds, views.bytes(out));
  });
}

void to_padded(const Session& session, const Array& values, const Arrays& offsets,
               const std::vector<Index>& lengths, Index padding_bits, const Array& out) {
  const Views views(session);
  const auto outer = outer_levels(views, offsets, lengths);
  with_word(values, [&]<class Word>(Word /*word*/) {
    const jagged::JaggedView<Word, Space> bags(views.words<Word>(values),
                                               views.offsets(offsets.back()));
    jagged::to_padded(views.exec, bags, lengths.back(), views.words<Word>(out),
                      static_cast<Word>(padding_bits), outer);
  });
}

void from_padded(const Session& session, const Array& dense, const Arrays& offsets,
                 const std::vector<Index>& lengths, const Array& out) {
  const Views views(session);
  const auto outer = outer_levels(views, offsets, lengths);
  with_word(dense, [&]<class Word>(Word /*word*/) {
    jagged::from_padded(views.exec, views.words<Word>(dense), views.offsets(offsets.back()),
                        views.words<Word>(out), outer);
  });
  zero_spare_rows(views.exec, views.offsets(offsets.back()), views.bytes(out));
}

}  // namespace jagged_torch
