// Hashes raw ids and strings to rows by XXH64, which every language has. It will not change.
#pragma once

#include <jagged/backend/detail/stored_rows.hpp>

namespace jagged {
namespace detail {

class Xxh64 {
  using Word = std::uint64_t;

 public:
  JAGGED_HOST_DEVICE static Word of_word(Word word, Word seed) {
    return avalanche(take_word(seed + prime5 + 8, word));
  }

  JAGGED_HOST_DEVICE static Word of_bytes(const std::uint8_t* at, Index size, Word seed) {
    const std::uint8_t* const end = at + size;
    Word hash = (size >= 32 ? take_stripes(at, end, seed) : seed + prime5) + to_size(size);
    for (; end - at >= 8; at += 8) hash = take_word(hash, load_unaligned<Word>(at));
    if (end - at >= 4) {
      hash = rotated(hash ^ load_unaligned<std::uint32_t>(at) * prime1, 23) * prime2 + prime3;
      at += 4;
    }
    for (; at < end; ++at) hash = rotated(hash ^ *at * prime5, 11) * prime1;
    return avalanche(hash);
  }

 private:
  static constexpr Word prime1 = 0x9e3779b185ebca87, prime2 = 0xc2b2ae3d27d4eb4f,
                        prime3 = 0x165667b19e3779f9, prime4 = 0x85ebca77c2b2ae63,
                        prime5 = 0x27d4eb2f165667c5;

  JAGGED_HOST_DEVICE static Word rotated(Word x, int bits) { return x << bits | x >> (64 - bits); }

  JAGGED_HOST_DEVICE static Word stirred(Word sum, Word word) {
    return rotated(sum + word * prime2, 31) * prime1;
  }

  JAGGED_HOST_DEVICE static Word take_word(Word hash, Word word) {
    return rotated(hash ^ stirred(0, word), 27) * prime1 + prime4;
  }

  JAGGED_HOST_DEVICE static Word take_stripes(const std::uint8_t*& at, const std::uint8_t* end,
                                              Word seed) {
    Word sums[] = {seed + prime1 + prime2, seed + prime2, seed, seed - prime1};
    while (end - at >= 32) {
      for (Word& sum : sums) sum = stirred(sum, load_unaligned<Word>(at)), at += 8;
    }
    Word hash =
        rotated(sums[0], 1) + rotated(sums[1], 7) + rotated(sums[2], 12) + rotated(sums[3], 18);
    for (const Word sum : sums) hash = (hash ^ stirred(0, sum)) * prime1 + prime4;
    return hash;
  }

  JAGGED_HOST_DEVICE static Word avalanche(Word hash) {
    hash = (hash ^ hash >> 33) * prime2;
    hash = (hash ^ hash >> 29) * prime3;
    return hash ^ hash >> 32;
  }
};

}  // namespace detail

/// XXH64 of the id's eight little-endian bytes, modulo `rows`. A narrower id keeps its value.
/// @pre `rows > 0`.
template <std::integral Id>
JAGGED_HOST_DEVICE Index hash_to_row(Id id, Index rows, std::uint64_t seed = 0) {
  return static_cast<Index>(detail::Xxh64::of_word(static_cast<std::uint64_t>(id), seed) %
                            static_cast<std::uint64_t>(rows));
}

/// XXH64 of `size` bytes, modulo `rows`.
JAGGED_HOST_DEVICE inline Index hash_bytes_to_row(const void* bytes, Index size, Index rows,
                                                  std::uint64_t seed = 0) {
  return static_cast<Index>(
      detail::Xxh64::of_bytes(static_cast<const std::uint8_t*>(bytes), size, seed) %
      static_cast<std::uint64_t>(rows));
}

inline Index hash_to_row(std::string_view text, Index rows, std::uint64_t seed = 0) {
  return hash_bytes_to_row(text.data(), std::ssize(text), rows, seed);
}

}  // namespace jagged
