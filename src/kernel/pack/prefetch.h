/* Short rows that lie far apart end before a hardware prefetcher has found them. */
#ifndef TW_KERNEL_PACK_PREFETCH_H
#define TW_KERNEL_PACK_PREFETCH_H

#include "base/sizes.h"
#include "simd/simd.h"

enum { ROWS_AHEAD = 16 };

TW_INLINE void prefetch_reals(const char *row, int64_t count) {
    for (int64_t at = 0; at < count * REAL_BYTES; at += TW_CACHE_LINE)
        __builtin_prefetch(row + at);
}

TW_INLINE void prefetch_reals_to_write(char *row, int64_t count) {
    for (int64_t at = 0; at < count * REAL_BYTES; at += TW_CACHE_LINE)
        __builtin_prefetch(row + at, 1);
}

#endif
