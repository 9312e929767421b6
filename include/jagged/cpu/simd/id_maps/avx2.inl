// What a search of an id map needs, in AVX2. Each `match` gives a bit for each slot that is equal.

struct MapLanes {
  using Words = std::uint64_t __attribute__((vector_size(32)));
  using Numbers = std::int32_t __attribute__((vector_size(16)));

  /// Of the low halves.
  JAGGED_TARGET_INLINE static Words times(Words words, std::uint64_t factor) {
    return Words(_mm256_mul_epu32(__m256i(words), __m256i(Words{} + factor)));
  }

  JAGGED_TARGET_INLINE static Numbers low_halves(Words words) {
    const __m256i evens = _mm256_setr_epi32(0, 2, 4, 6, 0, 2, 4, 6);
    return Numbers(_mm256_castsi256_si128(_mm256_permutevar8x32_epi32(__m256i(words), evens)));
  }

  JAGGED_TARGET_INLINE static __m256i widened(Numbers numbers) {
    return _mm256_cvtepi32_epi64(__m128i(numbers));
  }

  /// Of a line.
  JAGGED_TARGET_INLINE static unsigned match_ids(const Index* ids, Index id) {
    const auto* const four = reinterpret_cast<const __m256i*>(ids);
    const __m256i wanted = _mm256_set1_epi64x(id);
    const __m256i low = _mm256_cmpeq_epi64(_mm256_loadu_si256(four), wanted);
    const __m256i high = _mm256_cmpeq_epi64(_mm256_loadu_si256(four + 1), wanted);
    return static_cast<unsigned>(_mm256_movemask_pd(_mm256_castsi256_pd(low)) |
                                 _mm256_movemask_pd(_mm256_castsi256_pd(high)) << 4);
  }

  /// `tag` has it in each byte, here and below. It is not 0.
  JAGGED_TARGET_INLINE static unsigned match_line(const std::uint8_t* tags, std::int32_t tag) {
    const __m128i eight = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(tags));
    return static_cast<unsigned>(_mm_movemask_epi8(_mm_cmpeq_epi8(eight, _mm_set1_epi32(tag))));
  }

  /// Of 64 slots.
  JAGGED_TARGET_INLINE static std::uint64_t match_tags(const std::uint8_t* tags, std::int32_t tag) {
    const int low = _mm256_movemask_epi8(equal(tags, tag));
    const int high = _mm256_movemask_epi8(equal(tags + 32, tag));
    return std::uint64_t{static_cast<unsigned>(high)} << 32 | static_cast<unsigned>(low);
  }

  /// Whether a bucket has the one tag, or a line the other.
  JAGGED_TARGET_INLINE static bool any(const std::uint8_t* bucket, std::int32_t tag,
                                       const std::uint8_t* line, std::int32_t line_tag) {
    const __m256i in_line = _mm256_cmpeq_epi8(_mm256_set1_epi64x(load_unaligned<Index>(line)),
                                              _mm256_set1_epi32(line_tag));
    return _mm256_movemask_epi8(in_line | equal(bucket, tag) | equal(bucket + 32, tag) |
                                equal(bucket + 64, tag) | equal(bucket + 96, tag)) != 0;
  }

 private:
  JAGGED_TARGET_INLINE static __m256i equal(const std::uint8_t* tags, std::int32_t tag) {
    return _mm256_cmpeq_epi8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(tags)),
                             _mm256_set1_epi32(tag));
  }
};
