/* GEMM on slabs, which subtracts: Cholesky's update. See dense.h for the layout. */
#ifndef TW_KERNEL_DENSE_UPDATE_H
#define TW_KERNEL_DENSE_UPDATE_H

#include "kernel/dense/dense.h"
#include "kernel/dense/tiles.h"

enum { SLAB_COLUMNS = LANES < TILE_ROWS(TW_SLABS_AT_ONCE) ? LANES : TILE_ROWS(TW_SLABS_AT_ONCE) };

/* Takes the first of some slabs. */
TW_INLINE char *next_slab(tw_slabs *slabs) {
    char *slab = slabs->first;
    slabs->first += slabs->pitch;
    slabs->pitch += slabs->growth;
    slabs->count--;
    return slab;
}

/* Accumulators start from zero, so the prefetch of C has the whole loop to complete. The loop is
 * not unrolled: the tile fills the registers, and GCC would then spill. */
TW_INLINE void gemm_slab_tile(char *const *slabs, int height, int64_t to, int64_t from,
                              int64_t depth, const char *other) {
    const char *lefts[SLAB_COLUMNS];
    tile_acc acc;
    tile_load(NULL, SLAB_COLUMNS, height, acc);
    TW_UNROLLED_FOR (s, height)
        TW_UNROLLED_FOR (line, (SLAB_COLUMNS * VECTOR_BYTES + 63) / 64)
            __builtin_prefetch(slabs[s] + to * VECTOR_BYTES + line * 64, 1, 3);
    for (int64_t k = from; k < from + depth; k++, other += VECTOR_BYTES) {
        vec of_slabs[TW_SLABS_AT_ONCE];
        TW_SETTLE(other);
        TW_UNROLLED_FOR (c, SLAB_COLUMNS)
            lefts[c] = other + c * REAL_BYTES;
        TW_UNROLLED_FOR (s, height)
            of_slabs[s] = vec_keep(vec_load(slabs[s] + k * VECTOR_BYTES));
        tile_add(lefts, 0, of_slabs, SLAB_COLUMNS, height, acc);
    }
    TW_UNROLLED_FOR (s, height)
        TW_UNROLLED_FOR (c, SLAB_COLUMNS)
            ((vec *)slabs[s])[to + c] -= acc[c][s];
}

/* Four slabs go as two and two, since one alone has a load for every FMA. */
static void gemm_slabs(const tw_slabs *given, int64_t to, int64_t width, int64_t from,
                       int64_t depth, const char *other) {
    for (tw_slabs rest = *given; depth && rest.count;) {
        const int64_t height = rest.count == 4                 ? 2
                               : rest.count < TW_SLABS_AT_ONCE ? rest.count
                                                               : TW_SLABS_AT_ONCE;
        char *slabs[TW_SLABS_AT_ONCE] = {0};
        for (int64_t s = 0; s < height; s++)
            slabs[s] = next_slab(&rest);
        for (int64_t c = 0; c < width; c += SLAB_COLUMNS)
            TW_UNROLLED_FOR (less, TW_SLABS_AT_ONCE)
                if (height == TW_SLABS_AT_ONCE - less)
                    gemm_slab_tile(slabs, TW_SLABS_AT_ONCE - less, to + c, from, depth,
                                   other + c * REAL_BYTES);
    }
}

#endif
