// Lanes<8>, in AVX2 and F16C.

template <>
struct Lanes<8> {
  using Vector = float __attribute__((vector_size(32)));
  using Bits = std::uint32_t __attribute__((vector_size(32)));

  JAGGED_TARGET_INLINE static Vector load(const float* from) { return _mm256_loadu_ps(from); }

  JAGGED_TARGET_INLINE static Vector load(const Half* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }

  JAGGED_TARGET_INLINE static Vector load(const BFloat16* from) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
  }

  template <int B>
  JAGGED_TARGET_INLINE static Vector load(const Codes<B>* from) {
    if constexpr (B == 8) {
      return _mm256_cvtepi32_ps(
          _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
    } else {
      const std::uint32_t word =
          B == 4 ? load_unaligned<std::uint32_t>(from) : load_unaligned<std::uint16_t>(from);
      const Bits codes = (Bits{} + word) >> (Bits{0, 1, 2, 3, 4, 5, 6, 7} * B) & ((1 << B) - 1);
      return _mm256_cvtepi32_ps(reinterpret_cast<__m256i>(codes));
    }
  }

  /// Every fourth of 32 codes, from code `k`, times 16^k. The four quarters share one load and one
  /// shift, and are put right only once they are summed.
  JAGGED_TARGET_INLINE static Vector load_quarter(const Int4* from, int k) {
    const auto words = reinterpret_cast<Bits>(
        _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
    const Bits codes = words >> Bits{0, 0, 0, 0, 16, 16, 16, 16} & (15U << 4 * k);
    return _mm256_cvtepi32_ps(reinterpret_cast<__m256i>(codes));
  }

  /// Turns four sums of quarters into the 32 columns in order: a 4 x 4 transposition in each half.
  JAGGED_TARGET_INLINE static void join_quarters(Vector* sums) {
    const Vector a = sums[0], b = sums[1] / 16, c = sums[2] / 256, d = sums[3] / 4096;
    const Vector low_ab = _mm256_unpacklo_ps(a, b), high_ab = _mm256_unpackhi_ps(a, b);
    const Vector low_cd = _mm256_unpacklo_ps(c, d), high_cd = _mm256_unpackhi_ps(c, d);
    sums[0] = _mm256_shuffle_ps(low_ab, low_cd, 0x44);
    sums[1] = _mm256_shuffle_ps(low_ab, low_cd, 0xee);
    sums[2] = _mm256_shuffle_ps(high_ab, high_cd, 0x44);
    sums[3] = _mm256_shuffle_ps(high_ab, high_cd, 0xee);
  }

  JAGGED_TARGET_INLINE static void store(float* to, Vector value) { _mm256_storeu_ps(to, value); }

  JAGGED_TARGET_INLINE static void store(Half* to, Vector value) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }

  /// Rounds as BFloat16's constructor does.
  JAGGED_TARGET_INLINE static void store(BFloat16* to, Vector value) {
    const Bits bits = reinterpret_cast<Bits>(value), high = bits >> 16;
    const auto nan = reinterpret_cast<Bits>((bits & 0x7fffffff) > 0x7f800000);
    const auto words = reinterpret_cast<__m256i>((nan & (high | 0x40)) |
                                                 (~nan & ((bits + 0x7fff + (high & 1)) >> 16)));
    _mm_storeu_si128(
        reinterpret_cast<__m128i*>(to),
        _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
  }

  JAGGED_TARGET_INLINE static void stream(float* to, Vector value) { _mm256_stream_ps(to, value); }

  JAGGED_TARGET_INLINE static Vector sqrt(Vector value) { return _mm256_sqrt_ps(value); }
};
