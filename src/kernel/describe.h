/* Macros that the SpMM and SDDMM kernel lists are written with. */
#ifndef TW_KERNEL_DESCRIBE_H
#define TW_KERNEL_DESCRIBE_H

#include "base/sizes.h"
#include "kernel/kernel.h"
#include "simd/simd.h"

extern const tw_kernel_set TW_SYMBOL(tw_set);

/* A descriptor whose four types are all `real`. */
#define KERNEL(name, packed, height, ...)                                                          \
    _Static_assert((int)(height) <= (int)TW_MOST_GROUP_ROWS, "the encoders take no taller group"); \
    static const tw_kernel name = {.set = &TW_SYMBOL(tw_set),                                      \
                                   .features = TW_SIMD_NEEDS,                                      \
                                   .types = {REAL_DTYPE, REAL_DTYPE, REAL_DTYPE, REAL_DTYPE},      \
                                   .format = TW_FORMAT_##packed,                                   \
                                   .run = 1,                                                       \
                                   .terms = 1,                                                     \
                                   .rows = (height),                                               \
                                   __VA_ARGS__}

/* A kernel has a function for each width in vectors, so that each gets its own register
 * allocation. BODY_UP_TO lists those that exist. */
enum { MOST_VECTORS = 16 };
/* clang-format off */
#define EACH_WIDTH(X, ...)                                                                         \
    X(1, __VA_ARGS__)  X(2, __VA_ARGS__)  X(3, __VA_ARGS__)  X(4, __VA_ARGS__)                     \
    X(5, __VA_ARGS__)  X(6, __VA_ARGS__)  X(7, __VA_ARGS__)  X(8, __VA_ARGS__)                     \
    X(9, __VA_ARGS__)  X(10, __VA_ARGS__) X(11, __VA_ARGS__) X(12, __VA_ARGS__)                    \
    X(13, __VA_ARGS__) X(14, __VA_ARGS__) X(15, __VA_ARGS__) X(16, __VA_ARGS__)
/* clang-format on */
#define BODY_UP_TO(vectors, name, most) (vectors) <= (most) ? name##_##vectors : NULL,

enum { WIDE_INDEX_UNIT = 8 }; /* the largest scale that an x86 address applies for free */

/* Rounds as a lane of vec_fma does. */
TW_INLINE real real_fma(real a, real b, real c) {
    const tw_isa isa = TW_SIMD_ISA;
    return isa != TW_ISA_portable ? TW_BY_TYPE(__builtin_fmaf, __builtin_fma)(a, b, c) : a * b + c;
}

/* For rows of B in L2 or L3, one line in four is enough: hardware prefetchers fetch the others,
 * without taking the load ports. */
enum { PEEKED_BYTES = 4 * TW_CACHE_LINE };

TW_INLINE bool is_worth_peeking(int vectors) {
    return vectors * VECTOR_BYTES >= PEEKED_BYTES;
}

TW_INLINE void peek_row(const char *row, int vectors) {
    TW_UNROLLED_FOR (i, vectors * VECTOR_BYTES / PEEKED_BYTES)
        __builtin_prefetch(row + i * PEEKED_BYTES);
}

TW_INLINE void prefetch_row(const char *row, int vectors) {
    TW_SETTLE(row);
    TW_UNROLLED_FOR (line, (vectors * VECTOR_BYTES + TW_CACHE_LINE - 1) / TW_CACHE_LINE)
        __builtin_prefetch(row + line * TW_CACHE_LINE);
}

/* A line that another core has read would come shared, and the store would then wait to own it. */
TW_INLINE void prefetch_result(char *row, int vectors) {
    TW_SETTLE(row);
    TW_UNROLLED_FOR (line, (vectors * VECTOR_BYTES + TW_CACHE_LINE - 1) / TW_CACHE_LINE)
        __builtin_prefetch(row + line * TW_CACHE_LINE, 1);
}

#endif
