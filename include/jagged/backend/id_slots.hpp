// Where an id map keeps each id. Files hold these arrays, so none of this can change.
//
// A slot is a row. An id's hash, scaled to the table's rows, is its *home* slot. It may live in any
// slot of that *bucket*, and prefers the home's *line*, whose ids share a cache line. A byte for
// each slot, its *tag*, lets a search rule out most of a bucket without reading its ids.
#pragma once

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/backend/detail/int128.hpp>

namespace jagged::detail {

/// The upper half of the product.
JAGGED_HOST_DEVICE inline Index scaled_by(std::uint64_t fraction, Index count) {
  return static_cast<Index>(upper_product(fraction, to_size(count)));
}

/// The slots of a table, or of a band of whole buckets. Both arrays are padded to whole buckets.
struct IdSlots {
  static constexpr Index line = 8, bucket = 128;

  Index* ids;          // 0 in an empty slot
  std::uint8_t* tags;  // likewise
  Index rows;
  Index first_row;  // in the whole table
  Index whole_rows;

  /// The last step of XXH64, which is one-to-one: of a word, or of a vector of them.
  template <class Words>
  __attribute__((always_inline)) JAGGED_HOST_DEVICE static void scramble(Words& bits) {
    bits = (bits ^ bits >> 33) * 0xc2b2ae3d27d4eb4f;
    bits = (bits ^ bits >> 29) * 0x165667b19e3779f9;
    bits ^= bits >> 32;
  }

  JAGGED_HOST_DEVICE static std::uint64_t hash(Index id) {
    auto bits = static_cast<std::uint64_t>(id);
    scramble(bits);
    return bits;
  }

  /// The id that has this hash. The factors are the inverses of those above.
  JAGGED_HOST_DEVICE static Index id_of(std::uint64_t hash) {
    hash = (hash ^ hash >> 32) * 0xe9e9f4c41d6df849;
    hash = (hash ^ hash >> 29 ^ hash >> 58) * 0xba79078168d4baf;
    return static_cast<Index>(hash ^ hash >> 33);
  }

  /// Those of ids in their home's line are apart from the others, so that a search of the bucket
  /// matches only the few ids that have strayed.
  JAGGED_HOST_DEVICE static std::uint8_t tag(std::uint64_t hash, bool in_home_line) {
    const auto low = static_cast<unsigned>(hash & 0xff);
    return static_cast<std::uint8_t>(in_home_line ? 1 + (low * 63 >> 8) : 64 + (low * 192 >> 8));
  }

  /// Outside `rows` for an id of another band.
  JAGGED_HOST_DEVICE Index home(std::uint64_t hash) const {
    return scaled_by(hash, whole_rows) - first_row;
  }

  JAGGED_HOST_DEVICE std::uint8_t tag_at(std::uint64_t hash, Index slot) const {
    return tag(hash, slot / line == home(hash) / line);
  }

  /// Whether a slot is as `admit` could have left it, if it holds these.
  JAGGED_HOST_DEVICE bool fits(Index slot, Index id, std::uint8_t its_tag) const {
    if (its_tag == 0) return id == 0;
    const Index its_home = home(hash(id));
    return slot < rows && its_home >= 0 && its_home / bucket == slot / bucket &&
           its_tag == tag_at(hash(id), slot);
  }

  /// The top bit of each of a line's tags that is `wanted`.
  JAGGED_HOST_DEVICE std::uint64_t matches(Index first, std::uint8_t wanted) const {
    constexpr std::uint64_t ones = 0x0101010101010101, low_bits = ones * 0x7f;
    std::uint64_t word = 0;
#ifdef JAGGED_DEVICE_CODE
    word = *reinterpret_cast<const std::uint64_t*>(tags + first);
#else
    __builtin_memcpy(&word, tags + first, sizeof word);
#endif
    word ^= ones * wanted;
    return ~(((word & low_bits) + low_bits) | word | low_bits);
  }

  JAGGED_HOST_DEVICE static int first_match(std::uint64_t matches) {
#ifdef __CUDA_ARCH__
    return (__ffsll(static_cast<long long>(matches)) - 1) / 8;
#else
    return __builtin_ctzll(matches) / 8;
#endif
  }

  /// The id's row, or -1.
  JAGGED_HOST_DEVICE Index find(Index id) const {
    const std::uint64_t hashed = hash(id);
    const Index start = home(hashed);
    if (!in_range(start, rows)) return -1;
    Index row = find_in_line(start & -line, tag(hashed, true), id);
    for (Index at = 0; row < 0 && at < bucket; at += line)
      row = find_in_line((start & -bucket) + at, tag(hashed, false), id);
    return row;
  }

  JAGGED_HOST_DEVICE Index find_in_line(Index first, std::uint8_t wanted, Index id) const {
    for (std::uint64_t left = matches(first, wanted); left != 0; left &= left - 1) {
      if (ids[first + first_match(left)] == id) return first + first_match(left);
    }
    return -1;
  }

  /// The first empty slot of `count` from the start of a line, or -1.
  JAGGED_HOST_DEVICE Index first_empty(Index first, Index count) const {
    for (const Index last = first + count; first < last; first += line) {
      const std::uint64_t empty = matches(first, 0);
      if (empty != 0) return first + first_match(empty) < rows ? first + first_match(empty) : -1;
    }
    return -1;
  }
};

/// `rows[i] = slots.find(ids[i])` for `i` in `[first, last)`. The two may be one array.
/// @pre There are some rows, and fewer than 2^32 in the whole table.
using FindRows = void (*)(const IdSlots& slots, IndexArray ids, IndexOutput rows, Index first,
                          Index last);

}  // namespace jagged::detail
