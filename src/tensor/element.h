/* Single elements at any alignment. Where the type is a constant these reduce to a few instructions
 * without branches, which compilers vectorise. */
#ifndef TW_TENSOR_ELEMENT_H
#define TW_TENSOR_ELEMENT_H

#include <stdbool.h>
#include <string.h>

#include "tilewise.h"

static inline bool tw_is_real(tw_dtype dtype) {
    return dtype == TW_F32 || dtype == TW_F64;
}

/* f32, f64, and the 16-bit types, which are computed in f32. */
static inline bool tw_is_float(tw_dtype dtype) {
    return tw_is_real(dtype) || dtype == TW_F16 || dtype == TW_BF16;
}

/* X(tw_dtype, C type) */
#define TW_EACH_INTEGER(X)                                                                         \
    X(TW_I8, int8_t)                                                                               \
    X(TW_I16, int16_t)                                                                             \
    X(TW_I32, int32_t)                                                                             \
    X(TW_I64, int64_t) X(TW_U8, uint8_t) X(TW_U16, uint16_t) X(TW_U32, uint32_t) X(TW_U64, uint64_t)

/* Including bool. */
static inline bool tw_is_integer(tw_dtype dtype) {
    return dtype >= TW_I32 && dtype <= TW_U64;
}

/* A uint64 keeps its bits. */
static inline int64_t tw_get_integer(const void *element, tw_dtype dtype) {
#define TW_GET(name, type)                                                                         \
    case name: return (int64_t) * (type *)memcpy(&(type){0}, element, sizeof(type));
    switch (dtype) {
        TW_EACH_INTEGER(TW_GET)
    default: return *(const uint8_t *)element != 0;
    }
#undef TW_GET
}

/* Wraps round. */
static inline void tw_set_integer(void *element, tw_dtype dtype, int64_t value) {
#define TW_SET(name, type)                                                                         \
    case name: memcpy(element, &(type){(type)value}, sizeof(type)); break;
    switch (dtype) {
        TW_EACH_INTEGER(TW_SET)
    default: *(uint8_t *)element = value != 0;
    }
#undef TW_SET
}

/* An f32, a bf16 (an f32's upper half) or an f16 (five bits of exponent with a bias of 15, and ten
 * of fraction). */
static inline float tw_get_float(const void *element, tw_dtype dtype) {
    union {
        float value;
        uint32_t bits;
    } x, subnormal;
    uint16_t half;
    if (dtype == TW_F32)
        return *(float *)memcpy(&x.value, element, sizeof x.value);
    memcpy(&half, element, sizeof half);
    x.bits = (uint32_t)half << 16;
    if (dtype == TW_F16) {
        const uint32_t size = half & 0x7fffU, tiny = -(uint32_t)(size < 0x400),
                       special = -(uint32_t)(size >= 0x7c00);
        const uint32_t normal = ((size << 13) + ((127U - 15) << 23)) | (special & 0x7f800000);
        subnormal.value = (float)(int32_t)size * 0x1p-24F;
        x.bits = (x.bits & 0x80000000) | (subnormal.bits & tiny) | (normal & ~tiny);
    }
    return x.value;
}

/* The bits of the nearest f16 or bf16. */
uint16_t tw_round_to_half(double x, tw_dtype dtype);

/* Element i of an array of any float type. */
static inline double tw_get_real(const void *array, tw_dtype dtype, int64_t i) {
    double value;
    if (dtype == TW_F64)
        return *(double *)memcpy(&value, (const char *)array + 8 * i, sizeof value);
    return dtype == TW_F32 ? tw_get_float((const char *)array + 4 * i, TW_F32)
                           : tw_get_float((const char *)array + 2 * i, dtype);
}

static inline void tw_set_real(void *array, tw_dtype dtype, int64_t i, double value) {
    if (dtype == TW_F64)
        memcpy((char *)array + 8 * i, &value, sizeof value);
    else if (dtype == TW_F32)
        memcpy((char *)array + 4 * i, &(float){(float)value}, sizeof(float));
    else
        memcpy((char *)array + 2 * i, &(uint16_t){tw_round_to_half(value, dtype)}, 2);
}

/* An element of any type. */
static inline double tw_get_number(const void *element, tw_dtype dtype) {
    if (dtype == TW_U64)
        return (double)(uint64_t)tw_get_integer(element, dtype);
    if (tw_is_integer(dtype))
        return (double)tw_get_integer(element, dtype);
    return tw_get_real(element, dtype, 0);
}

/* The same for `count` elements, `stride` bytes apart; and back to a float type, rounding to
 * nearest. */
void tw_get_numbers(const char *from, tw_dtype dtype, int64_t stride, int64_t count, double *to);
void tw_set_numbers(char *to, tw_dtype dtype, int64_t stride, int64_t count, const double *from);

#endif
