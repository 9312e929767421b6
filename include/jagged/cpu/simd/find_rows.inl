// Finds the rows of ids in an id map, for the targets that have MapLanes.
//
// Mapping: a block of ids goes through a few short loops. Each prefetches for the next, and lists
//          the ids that are left, so no branch depends on an id.
// Bound:   memory latency for large maps; a hit in its home's line reads only that line.
// Order:   where most ids are there, that line is tried first. Otherwise the tags are, as among
//          misses, or once evictions have scattered the ids.

class RowFinder {
  static constexpr int block = 256;
  using Candidates = __uint128_t;  // a bit for each slot of a bucket

 public:
  JAGGED_TARGET_INLINE explicit RowFinder(const IdSlots& slots) : slots_(slots) {}

  JAGGED_TARGET_INLINE void run(IndexArray ids, IndexOutput rows, Index first, Index last) {
    for (bool lines_first = true; first < last; first += block) {
      const auto count = static_cast<int>(lesser<Index>(last - first, block));
      locate(ids + first, count, lines_first);
      int left = lines_first ? try_lines(count) : count;
      at_home_ = count - left;
      left = match_tags(left);
      while (left > 0) left = try_candidates(left);
      lines_first = 2 * at_home_ > count;
      for (int i = 0; i < count; ++i) rows.set(first + i, found_[i]);
    }
  }

 private:
  JAGGED_TARGET_INLINE void prefetch_tags(Index home) const {
    prefetch(slots_.tags + (home & -IdSlots::bucket), 0, IdSlots::bucket);
  }

  JAGGED_TARGET_INLINE void locate(IndexArray ids, int count, bool lines_first) {
    for (int i = 0; i < count; ++i) {
      const std::uint64_t hash = IdSlots::hash(ids_[i] = ids[i]);
      const Index start = slots_.home(hash);
      const Index line = in_range(start, slots_.rows) ? start & -IdSlots::line : 0;
      lines_[i] = static_cast<std::int32_t>(line);
      hashes_[i] = static_cast<std::uint16_t>(hash);
      left_[i] = i;
      lines_first ? prefetch(slots_.ids + line, 0) : prefetch_tags(line);
    }
  }

  /// Like the other loops, it returns how many ids it has left.
  JAGGED_TARGET_INLINE int try_lines(int count) {
    int left = 0;
    for (int i = 0; i < count; ++i) {
      const unsigned equal = MapLanes::match_ids(slots_.ids + lines_[i], ids_[i]);
      found_[i] = lines_[i] + __builtin_ctz(equal | 0x100);
      left_[left] = i;
      left += (equal == 0) | (ids_[i] == 0);  // which every empty slot holds
    }
    for (int k = 0; k < left; ++k) prefetch_tags(lines_[left_[k]]);
    return left;
  }

  JAGGED_TARGET_INLINE int match_tags(int count) {
    int left = 0;
    for (int k = 0; k < count; ++k) {
      const int i = left_[k], line = lines_[i];
      const std::uint8_t* const tags = slots_.tags + (line & -IdSlots::bucket);
      const std::uint8_t strayed = IdSlots::tag(hashes_[i], false);
      const Candidates at_home =
          MapLanes::match_line(slots_.tags + line, IdSlots::tag(hashes_[i], true));
      const Candidates all = Candidates{MapLanes::match_tags(tags + 64, strayed)} << 64 |
                             MapLanes::match_tags(tags, strayed) |
                             at_home << (line & (IdSlots::bucket - 1));
      found_[i] = -1;
      left_[left] = i;
      candidates_[left] = all;
      left += all != 0;
    }
    return left;
  }

  /// Tries the first that each id has.
  JAGGED_TARGET_INLINE int try_candidates(int count) {
    for (int k = 0; k < count; ++k) {
      const auto low = static_cast<std::uint64_t>(candidates_[k]);
      const auto high = static_cast<std::uint64_t>(candidates_[k] >> 64);
      const int in_high = low == 0;
      tried_[k] = (lines_[left_[k]] & -int{IdSlots::bucket}) + 64 * in_high +
                  __builtin_ctzll(low | (high & -to_size(in_high)));
      prefetch(slots_.ids + tried_[k], 0);
    }
    int left = 0;
    for (int k = 0; k < count; ++k) {
      const int i = left_[k], slot = tried_[k], missed = slots_.ids[slot] != ids_[i];
      const Candidates others = candidates_[k] & (candidates_[k] - 1);
      found_[i] = slot | -missed;
      at_home_ += (found_[i] & -IdSlots::line) == lines_[i];
      left_[left] = i;
      candidates_[left] = others;
      left += missed & (others != 0);
    }
    return left;
  }

  const IdSlots slots_;
  int at_home_ = 0;
  // For each id of the block.
  Index ids_[block];
  std::int32_t lines_[block], found_[block];
  std::uint16_t hashes_[block];
  // For each that is left.
  std::int32_t left_[block], tried_[block];
  Candidates candidates_[block];
};

JAGGED_DEFERRED JAGGED_TARGET void find_rows(const IdSlots& slots, IndexArray ids, IndexOutput rows,
                                             Index first, Index last) {
  RowFinder(slots).run(ids, rows, first, last);
}

JAGGED_DEFERRED FindRows row_finder(Target /*target*/) { return find_rows<>; }
