/* A vector as PIECES *pieces* of 16 bytes, within which shuffles are cheap on every processor. A
 * piece has PIECE_LANES reals.
 *
 *   vec_splat_piece(p)         the piece at p, in every piece
 *   vec_splat_among(p, n, i)   p[i], by a load that its neighbours below n share
 *   vec_piece(x, i)            piece i, for a constant i
 *   vec_add_pairs(a, b)        in each piece, the sums of a's neighbouring lanes, and then of b's
 *   vec_add_pieces(x)          the sum of the pieces
 */
#ifndef TW_SIMD_PIECES_H
#define TW_SIMD_PIECES_H

#include "simd/simd.h"

enum { PIECE_BYTES = 16, PIECES = VECTOR_BYTES / PIECE_BYTES, PIECE_LANES = LANES / PIECES };
typedef real piece __attribute__((vector_size(PIECE_BYTES)));

TW_INLINE piece piece_load(const void *p) {
    piece x;
    memcpy(&x, p, sizeof x);
    return x;
}

#if VECTOR_BYTES == 16
TW_INLINE vec vec_splat_piece(const void *p) {
    return vec_load(p);
}

TW_INLINE piece vec_piece(vec x, __attribute__((unused)) int i) {
    return (piece)x;
}

TW_INLINE vec vec_add_pairs(vec a, vec b) {
#if TW_REAL_BITS == 32
    return (vec){a[0], a[2], b[0], b[2]} + (vec){a[1], a[3], b[1], b[3]};
#else
    return (vec){a[0], b[0]} + (vec){a[1], b[1]};
#endif
}

TW_INLINE piece vec_add_pieces(vec x) {
    return (piece)x;
}

#else
#if VECTOR_BYTES == 64
#define X86(name) _mm512_##name
TW_INLINE vec vec_splat_piece(const void *p) {
    return (vec)_mm512_broadcast_f32x4((__m128)piece_load(p));
}

TW_INLINE piece vec_piece(vec x, int i) {
    return (piece)(i == 0   ? _mm512_castps512_ps128((__m512)x)
                   : i == 1 ? _mm512_extractf32x4_ps((__m512)x, 1)
                   : i == 2 ? _mm512_extractf32x4_ps((__m512)x, 2)
                            : _mm512_extractf32x4_ps((__m512)x, 3));
}

TW_INLINE piece vec_add_pieces(vec x) {
    x += (vec)_mm512_shuffle_f32x4((__m512)x, (__m512)x, 0x4e);
    return vec_piece(x, 0) + vec_piece(x, 1);
}
#else
#define X86(name) _mm256_##name
/* GCC folds the load into this intrinsic alone. */
TW_INLINE vec vec_splat_piece(const void *p) {
    return (vec)_mm256_broadcast_ps(p);
}

TW_INLINE piece vec_piece(vec x, int i) {
    return (piece)(i == 0 ? _mm256_castps256_ps128((__m256)x)
                          : _mm256_extractf128_ps((__m256)x, 1));
}

TW_INLINE piece vec_add_pieces(vec x) {
    return vec_piece(x, 0) + vec_piece(x, 1);
}
#endif

TW_INLINE vec vec_add_pairs(vec a, vec b) {
    return TW_BY_TYPE(X86(shuffle_ps)(a, b, 0x88) + X86(shuffle_ps)(a, b, 0xdd),
                      X86(unpacklo_pd)(a, b) + X86(unpackhi_pd)(a, b));
}
#endif

/* Lane i of each piece is the sum of that piece's lanes in x[i]. */
TW_INLINE vec vec_add_within_pieces(const vec x[PIECE_LANES]) {
    return TW_BY_TYPE(vec_add_pairs(vec_add_pairs(x[0], x[1]), vec_add_pairs(x[2], x[3])),
                      vec_add_pairs(x[0], x[1]));
}

/* It trades loads for shuffles, which on AMD's cores have pipes that FMAs do not use, though
 * integer products do. NEON's FMA takes a lane by itself. */
TW_INLINE vec vec_splat_among(const real *p, int count, int i) {
#if VECTOR_BYTES > 16 && !defined TW_INT8_NAME
    if (count > 1) {
        const vec x =
            vec_keep(count < PIECE_LANES ? (vec)X86(set1_pd)(*(double *)memcpy(&(double){0}, p, 8))
                                         : vec_splat_piece(p + i / PIECE_LANES * PIECE_LANES));
#if TW_REAL_BITS == 32
        switch (i % PIECE_LANES) {
        case 0: return X86(shuffle_ps)(x, x, 0x00);
        case 1: return X86(shuffle_ps)(x, x, 0x55);
        case 2: return X86(shuffle_ps)(x, x, 0xaa);
        default: return X86(shuffle_ps)(x, x, 0xff);
        }
#else
        return i % PIECE_LANES ? X86(unpackhi_pd)(x, x) : X86(unpacklo_pd)(x, x);
#endif
    }
#endif
    (void)count;
    return vec_splat(p[i]);
}

#undef X86
#endif
