// The parts of AVX2's MapLanes that AVX-512 does better.

struct MapLanes : avx2::MapLanes {
  using Words = std::uint64_t __attribute__((vector_size(64)));
  using Numbers = std::int32_t __attribute__((vector_size(32)));
  static constexpr __mmask8 all = 0xff;

  JAGGED_TARGET_INLINE static Words times(Words words, std::uint64_t factor) {
    return Words(_mm512_maskz_mul_epu32(all, __m512i(words), __m512i(Words{} + factor)));
  }

  JAGGED_TARGET_INLINE static Numbers low_halves(Words words) {
    return __builtin_convertvector(words, Numbers);
  }

  JAGGED_TARGET_INLINE static __m512i widened(Numbers numbers) {
    return _mm512_maskz_cvtepi32_epi64(all, __m256i(numbers));
  }

  JAGGED_TARGET_INLINE static unsigned match_ids(const Index* ids, Index id) {
    return _mm512_cmpeq_epi64_mask(_mm512_loadu_si512(ids), _mm512_set1_epi64(id));
  }

  /// By the builtin, whose intrinsic would need another header.
  JAGGED_TARGET_INLINE static std::uint64_t match_tags(const std::uint8_t* tags, std::int32_t tag) {
    return __builtin_ia32_cmpb512_mask(reinterpret_cast<__v64qi>(_mm512_loadu_si512(tags)),
                                       reinterpret_cast<__v64qi>(_mm512_set1_epi32(tag)), 0, ~0ULL);
  }
};
