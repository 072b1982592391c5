/* Narrow products without gathers. A vector runs down a group's rows. At each step every row takes
 * its next entry if that lies in a *window* of a column of B, and one permutation hands each row
 * its element. The window then moves up to the row that lags most. */
#ifndef TW_KERNEL_SPMM_WINDOW_H
#define TW_KERNEL_SPMM_WINDOW_H

#include "base/sizes.h"
#include "kernel/spmm/narrow.h"

#ifdef VECTOR_HAS_PICK

enum { WINDOW_INDEX_BYTES = LANES + 2 };

TW_INLINE void window_step(const char *b, int64_t b_strip, const char *indices, const real *values,
                           int vectors, int width, vec *accumulators) {
    const char *window = b + *(const uint16_t *)(indices + LANES) * REAL_BYTES;
    const vec of_a = vec_load(values);
    TW_UNROLLED_FOR (j, width)
        accumulators[j] =
            vec_fma(of_a, vec_pick(window + j * b_strip, vectors, indices), accumulators[j]);
}

/* A run of groups, and how far its kernel has come. */
typedef struct {
    const uint32_t *next, *end; /* the steps of the groups that follow */
    const uint16_t *rows;
    const char *indices;
    const real *values;
    uint32_t left; /* steps, in the group at hand */
    vec sums[TW_WINDOW_COLUMNS];
} window_run;

TW_INLINE void window_enter(const tw_spmm_args *s, window_run *run, int64_t column, int width) {
    real tile[TW_WINDOW_COLUMNS * LANES];
    if (s->from)
        narrow_start(s, (narrow_shape){LANES, width, 1, LANES}, run->rows, column, tile);
    TW_UNROLLED_FOR (j, width)
        run->sums[j] = s->from ? vec_load(&tile[j * LANES]) : vec_zero();
    run->left = *run->next++;
}

/* Stores the group at hand, and is false if that was the last. */
TW_INLINE bool window_leave(const tw_spmm_args *s, window_run *run, int64_t column, int width) {
    real tile[TW_WINDOW_COLUMNS * LANES];
    TW_UNROLLED_FOR (j, width)
        vec_store(&tile[j * LANES], run->sums[j]);
    narrow_end(s, (narrow_shape){LANES, width, 1, LANES}, run->rows, column, tile);
    run->rows += LANES;
    if (run->next == run->end)
        return false;
    window_enter(s, run, column, width);
    return true;
}

TW_INLINE void window_advance(const tw_spmm_args *s, window_run *run, const char *b, int vectors,
                              int width) {
    window_step(b, s->b.strip_stride, run->indices, run->values, vectors, width, run->sums);
    run->indices += WINDOW_INDEX_BYTES;
    run->values += LANES;
}

/* One group's steps would wait for each FMA, so the groups are cut into two runs in lockstep. */
TW_INLINE void window_groups(const tw_spmm_args s, int64_t column, int vectors, int width) {
    const char *b = s.b.data + column * s.b.strip_stride;
    const uint32_t *steps = s.stream.steps;
    int64_t half = 0, before = 0;
    for (int64_t end = s.stream.groups, after = 0; s.stream.groups > 1 && half < end;)
        if (before <= after && half + 1 < s.stream.groups)
            before += steps[half++];
        else
            after += steps[--end];
    window_run first = {steps,           steps + half, s.stream.rows, s.stream.indices,
                        s.stream.values, .left = 0};
    window_run second = {first.end,
                         steps + s.stream.groups,
                         first.rows + half * LANES,
                         first.indices + before * WINDOW_INDEX_BYTES,
                         first.values + before * LANES,
                         .left = 0};
    window_enter(&s, &second, column, width);
    if (half)
        window_enter(&s, &first, column, width);
    for (bool both = half; both;) {
        const uint32_t common = first.left < second.left ? first.left : second.left;
        for (uint32_t step = 0; step < common; step++) {
            window_advance(&s, &first, b, vectors, width);
            window_advance(&s, &second, b, vectors, width);
        }
        first.left -= common;
        second.left -= common;
        if (!first.left)
            both = window_leave(&s, &first, column, width);
        else if (!(both = window_leave(&s, &second, column, width)))
            second = first;
    }
    do {
        for (; second.left; second.left--)
            window_advance(&s, &second, b, vectors, width);
    } while (window_leave(&s, &second, column, width));
}

TW_INLINE void window_sweep(const tw_spmm_args *sweep, int vectors) {
    for (int64_t column = 0; column < sweep->b.columns; column += TW_WINDOW_COLUMNS) {
        TW_UNROLLED_FOR (j, TW_WINDOW_COLUMNS)
            if (tw_min(sweep->b.columns - column, TW_WINDOW_COLUMNS) == j + 1)
                window_groups(*sweep, column, vectors, j + 1);
    }
}

#endif

#endif
