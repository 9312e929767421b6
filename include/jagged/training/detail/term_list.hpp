// The storage of a backward pass's terms, and their sort.
//
//     batch --list_ids--> ListedIds --write_terms--> Grouping, which is inside a GroupedIds
//                           | owns                     | owns
//                         IdList                     TermList --terms()--> Terms
//
// IdList and Terms are what kernels are given (backend/); ListedIds and TermList own their memory.
#pragma once

#include <jagged/backend/args/scan.hpp>
#include <jagged/backend/args/update.hpp>
#include <jagged/tables/detail/table_set.hpp>

namespace jagged::detail {

/// Keeps `buffer` if it is large enough, so that a warm call allocates nothing.
template <class T, class Space>
void make_room(const Allocator<Space>& allocator, Buffer<T, Space>& buffer, Index size) {
  if (buffer.size() < size)
    buffer = {allocator, greater(size, buffer.size() * 3 / 2), uninitialized};
}

/// How many low bits of a term's source it takes to choose among `blocks`.
inline int block_bits(std::string_view call, Index blocks, Index rows) {
  const auto bits = static_cast<int>(std::bit_width(to_size(greater<Index>(blocks, 1) - 1)));
  if (bits > 32 || rows > Index{1} << (32 - bits)) {
    fail<OverflowError>(call, ": a gradient of ", blocks, " blocks with up to ", rows,
                        " rows has more than 2^32 rows in all; split the batch");
  }
  return bits;
}

struct TermWriter {
  IndexOutput serials;
  IndexOutput words;

  JAGGED_HOST_DEVICE void set(Index i, Index serial, Index source, float factor) const {
    serials.set(i, serial);
    set_word(i, source, factor);
  }

  JAGGED_HOST_DEVICE void set_word(Index i, Index source, float factor) const {
    words.set(i, words.is_wide() ? bit_cast<Index>(Term{static_cast<std::uint32_t>(source), factor})
                                 : source);
  }
};

/// What serials refer to: tables in the executor's space, and the one after them that has no rows.
struct TableList {
  const BoundTable* tables = nullptr;
  Index count = 0;
  Index spare_serial = 0;
  Index widest = 0;
};

template <class Space>
TableList table_list(const TableSet<Space>& tables) {
  return {tables.uploaded.data(), tables.size(), tables.first_serial(tables.size()), tables.widest};
}

/// Serials take 32 bits if all rows can be numbered in that many, whatever the type of the ids.
template <class Space>
class TermList {
 public:
  /// Makes room for `count` terms, all of which the caller then writes.
  TermWriter reset(const Allocator<Space>& allocator, const TableList& tables, Index count,
                   bool has_factors = true) {
    count_ = 0;
    tables_ = tables;
    short_words_ = narrow() && !has_factors;
    make_room(allocator, words_, short_words_ ? count : 2 * count);
    make_room(allocator, serials_, narrow() ? count : 2 * count);
    count_ = count;
    first_ = 0;
    return {view<IndexOutput>(serials_, narrow()), view<IndexOutput>(words_, short_words_)};
  }

  /// `segments`, if there are any, are stretches of terms whose serials already lie apart.
  void sort(const Executor auto& exec, Span<const SortSegment, Space> segments = {}) {
    if (count_ == 0) return;
    if (short_words_) return sort_as<std::uint32_t, std::uint32_t>(exec, segments);
    narrow() ? sort_as<std::uint32_t, Index>(exec, segments)
             : sort_as<std::uint64_t, Index>(exec, segments);
  }

  Terms terms() const {
    return {view<IndexArray>(serials_, narrow()) + first_,
            view<IndexArray>(words_, short_words_) + first_,
            count_,
            tables_.tables,
            tables_.count,
            tables_.widest};
  }

 private:
  bool narrow() const { return tables_.spare_serial <= INT32_MAX; }

  template <class T>
  static T* as(const Buffer<Index, Space>& buffer) {
    return reinterpret_cast<T*>(const_cast<Index*>(buffer.data()));
  }

  template <class View>
  static View view(const Buffer<Index, Space>& buffer, bool in_32_bits) {
    return in_32_bits ? View(as<std::int32_t>(buffer)) : View(as<Index>(buffer));
  }

  template <class Serial, class Word, class Exec>
  void sort_as(const Exec& exec, Span<const SortSegment, Space> segments) {
    Serial* const keys = as<Serial>(serials_);
    Word* const words = as<Word>(words_);
    SortArgs<Serial, Word> args{keys,           words,  keys + count_,
                                words + count_, count_, bits_for(tables_.spare_serial)};
    args.segments = segments.data(), args.num_segments = segments.size();
    run_sort_pairs(exec, args);
    first_ = args.values - words;
  }

  TableList tables_;
  Buffer<Index, Space> serials_;  // each has two halves, between which the sort goes to and fro
  Buffer<Index, Space> words_;
  Index count_ = 0;
  Index first_ = 0;
  bool short_words_ = false;
};

}  // namespace jagged::detail
