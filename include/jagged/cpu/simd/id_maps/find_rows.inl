// Finds the rows of ids in an id map, for the targets that have MapLanes.
//
// Mapping: a block of ids goes through a few short loops. Each lists the ids that are left for the
//          next, so no branch depends on an id.
// Bound:   memory latency for large maps; a hit in its home's line reads only that line.
// Order:   where most ids are there, that line is tried first. Otherwise the tags are, as among
//          misses, or once evictions have scattered the ids.

class RowFinder {
  static constexpr int block = 512, ahead = 64, lanes = max_lanes / 2;
  using Words = MapLanes::Words;
  using Numbers = MapLanes::Numbers;

  /// Of an id, with a bit for each slot that may hold it.
  struct Candidates {
    std::uint64_t low, high;
  };

 public:
  JAGGED_TARGET_INLINE explicit RowFinder(const IdSlots& slots)
      : slots_(slots), prefetches_(slots.rows * size_of<Index> > tuning::prefetch_table_bytes) {}

  JAGGED_TARGET_INLINE void run(IndexArray ids, IndexOutput rows, Index first, Index last) {
    for (bool lines_first = true; first < last; first += block) {
      const auto count = static_cast<int>(lesser<Index>(last - first, block));
      locate(ids + first, count);
      int left = lines_first ? try_lines(count) : count, at_home = count - left;
      left = match_tags(left);
      while (left > 0) left = try_candidates(left, at_home);
      lines_first = 2 * at_home > count;
      write(rows + first, count);
    }
  }

 private:
  template <class Vector>
  JAGGED_TARGET_INLINE static Vector load(const void* from) {
    Vector vector;
    __builtin_memcpy(&vector, from, sizeof vector);
    return vector;
  }

  JAGGED_TARGET_INLINE static void store(void* to, auto vector) {
    __builtin_memcpy(to, &vector, sizeof vector);
  }

  JAGGED_TARGET_INLINE void prefetch_ids(Index slot) const {
    if (prefetches_) prefetch<Cache::l2>(slots_.ids + slot, 0);
  }

  JAGGED_TARGET_INLINE void prefetch_tags(Index k) const {
    if (prefetches_)
      prefetch<Cache::l2>(slots_.tags, lines_[left_[k]] & -IdSlots::bucket, IdSlots::bucket);
  }

  /// IdSlots' `hash`, `home` and `tag`, for several ids at once. The lists end in padding.
  JAGGED_TARGET_INLINE void locate(IndexArray ids, int count) {
    if (ids.is_wide()) {
      __builtin_memcpy(ids_, ids.as<Index>(), to_size(count) * sizeof(Index));
    } else {
      for (int i = 0; i < count; ++i) ids_[i] = ids.as<std::int32_t>()[i];
    }
    const int padded = round_up(count + ahead, lanes);
    __builtin_memset(ids_ + count, 0, to_size(padded - count) * sizeof(Index));
    const std::uint64_t whole = to_size(slots_.whole_rows), first = to_size(slots_.first_row),
                        rows = to_size(slots_.rows);
    Numbers positions;
    for (int lane = 0; lane < lanes; ++lane) positions[lane] = lane;
    for (int i = 0; i < padded; i += lanes, positions += lanes) {
      auto hash = load<Words>(ids_ + i);
      IdSlots::scramble(hash);
      const Words home =
          ((MapLanes::times(hash >> 32, whole) + (MapLanes::times(hash, whole) >> 32)) >> 32) -
          first;
      store(lines_ + i, MapLanes::low_halves(home & Words(home < rows) & -to_size(IdSlots::line)));
      const Numbers low = MapLanes::low_halves(hash) & 0xff;
      store(home_tags_ + i, (1 + (low * 63 >> 8)) * 0x01010101);
      const Numbers stray_tag = 64 + (low * 192 >> 8);  // too large for one signed product
      store(stray_tags_ + i, stray_tag * 0x010101 << 8 | stray_tag);
      store(left_ + i, positions);
    }
  }

  /// Like the other loops, it returns how many ids it has left.
  JAGGED_TARGET_INLINE int try_lines(int count) {
    const Index* const ids = slots_.ids;
    for (int i = 0; i < lesser(ahead, count); ++i) prefetch_ids(lines_[i]);
    Index left = 0;
    for (Index i = 0; i < count; ++i) {
      prefetch_ids(lines_[i + ahead]);
      const Index id = ids_[i];
      const unsigned equal = MapLanes::match_ids(ids + lines_[i], id);
      found_[i] = lines_[i] + __builtin_ctz(equal | 0x100);
      left_[left] = static_cast<int>(i);
      left += (equal == 0) | (id == 0);  // which every empty slot holds
    }
    return static_cast<int>(left);
  }

  JAGGED_TARGET_INLINE int match_tags(int count) {
    const std::uint8_t* const tags = slots_.tags;
    for (int k = 0; k < lesser(ahead, count); ++k) prefetch_tags(k);
    Index left = 0;
    for (Index k = 0; k < count; ++k) {
      prefetch_tags(k + ahead);
      const Index i = left_[k], line = lines_[i];
      found_[i] = -1;
      left_[left] = static_cast<int>(i);
      left += MapLanes::any(tags + (line & -IdSlots::bucket), stray_tags_[i], tags + line,
                            home_tags_[i]);
    }
    for (Index k = 0; k < left; ++k) {
      const Index i = left_[k], line = lines_[i];
      const std::uint8_t* const bucket = tags + (line & -IdSlots::bucket);
      const std::uint64_t at_home = std::uint64_t{MapLanes::match_line(tags + line, home_tags_[i])}
                                    << (line & 63);
      const std::uint64_t in_high = -to_size(line >> 6 & 1);
      candidates_[k] = {MapLanes::match_tags(bucket, stray_tags_[i]) | (at_home & ~in_high),
                        MapLanes::match_tags(bucket + 64, stray_tags_[i]) | (at_home & in_high)};
      choose(k, line);
    }
    return static_cast<int>(left);
  }

  /// Takes the first of an id's candidates, to be tried next.
  JAGGED_TARGET_INLINE void choose(Index k, Index line) {
    auto& [low, high] = candidates_[k];
    const std::uint64_t in_high = -std::uint64_t{low == 0};
    tried_[k] = static_cast<int>(line & -IdSlots::bucket) + static_cast<int>(64 & in_high) +
                __builtin_ctzll(low | (high & in_high));
    low &= low - 1;
    high &= high + in_high;
    prefetch_ids(tried_[k]);
  }

  JAGGED_TARGET_INLINE int try_candidates(int count, int& at_home) {
    Index left = 0;
    for (Index k = 0; k < count; ++k) {
      const int i = left_[k], slot = tried_[k], missed = slots_.ids[slot] != ids_[i];
      const Candidates others = candidates_[k];
      found_[i] = slot | -missed;
      at_home += (found_[i] & -IdSlots::line) == lines_[i];
      left_[left] = i;
      candidates_[left] = others;
      left += missed & ((others.low | others.high) != 0);
    }
    for (Index k = 0; k < left; ++k) choose(k, lines_[left_[k]]);
    return static_cast<int>(left);
  }

  JAGGED_TARGET_INLINE void write(IndexOutput rows, int count) const {
    int i = 0;
    if (rows.is_wide()) {
      for (; i + lanes <= count; i += lanes)
        store(rows.as<Index>() + i, MapLanes::widened(load<Numbers>(found_ + i)));
    }
    for (; i < count; ++i) rows.set(i, found_[i]);
  }

  static constexpr int room = block + ahead;
  const IdSlots slots_;
  const bool prefetches_;
  // For each id of the block. A tag is in each byte of its word.
  Index ids_[room];
  std::int32_t lines_[room], found_[room], home_tags_[room], stray_tags_[room];
  // For each that is left.
  std::int32_t left_[room], tried_[room];
  Candidates candidates_[room];
};

JAGGED_DEFERRED JAGGED_TARGET void find_rows(const IdSlots& slots, IndexArray ids, IndexOutput rows,
                                             Index first, Index last) {
  RowFinder(slots).run(ids, rows, first, last);
}

JAGGED_DEFERRED FindRows row_finder(Target /*target*/) { return find_rows<>; }
