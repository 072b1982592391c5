/* AArch64's NEON. See simd.h for the contract. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 32
#define VECTOR_IS_NEON
#define OP(name) TW_BY_TYPE(name##_f32, name##_f64)

typedef TW_BY_TYPE(float32x4_t, float64x2_t) vec;

#include "simd/by_lanes.h"

TW_INLINE vec vec_splat(real x) {
    return OP(vdupq_n)(x);
}

TW_INLINE vec vec_fma(vec a, vec b, vec c) {
    return OP(vfmaq)(c, a, b);
}

TW_INLINE vec vec_fms(vec a, vec b, vec c) {
    return OP(vfmsq)(c, a, b);
}

TW_INLINE vec vec_sqrt(vec x) {
    return OP(vsqrtq)(x);
}

TW_INLINE vec vec_max(vec limit, vec x) {
    return OP(vmaxq)(limit, x);
}

TW_INLINE vec vec_min(vec limit, vec x) {
    return OP(vminq)(limit, x);
}

#if TW_REAL_BITS == 32
#define VECTOR_HAS_F16
TW_INLINE vec vec_load_f16(const void *p) {
    float16x4_t halves;
    memcpy(&halves, p, sizeof halves);
    return vcvt_f32_f16(halves);
}

TW_INLINE void vec_store_f16(void *p, vec x) {
    const float16x4_t halves = vcvt_f16_f32(x);
    memcpy(p, &halves, sizeof halves);
}
#endif

TW_INLINE void vec_load_transposed(const char *const rows[LANES], int64_t at, vec t[LANES]) {
    vec r[LANES];
    TW_UNROLLED_FOR (i, LANES)
        memcpy(&r[i], rows[i] + at, sizeof r[i]);
#if TW_REAL_BITS == 32
    vec a = vzip1q_f32(r[0], r[2]), b = vzip2q_f32(r[0], r[2]);
    vec c = vzip1q_f32(r[1], r[3]), d = vzip2q_f32(r[1], r[3]);
    t[0] = vzip1q_f32(a, c);
    t[1] = vzip2q_f32(a, c);
    t[2] = vzip1q_f32(b, d);
    t[3] = vzip2q_f32(b, d);
#else
    t[0] = vzip1q_f64(r[0], r[1]);
    t[1] = vzip2q_f64(r[0], r[1]);
#endif
}

#undef OP
