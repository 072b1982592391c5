/* AVX2 with FMA. See simd.h for the contract. Moves are written on f32 lanes for both types. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#define OP(name) TW_BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)

typedef TW_BY_TYPE(__m256, __m256d) vec;

TW_INLINE vec vec_splat(real x) {
    return OP(set1)(x);
}

TW_INLINE vec vec_fma(vec a, vec b, vec c) {
    return OP(fmadd)(a, b, c);
}

TW_INLINE vec vec_fms(vec a, vec b, vec c) {
    return OP(fnmadd)(a, b, c);
}

TW_INLINE vec vec_sqrt(vec x) {
    return OP(sqrt)(x);
}

/* These give their second operand when either is NaN. */
TW_INLINE vec vec_max(vec limit, vec x) {
    return OP(max)(limit, x);
}

TW_INLINE vec vec_min(vec limit, vec x) {
    return OP(min)(limit, x);
}

TW_INLINE vec vec_load_part(const void *p, int count) {
    __m256i words = _mm256_set1_epi32(count * (int)sizeof(real) / 4);
    __m256i mask = _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return (vec)_mm256_maskload_ps(p, mask);
}

/* Each lane's bit is shifted into the sign of its words. */
TW_INLINE vec vec_load_masked(const void *p, uint32_t bits) {
    const __m256i shifts = TW_BY_TYPE(_mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24),
                                      _mm256_setr_epi32(31, 31, 30, 30, 29, 29, 28, 28));
    return (vec)_mm256_maskload_ps(p, _mm256_sllv_epi32(_mm256_set1_epi32((int)bits), shifts));
}

/* By halves, since a masked store is microcoded on AMD's cores before Zen 4. */
TW_INLINE void vec_store_part(void *p, int count, vec x) {
    char *to = p;
    int bytes = count * (int)sizeof(real);
    __m128 rest = _mm256_castps256_ps128((__m256)x);
    if (bytes >= 16) {
        memcpy(to, &rest, 16);
        rest = _mm256_extractf128_ps((__m256)x, 1);
        to += 16;
    }
    if (bytes == 32)
        memcpy(to, &rest, 16);
    if (bytes & 8) {
        _mm_storeu_si64(to, (__m128i)rest);
        rest = _mm_movehl_ps(rest, rest);
        to += 8;
    }
    if (bytes & 4)
        memcpy(to, &(float){_mm_cvtss_f32(rest)}, 4);
}

#define VECTOR_HAS_STREAM
TW_INLINE void vec_stream(void *p, vec x) {
    OP(stream)(p, x);
}

TW_INLINE void vec_end_streams(void) {
    _mm_sfence();
}

#if TW_REAL_BITS == 32
#define VECTOR_HAS_F16
TW_INLINE vec vec_load_f16(const void *p) {
    return _mm256_cvtph_ps(_mm_loadu_si128(p));
}

TW_INLINE void vec_store_f16(void *p, vec x) {
    _mm_storeu_si128(p, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
#endif

TW_INLINE __m256 load_halves(const char *low, const char *high) {
    __m128 first, second;
    memcpy(&first, low, sizeof first);
    memcpy(&second, high, sizeof second);
    return _mm256_insertf128_ps(_mm256_castps128_ps256(first), second, 1);
}

/* Loading by halves does the exchange between 128-bit lanes, which is the slow kind of shuffle. */
TW_INLINE void vec_load_transposed(const char *const rows[LANES], int64_t at, vec t[LANES]) {
    enum { HALF = LANES / 2 };
    TW_UNROLLED_FOR (side, 2) {
        vec r[HALF], *out = side ? t + HALF : t;
        int64_t from = side ? at + 16 : at;
        TW_UNROLLED_FOR (i, HALF)
            r[i] = (vec)load_halves(rows[i] + from, rows[i + HALF] + from);
#if TW_REAL_BITS == 32
        vec a = _mm256_shuffle_ps(r[0], r[1], 0x44), b = _mm256_shuffle_ps(r[0], r[1], 0xee);
        vec c = _mm256_shuffle_ps(r[2], r[3], 0x44), d = _mm256_shuffle_ps(r[2], r[3], 0xee);
        out[0] = _mm256_shuffle_ps(a, c, 0x88);
        out[1] = _mm256_shuffle_ps(a, c, 0xdd);
        out[2] = _mm256_shuffle_ps(b, d, 0x88);
        out[3] = _mm256_shuffle_ps(b, d, 0xdd);
#else
        out[0] = _mm256_unpacklo_pd(r[0], r[1]);
        out[1] = _mm256_unpackhi_pd(r[0], r[1]);
#endif
    }
}

/* A piece of 4 or 8 bytes, repeated across the vector. */
TW_INLINE __m256 load_repeated(const void *p, int bytes) {
    float word;
    double pair;
    if (bytes == 4) {
        memcpy(&word, p, sizeof word);
        return _mm256_set1_ps(word);
    }
    memcpy(&pair, p, sizeof pair);
    return (__m256)_mm256_set1_pd(pair);
}

/* Broadcasts and blends: faster than the gather instruction on AMD's cores, and on Intel's since
 * the Downfall microcode. */
TW_INLINE vec vec_gather(const char *const from[], int width) {
    int bytes = width * (int)sizeof(real), pieces = VECTOR_BYTES / bytes;
    if (pieces == 2)
        return (vec)load_halves(from[0], from[1]);
    __m256 p[8];
    TW_UNROLLED_FOR (i, pieces)
        p[i] = load_repeated(from[i], bytes);
    if (pieces == 8) {
        TW_UNROLLED_FOR (i, 4)
            p[i] = _mm256_blend_ps(p[2 * i], p[2 * i + 1], 0xaa);
    }
    return (vec)_mm256_blend_ps(_mm256_blend_ps(p[0], p[1], 0xcc),
                                _mm256_blend_ps(p[2], p[3], 0xcc), 0xf0);
}

#undef OP
