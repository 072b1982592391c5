/* Plain C on the compiler's generic vectors, for any processor. See simd.h for the contract. */

#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 16

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));

#include "simd/by_lanes.h"

TW_INLINE vec vec_splat(real x) {
    vec all = {0};
    TW_UNROLLED_FOR (i, LANES)
        all[i] = x;
    return all;
}

/* Not fused: without the instruction, that would be a call for every lane. */
TW_INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

TW_INLINE vec vec_fms(vec a, vec b, vec c) {
    return c - a * b;
}

TW_INLINE vec vec_sqrt(vec x) {
    TW_UNROLLED_FOR (i, LANES)
        x[i] = TW_BY_TYPE(__builtin_sqrtf, __builtin_sqrt)(x[i]);
    return x;
}

TW_INLINE vec vec_max(vec limit, vec x) {
    TW_UNROLLED_FOR (i, LANES)
        x[i] = limit[i] > x[i] ? limit[i] : x[i];
    return x;
}

TW_INLINE vec vec_min(vec limit, vec x) {
    TW_UNROLLED_FOR (i, LANES)
        x[i] = limit[i] < x[i] ? limit[i] : x[i];
    return x;
}

TW_INLINE void vec_load_transposed(const char *const rows[LANES], int64_t at, vec t[LANES]) {
    TW_UNROLLED_FOR (i, LANES) {
        real column[LANES];
        TW_UNROLLED_FOR (j, LANES)
            column[j] = real_load(rows[j] + at + i * REAL_BYTES);
        memcpy(&t[i], column, sizeof column);
    }
}
