/* Quantizing B as it is packed: each column's range, with 0 in it, is spread over 0 to 255. No step
 * is fused, so that every instruction set gives the same bytes. */
#ifndef TW_KERNEL_INT8_QUANTIZE_H
#define TW_KERNEL_INT8_QUANTIZE_H

#include <float.h>

#include "kernel/describe.h"
#include "simd/dot.h"

/* A strip's rows are too short, and too far apart, for hardware prefetchers. */
enum { STRIP_VECTORS = 4, ROWS_AHEAD = 12 };
_Static_assert(STRIP_VECTORS *LANES <= TW_MOST_INT8_STRIP, "a strip's ranges fit");

/* Adding it rounds to an integer, which is then in the sum's low bits. */
#define ROUNDER 0x1.8p23F

/* Vector v of a row, or zeros past its end. With `whole`, the strip has all its vectors. */
TW_INLINE vec load_columns(const char *row, int v, int64_t columns, bool whole) {
    if (whole)
        return vec_load(row + v * VECTOR_BYTES);
    return v * LANES < columns ? vec_load_up_to(row + v * VECTOR_BYTES, columns - v * LANES)
                               : vec_zero();
}

/* x * 0 is a zero, unless x is Inf or NaN. Such sums make `high` NaN, and keep it so. */
TW_INLINE void extend_each(const tw_float_strip from, int64_t rows, tw_column_ranges *ranges,
                           bool whole) {
    vec low[STRIP_VECTORS], high[STRIP_VECTORS], poison[STRIP_VECTORS];
    TW_UNROLLED_FOR (v, STRIP_VECTORS) {
        low[v] = vec_load(&ranges->low[v * LANES]);
        high[v] = vec_load(&ranges->high[v * LANES]);
        poison[v] = high[v] * vec_zero();
    }
    for (int64_t i = 0; i < rows; i++) {
        if (whole && i + ROWS_AHEAD < rows)
            prefetch_row(from.data + (i + ROWS_AHEAD) * from.row_stride, STRIP_VECTORS);
        TW_UNROLLED_FOR (v, STRIP_VECTORS) {
            const vec x = load_columns(from.data + i * from.row_stride, v, from.columns, whole);
            low[v] = vec_min(low[v], x);
            high[v] = vec_max(high[v], x);
            poison[v] = vec_fma(x, vec_zero(), poison[v]);
        }
    }
    TW_UNROLLED_FOR (v, STRIP_VECTORS) {
        vec_store(&ranges->low[v * LANES], low[v]);
        vec_store(&ranges->high[v * LANES], high[v] + poison[v]);
    }
}

static void extend_ranges(const tw_float_strip *from, int64_t rows, tw_column_ranges *ranges) {
    if (from->columns == STRIP_VECTORS * LANES)
        extend_each(*from, rows, ranges, true);
    else
        extend_each(*from, rows, ranges, false);
}

/* The ends are divided separately, as their difference may overflow. */
static void choose_scales(tw_column_ranges *ranges, int64_t columns, float *scales,
                          int32_t *zeros) {
    const vec steps = vec_splat(UINT8_MAX), rounder = vec_splat(ROUNDER);
    for (int64_t j = 0; j < columns; j += LANES) {
        const vec low = vec_load(&ranges->low[j]), high = vec_load(&ranges->high[j]);
        const vec scale = vec_max(vec_splat(FLT_MIN), high / steps - low / steps);
        const vec inverse = vec_splat(1) / scale, zero = rounder - low * inverse;
        vec_store(&ranges->inverse[j], inverse);
        vec_store(&ranges->zero[j], zero - rounder);
        vec_store(&scales[j], scale);
        vec_store(&zeros[j], (vec)(((vec_bits)zero & UINT8_MAX) - DOT_OFFSET));
    }
}

/* Moves a word's low byte to the t-th place in memory. */
TW_INLINE vec_bits to_place(vec_bits x, int t) {
    return x << 8 * (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? TW_DOT_TERMS - 1 - t : t);
}

/* The rounder's own bits are known, so one constant clears them and applies the offset. Only the
 * top of a range can round out of it. */
TW_INLINE void quantize_each(const tw_quantize_args q, int run, bool whole) {
    const vec rounder = vec_splat(ROUNDER), top = vec_splat(ROUNDER + UINT8_MAX);
    vec inverse[STRIP_VECTORS], zero[STRIP_VECTORS];
    vec_bits constant = {0};
    TW_UNROLLED_FOR (t, TW_DOT_TERMS)
        constant ^= to_place((vec_bits)rounder ^ DOT_OFFSET, t);
    TW_UNROLLED_FOR (v, STRIP_VECTORS) {
        inverse[v] = vec_load(&q.ranges->inverse[v * LANES]);
        zero[v] = vec_load(&q.ranges->zero[v * LANES]) + rounder;
    }
    char *to = q.to;
    for (int64_t i = 0; i < q.count; i += TW_DOT_TERMS, to += TW_DOT_TERMS / run * q.to_row) {
        vec words[STRIP_VECTORS] = {0};
        TW_UNROLLED_FOR (v, STRIP_VECTORS) {
            if (!whole && v * LANES >= q.from.columns)
                break;
            vec_bits bits = constant;
            TW_UNROLLED_FOR (t, TW_DOT_TERMS) {
                const char *row = q.from.data + q.rows[i + t] * q.from.row_stride;
                const vec x = load_columns(row, v, q.from.columns, whole);
                bits ^= to_place((vec_bits)vec_min(top, x * inverse[v] + zero[v]), t);
            }
            words[v] = (vec)bits;
            if (run > 1)
                vec_store(to + v * VECTOR_BYTES, words[v]);
        }
        if (run > 1)
            continue;
        /* Interleaving three times changes nothing, and the microkernel does the third. */
        vec_interleave(words);
        vec_interleave(words);
        TW_UNROLLED_FOR (t, TW_DOT_TERMS)
            vec_store(to + t * q.to_row, words[t]);
    }
}

static void quantize(const tw_quantize_args *q) {
    if (q->from.columns < STRIP_VECTORS * LANES)
        quantize_each(*q, q->run, false);
    else if (q->run == 1)
        quantize_each(*q, 1, true);
    else
        quantize_each(*q, TW_DOT_TERMS, true);
}

#endif
