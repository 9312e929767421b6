// Lanes<1> and Lanes<4> in plain C++ and the compiler's generic vectors.
//
// Lanes<N>::Vector holds N floats, and Bits as many words. `load` and `store` convert from and to
// each Floating type, at any alignment; `load` also takes N Codes. `stream` stores floats past the
// cache, at an address aligned to the vector.

template <int N>
struct Lanes;

template <>
struct Lanes<1> {
  using Vector = float;
  using Bits = std::uint32_t;

  template <class T>
  JAGGED_TARGET_INLINE static Vector load(const T* from) {
    return load_unaligned<T>(from);
  }

#ifdef JAGGED_TARGET_HAS_F16C
  JAGGED_TARGET_INLINE static Vector load(const Half* from) {
    return _mm_cvtph_ps(_mm_cvtsi32_si128(load_unaligned<std::uint16_t>(from)))[0];
  }
#endif

  template <class T>
  JAGGED_TARGET_INLINE static void store(T* to, Vector value) {
    *to = value;
  }

  JAGGED_TARGET_INLINE static void stream(float* to, Vector value) { *to = value; }

  JAGGED_TARGET_INLINE static Vector sqrt(Vector value) { return __builtin_sqrtf(value); }
};

template <>
struct Lanes<4> {
  using Vector = float __attribute__((vector_size(16)));
  using Bits = std::uint32_t __attribute__((vector_size(16)));
  using Words = std::int32_t __attribute__((vector_size(16)));

  JAGGED_TARGET_INLINE static Vector load(const float* from) {
    Vector value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
  }

  JAGGED_TARGET_INLINE static Vector load(const BFloat16* from) {
    return reinterpret_cast<Vector>(load_high_halves(from));
  }

  JAGGED_TARGET_INLINE static Vector load(const Half* from) {
#if defined(JAGGED_TARGET_HAS_F16C)
    return _mm_cvtph_ps(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)));
#elif defined(__aarch64__) && !defined(JAGGED_DEVICE_CODE)
    return vcvt_f32_f16(vreinterpret_f16_u16(
        vreinterpret_u16_u8(vld1_u8(reinterpret_cast<const std::uint8_t*>(from)))));
#else
    // Rebias the exponent. A subnormal is first given the smallest normal's exponent, whose
    // implicit one is then subtracted: exact, and untouched by flush-to-zero modes.
    const Words bits = load_high_halves(from);
    const Words magnitude = (bits & 0x7fffffff) >> 3;
    const Words subnormal = magnitude < (1 << 23);
    const Words special = magnitude >= (31 << 23);
    const Words word = magnitude + (112 << 23) + (special & (112 << 23)) + (subnormal & (1 << 23));
    const Vector value =
        reinterpret_cast<Vector>(word) - reinterpret_cast<Vector>(subnormal & (113 << 23));
    return reinterpret_cast<Vector>(reinterpret_cast<Words>(value) | (bits & ~0x7fffffff));
#endif
  }

  /// Each lane keeps its code where it lies in the word, and is then scaled down: SSE2 cannot
  /// shift lanes by different counts. The last is shifted first, out of the sign bit.
  template <int B>
  JAGGED_TARGET_INLINE static Vector load(const Codes<B>* from) {
    std::uint32_t word = 0;
    __builtin_memcpy(&word, from, 4 * B / 8);
    constexpr std::uint32_t mask = (1 << B) - 1;
    const Bits codes =
        Bits{word, word, word, word >> 3 * B} & Bits{mask, mask << B, mask << 2 * B, mask};
    return __builtin_convertvector(reinterpret_cast<Words>(codes), Vector) *
           Vector{1, 1.0f / (1 << B), 1.0f / (1 << 2 * B), 1};
  }

  JAGGED_TARGET_INLINE static void store(float* to, Vector value) {
    __builtin_memcpy(to, &value, sizeof value);
  }

#ifdef JAGGED_TARGET_HAS_F16C
  JAGGED_TARGET_INLINE static void store(Half* to, Vector value) {
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to),
                     _mm_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
#endif

  template <class T>
  JAGGED_TARGET static void store(T* to, Vector value) {
    for (int i = 0; i < 4; ++i) to[i] = value[i];
  }

  JAGGED_TARGET_INLINE static void stream(float* to, Vector value) {
#ifdef JAGGED_X86
    _mm_stream_ps(to, value);
#else
    store(to, value);
#endif
  }

  JAGGED_TARGET_INLINE static Vector sqrt(Vector value) {
#if defined(JAGGED_X86)
    return _mm_sqrt_ps(value);
#elif defined(__aarch64__) && !defined(JAGGED_DEVICE_CODE)
    return vsqrtq_f32(value);
#else
    for (int i = 0; i < 4; ++i) value[i] = __builtin_sqrtf(value[i]);
    return value;
#endif
  }

 private:
  /// Four 16-bit values, each in the upper half of a word.
  JAGGED_TARGET_INLINE static Words load_high_halves(const void* from) {
#ifdef JAGGED_X86
    const __m128i halves = _mm_loadl_epi64(static_cast<const __m128i*>(from));
    return reinterpret_cast<Words>(_mm_unpacklo_epi16(_mm_setzero_si128(), halves));
#else
    std::uint16_t h[4];
    __builtin_memcpy(h, from, sizeof h);
    return Words{h[0], h[1], h[2], h[3]} << 16;
#endif
  }
};
