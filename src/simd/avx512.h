/* AVX-512 F, BW and DQ. See simd.h for the contract. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#define OP(name) TW_BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)

typedef TW_BY_TYPE(__m512, __m512d) vec;
typedef TW_BY_TYPE(__mmask16, __mmask8) lane_mask;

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
    return OP(maskz_loadu)((lane_mask)((1U << count) - 1), p);
}

TW_INLINE vec vec_load_masked(const void *p, uint32_t bits) {
    return OP(maskz_loadu)((lane_mask)bits, p);
}

TW_INLINE void vec_store_part(void *p, int count, vec x) {
    OP(mask_storeu)(p, (lane_mask)((1U << count) - 1), x);
}

#define VECTOR_HAS_QUARTERS
TW_INLINE vec vec_load_quarters(const void *p, int quarters) {
    __m128 one;
    __m256 two;
    if (quarters == 1)
        return (vec)_mm512_zextps128_ps512(*(__m128 *)memcpy(&one, p, sizeof one));
    return (vec)_mm512_zextps256_ps512(*(__m256 *)memcpy(&two, p, sizeof two));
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
    return _mm512_cvtph_ps(_mm256_loadu_si256(p));
}

TW_INLINE void vec_store_f16(void *p, vec x) {
    _mm256_storeu_si256(p, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
#endif

#define VECTOR_HAS_PICK
TW_INLINE vec vec_pick(const char *window, int vectors, const void *bytes) {
    const __m512i places = TW_BY_TYPE(_mm512_cvtepu8_epi32(_mm_loadu_si128(bytes)),
                                      _mm512_cvtepu8_epi64(_mm_loadu_si64(bytes)));
    const vec low = OP(permutex2var)(OP(loadu)(window), places, OP(loadu)(window + 64));
    if (vectors == 2)
        return low;
    const vec high = OP(permutex2var)(OP(loadu)(window + 128), places, OP(loadu)(window + 192));
    return OP(mask_blend)(TW_BY_TYPE(_mm512_test_epi32_mask(places, _mm512_set1_epi32(2 * LANES)),
                                     _mm512_test_epi64_mask(places, _mm512_set1_epi64(2 * LANES))),
                          low, high);
}

TW_INLINE __m512 load_halves(const char *low, const char *high) {
    __m256d first, second;
    memcpy(&first, low, sizeof first);
    memcpy(&second, high, sizeof second);
    return (__m512)_mm512_insertf64x4(_mm512_castpd256_pd512(first), second, 1);
}

/* The tile is 4 x 4 squares of 128-bit rows. Loads by halves and one shuffle of 128-bit lanes move
 * each square to its place; shuffles within lanes then transpose the squares. */
TW_INLINE void vec_load_transposed(const char *const rows[LANES], int64_t at, vec t[LANES]) {
    enum { SIDE = LANES / 4 };
    TW_UNROLLED_FOR (half, 2) {
        vec r[2][SIDE];
        int64_t from = half ? at + 32 : at;
        TW_UNROLLED_FOR (i, SIDE) {
            __m512 upper = load_halves(rows[i] + from, rows[i + SIDE] + from);
            __m512 lower = load_halves(rows[i + 2 * SIDE] + from, rows[i + 3 * SIDE] + from);
            r[0][i] = (vec)_mm512_shuffle_f32x4(upper, lower, 0x88);
            r[1][i] = (vec)_mm512_shuffle_f32x4(upper, lower, 0xdd);
        }
        TW_UNROLLED_FOR (j, 2) {
            vec *out = &t[(2 * half + j) * SIDE], *s = r[j];
#if TW_REAL_BITS == 32
            vec a = _mm512_shuffle_ps(s[0], s[1], 0x44), b = _mm512_shuffle_ps(s[0], s[1], 0xee);
            vec c = _mm512_shuffle_ps(s[2], s[3], 0x44), d = _mm512_shuffle_ps(s[2], s[3], 0xee);
            out[0] = _mm512_shuffle_ps(a, c, 0x88);
            out[1] = _mm512_shuffle_ps(a, c, 0xdd);
            out[2] = _mm512_shuffle_ps(b, d, 0x88);
            out[3] = _mm512_shuffle_ps(b, d, 0xdd);
#else
            out[0] = _mm512_unpacklo_pd(s[0], s[1]);
            out[1] = _mm512_unpackhi_pd(s[0], s[1]);
#endif
        }
    }
}

#undef OP
