// Lanes<16>, in AVX-512. The masked forms avoid g++ 12's false warnings about the plain ones.

template <>
struct Lanes<16> {
  using Vector = float __attribute__((vector_size(64)));
  using Bits = std::uint32_t __attribute__((vector_size(64)));
  static constexpr __mmask16 all = 0xffff;

  JAGGED_TARGET_INLINE static Vector load(const float* from) { return _mm512_loadu_ps(from); }

  JAGGED_TARGET_INLINE static Vector load(const Half* from) {
    return _mm512_maskz_cvtph_ps(all, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }

  JAGGED_TARGET_INLINE static Vector load(const BFloat16* from) {
    const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    const auto words = reinterpret_cast<Bits>(_mm512_maskz_cvtepu16_epi32(all, halves));
    return reinterpret_cast<Vector>(words << 16);
  }

  JAGGED_TARGET_INLINE static void store(float* to, Vector value) { _mm512_storeu_ps(to, value); }

  JAGGED_TARGET_INLINE static void store(Half* to, Vector value) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm512_maskz_cvtps_ph(all, value, _MM_FROUND_TO_NEAREST_INT));
  }

  JAGGED_TARGET_INLINE static void store(BFloat16* to, Vector value) {
    const Bits words = Lanes<8>::round_to_bfloat16(reinterpret_cast<Bits>(value));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm512_maskz_cvtepi32_epi16(all, reinterpret_cast<__m512i>(words)));
  }

  JAGGED_TARGET_INLINE static void stream(float* to, Vector value) { _mm512_stream_ps(to, value); }

  JAGGED_TARGET_INLINE static Vector sqrt(Vector value) { return _mm512_maskz_sqrt_ps(all, value); }
};
