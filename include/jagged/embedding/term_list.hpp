// The storage of a backward pass's terms, and their sort.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include <jagged/embedding/lookup_plan.hpp>
#include <jagged/kernel/scan_args.hpp>
#include <jagged/kernel/update_args.hpp>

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
  IndexOutput codes;
  Index* words;

  JAGGED_HOST_DEVICE void set(Index i, Index code, Index source, float factor) const {
    codes.set(i, code);
    words[i] = bit_cast<Index>(Term{static_cast<std::uint32_t>(source), factor});
  }
};

/// What codes refer to: tables in the executor's space, and the one after them that has no rows.
struct TableList {
  const BoundTable* tables = nullptr;
  Index count = 0;
  Index spare_code = 0;
  Index widest = 0;
};

template <class Space>
TableList table_list(const BoundFeatures<Space>& bound) {
  return {bound.tables.data(), bound.tables.size() - 1, bound.tables_on_host.back().first_code,
          bound.widest_table};
}

/// Codes take 32 bits whenever all rows can be numbered in that many, whatever the type of the ids.
template <class Space>
class TermList {
 public:
  /// Makes room for `count` terms, all of which the caller then writes.
  TermWriter reset(const Allocator<Space>& allocator, const TableList& tables, Index count) {
    count_ = 0;
    tables_ = tables;
    make_room(allocator, words_, 2 * count);
    make_room(allocator, codes_, narrow() ? count : 2 * count);
    count_ = count;
    first_ = 0;
    if (narrow()) return {codes<std::int32_t>(), words_.data()};
    return {codes<std::int64_t>(), words_.data()};
  }

  /// `segments`, if there are any, are stretches of terms whose codes already lie apart.
  template <class Exec>
  void sort(const Exec& exec, Span<const SortSegment, Space> segments = {}) {
    if (count_ == 0) return;
    narrow() ? sort_as<std::uint32_t>(exec, segments) : sort_as<std::uint64_t>(exec, segments);
  }

  Terms terms() const {
    return {narrow() ? IndexArray(codes<std::int32_t>() + first_) : codes<std::int64_t>() + first_,
            words_.data() + first_,
            count_,
            tables_.tables,
            tables_.count,
            tables_.widest};
  }

 private:
  bool narrow() const { return tables_.spare_code <= INT32_MAX; }

  template <class Code>
  Code* codes() const {
    return reinterpret_cast<Code*>(const_cast<Index*>(codes_.data()));
  }

  template <class Code, class Exec>
  void sort_as(const Exec& exec, Span<const SortSegment, Space> segments) {
    SortArgs<Code> args{codes<Code>(),
                        words_.data(),
                        codes<Code>() + count_,
                        words_.data() + count_,
                        count_,
                        static_cast<int>(std::bit_width(to_size(tables_.spare_code) | 1)),
                        segments.data(),
                        segments.size()};
    run_sort_pairs(exec, args);
    first_ = args.values - words_.data();
  }

  TableList tables_;
  Buffer<Index, Space> codes_;  // each has two halves, between which the sort goes to and fro
  Buffer<Index, Space> words_;
  Index count_ = 0;
  Index first_ = 0;
};

}  // namespace jagged::detail
