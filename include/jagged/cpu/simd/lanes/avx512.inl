// Lanes<16>, in AVX-512; the narrower ones are AVX2's. The masked forms avoid g++ 12's false
// warnings about the plain ones.

template <int N>
struct Lanes : avx2::Lanes<N> {};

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

  JAGGED_TARGET_INLINE static Vector load(const Int8* from) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return _mm512_maskz_cvtepi32_ps(all, _mm512_maskz_cvtepu8_epi32(all, bytes));
  }

  /// In the order 0, 8, 1, 9 and so on, which saves an instruction. `in_order` undoes that.
  JAGGED_TARGET_INLINE static Vector load(const Int4* from) {
    const __m512i words = _mm512_set1_epi64(load_unaligned<long long>(from));
    return look_up(reinterpret_cast<Bits>(words) >> (lane_numbers() / 2 * 4), 15);
  }

  JAGGED_TARGET_INLINE static Vector in_order(Int4 /*codes*/, Vector loaded) {
    const Bits places = lane_numbers() % 8 * 2 + lane_numbers() / 8;
    return _mm512_maskz_permutexvar_ps(all, reinterpret_cast<__m512i>(places), loaded);
  }

  JAGGED_TARGET_INLINE static Vector load(const Int2* from) {
    return look_up((Bits{} + load_unaligned<std::uint32_t>(from)) >> (lane_numbers() * 2), 3);
  }

  JAGGED_TARGET_INLINE static void store(float* to, Vector value) { _mm512_storeu_ps(to, value); }

  JAGGED_TARGET_INLINE static void store(Half* to, Vector value) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm512_maskz_cvtps_ph(all, value, _MM_FROUND_TO_NEAREST_INT));
  }

  JAGGED_TARGET_INLINE static void store(BFloat16* to, Vector value) {
    const Bits bits = reinterpret_cast<Bits>(value), high = bits >> 16;
    const Bits words =
        (bits & 0x7fffffff) > 0x7f800000 ? high | 0x40 : (bits + 0x7fff + (high & 1)) >> 16;
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm512_maskz_cvtepi32_epi16(all, reinterpret_cast<__m512i>(words)));
  }

  JAGGED_TARGET_INLINE static void stream(float* to, Vector value) { _mm512_stream_ps(to, value); }

  JAGGED_TARGET_INLINE static Vector sqrt(Vector value) { return _mm512_maskz_sqrt_ps(all, value); }

 private:
  JAGGED_TARGET_INLINE static Bits lane_numbers() {
    return Bits{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  }

  /// A permutation reads only the low four bits of each index, so it masks and converts at once.
  JAGGED_TARGET_INLINE static Vector look_up(Bits codes, std::uint32_t mask) {
    return _mm512_maskz_permutexvar_ps(all, reinterpret_cast<__m512i>(codes),
                                       __builtin_convertvector(lane_numbers() & mask, Vector));
  }
};
