/* Any kernel's sweep, an entry at a time. It skips padding, so that an absent entry never meets Inf
 * or NaN, and it takes any strides of B. */
#ifndef TW_KERNEL_BODY_CAREFUL_H
#define TW_KERNEL_BODY_CAREFUL_H

#include "kernel/kernel.h"
#include "simd/simd.h"

static void careful_entry(const tw_sweep *s, real value, const char *b, char *sums) {
    for (int64_t begin = 0; begin < s->columns; begin += s->strip, b += s->b_strip) {
        int64_t width = s->columns - begin < s->strip ? s->columns - begin : s->strip;
        for (int64_t j = 0; j < width; j += LANES) {
            char *to = sums + (begin + j) * REAL_BYTES;
            vec of_b = vec_load_strided(b + j * s->b_column, s->b_column, width - j);
            vec_store_up_to(to, width - j,
                            vec_fma(vec_splat(value), of_b, vec_load_up_to(to, width - j)));
        }
    }
}

/* Only the direct family reads B where it lies. */
static void careful_samples(const tw_sweep *s) {
    const uint32_t *index = s->stream.indices;
    real *to = (real *)s->to;
    for (int64_t group = 0; group < s->stream.groups; group++) {
        const int64_t row = s->stream.rows[group];
        const char *x = s->from + (s->row_map ? s->row_map[row] : row) * s->from_row;
        for (const uint32_t *end = index + s->stream.steps[group]; index < end; index++, to++) {
            *to = 0;
            for (int64_t j = 0; j < s->columns; j++)
                *to += real_load(x + j * REAL_BYTES) *
                       real_load(s->b + *index * s->b_row + j * s->b_column);
        }
    }
}

static void careful_sweep(const tw_kernel *kernel, const tw_sweep *s) {
    if (kernel->samples) {
        careful_samples(s);
        return;
    }
    const tw_stream *stream = &s->stream;
    const int64_t height = kernel->rows;
    for (int64_t group = 0, first = 0; group < stream->groups; first += stream->steps[group++]) {
        for (int64_t r = 0; r < height && stream->rows[group * height + r] != TW_NO_ROW; r++) {
            int64_t row = stream->rows[group * height + r];
            char *sums = s->to + row * s->to_row;
            if (s->from)
                memmove(sums, s->from + row * s->from_row, (size_t)(s->columns * REAL_BYTES));
            else
                memset(sums, 0, (size_t)(s->columns * REAL_BYTES));
            for (int64_t step = first; step < first + stream->steps[group]; step++) {
                real value = ((const real *)stream->values)[step * height + r];
                if (value == 0 && signbit(value))
                    continue;
                const int64_t unit = kernel->family == TW_DIRECT ? s->b_row : kernel->index_unit;
                careful_entry(s, value, s->b + tw_index_at(kernel, stream, step, r) * unit, sums);
            }
        }
    }
}

#endif
