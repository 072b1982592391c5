/* Arithmetic on sizes. */
#ifndef TW_BASE_SIZES_H
#define TW_BASE_SIZES_H

#include <stdbool.h>
#include <stdint.h>

#define TW_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { TW_CACHE_LINE = 64, TW_PAGE = 4096 };

static inline int64_t tw_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t tw_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t tw_ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b != 0);
}

static inline int64_t tw_round_up(int64_t a, int64_t multiple) {
    return tw_ceil_div(a, multiple) * multiple;
}

/* Where part `i` begins when `total` is cut into `parts` as evenly as can be. */
static inline int64_t tw_share(int64_t total, int64_t parts, int64_t i) {
    return total / parts * i + total % parts * i / parts;
}

/* Likewise, when the cuts are on multiples of `grain`. */
static inline int64_t tw_cut(int64_t total, int64_t grain, int64_t parts, int64_t i) {
    return tw_min(total, grain * tw_share(tw_ceil_div(total, grain), parts, i));
}

/* False if the product overflows. */
static inline bool tw_multiply(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

#endif
