/* Neighbour aggregation and its gradients. A panel of the output row stays in registers while the
 * far rows are gathered, so no message is ever stored. */
#include "kernel/attention/softmax.h"
#include "kernel/graph/rows.h"

/* In vectors. Peaks and shares keep two registers for each. */
enum { WIDE_PANEL = 8, PANEL = 4 };

typedef struct {
    int vectors, last; /* and the lanes of the last one */
} panel;

TW_INLINE vec load_in(panel p, const char *row, int v) {
    row += v * VECTOR_BYTES;
    return v < p.vectors - 1 ? vec_load(row) : load_lanes(row, p.last);
}

TW_INLINE void store_in(panel p, char *row, int v, vec x) {
    vec_store_up_to(row + v * VECTOR_BYTES, v < p.vectors - 1 ? LANES : p.last, x);
}

/* A NaN in either comes through. */
TW_INLINE vec greater_of(vec term, vec greatest) {
    /* NOLINTNEXTLINE(misc-redundant-expression): true for NaN */
    return (vec)((vec_bits)vec_max(term, greatest) | (vec_bits)(term != term));
}

TW_INLINE vec one_where_equal(vec a, vec b) {
    return (vec)((vec_bits)vec_splat(1) & (vec_bits)(a == b));
}

/* `other` counts the ties of a peak, or holds the near row for shares. */
TW_INLINE void take_term(tw_gather_op op, panel p, int v, vec weight, const char *far,
                         int64_t row_bytes, vec *result, vec *other) {
    const vec x = load_in(p, far, v);
    if (op == TW_GATHER_SUM) {
        *result = vec_fma(weight, x, *result);
    } else if (op == TW_GATHER_SHARES) {
        *result = vec_fma(one_where_equal(weight * *other, x) * weight,
                          load_in(p, far + row_bytes, v), *result);
    } else {
        const vec term = weight * x;
        if (op == TW_GATHER_PEAKS)
            *other = choose((vec_bits)(term > *result), vec_splat(1),
                            *other + one_where_equal(term, *result));
        *result = greater_of(term, *result);
    }
}

/* As in PyTorch's scatter_reduce, the zero that an output starts from ties with a peak of zero, and
 * nothing reaches a NaN. */
TW_INLINE vec share_of_peak(vec gradient, vec peak, vec ties) {
    return gradient / (ties * one_where_equal(peak, peak) + one_where_equal(peak, vec_zero()));
}

TW_INLINE void gather_panel(const tw_gather_args *args, int64_t column, tw_gather_op op,
                            int vectors) {
    const tw_gather_args a = *args;
    const panel p = {vectors, (int)tw_min(LANES, a.width - column - (vectors - 1) * LANES)};
    const int64_t at = column * REAL_BYTES, row_bytes = a.width * REAL_BYTES;
    const tw_rows far = {a.far.data + at, a.far.stride};
    const bool compares = op == TW_GATHER_MAX || op == TW_GATHER_PEAKS;
    const char *weights = a.weights;
    for (int64_t row = a.edges.first, e = a.edges.pointers[row]; row < a.edges.end; row++) {
        const int64_t end = a.edges.pointers[row + 1], count = end - e;
        vec results[WIDE_PANEL], others[WIDE_PANEL];
        TW_UNROLLED_FOR (v, vectors) {
            results[v] = vec_splat(compares && count ? (real)-INFINITY : 0);
            others[v] =
                op == TW_GATHER_SHARES ? load_in(p, tw_row(a.near, row) + at, v) : vec_zero();
        }
        for (; TW_HOT(e < end); e++, weights += a.entry_step) {
            const int64_t node = a.edges.indices[e];
            const vec weight = vec_splat(real_load(weights + node * a.node_step));
            if (a.edges.prefetch) {
                const char *ahead = tw_row(far, node_ahead(&a.edges, e));
                prefetch_bytes(ahead, vectors * VECTOR_BYTES);
                if (op == TW_GATHER_SHARES)
                    prefetch_bytes(ahead + row_bytes, vectors * VECTOR_BYTES);
            }
            TW_UNROLLED_FOR (v, vectors)
                take_term(op, p, v, weight, tw_row(far, node), row_bytes, &results[v], &others[v]);
        }
        char *out = tw_row(a.out, row) + at;
        const vec scale = vec_splat(count ? real_load(tw_row(a.scales, row)) : 1);
        TW_UNROLLED_FOR (v, vectors) {
            if (op == TW_GATHER_PEAKS) {
                const vec gradient = load_in(p, tw_row(a.near, row) + at, v);
                store_in(p, out, v, results[v]);
                store_in(p, out + row_bytes, v, share_of_peak(gradient, results[v], others[v]));
            } else if (op == TW_GATHER_SUM && a.op == TW_GATHER_MEAN) {
                store_in(p, out, v, results[v] / vec_splat((real)tw_max(count, 1)));
            } else {
                store_in(p, out, v, results[v] * scale);
            }
        }
    }
}

/* A function for each panel, so that each gets its own register allocation. */
#define BODY(OP, vectors)                                                                          \
    static void OP##_##vectors(const tw_gather_args *a, int64_t column) {                          \
        gather_panel(a, column, TW_GATHER_##OP, vectors);                                          \
    }
#define BODIES(OP) BODY(OP, 1) BODY(OP, 2) BODY(OP, 4)
BODIES(SUM)
BODY(SUM, 3)
BODY(SUM, 8)
BODIES(MAX)
BODY(MAX, 8)
BODIES(PEAKS)
BODIES(SHARES)

void TW_SYMBOL(tw_gather)(const tw_gather_args *a) {
    static void (*const bodies[][WIDE_PANEL + 1])(const tw_gather_args *, int64_t) = {
        [TW_GATHER_SUM] = {NULL, SUM_1, SUM_2, SUM_3, SUM_4, [WIDE_PANEL] = SUM_8},
        [TW_GATHER_MAX] = {NULL, MAX_1, MAX_2, [PANEL] = MAX_4, [WIDE_PANEL] = MAX_8},
        [TW_GATHER_PEAKS] = {NULL, PEAKS_1, PEAKS_2, [PANEL] = PEAKS_4},
        [TW_GATHER_SHARES] = {NULL, SHARES_1, SHARES_2, [PANEL] = SHARES_4}};
    const tw_gather_op op = a->op == TW_GATHER_MEAN ? TW_GATHER_SUM : a->op;
    for (int64_t column = 0, vectors; column < a->width; column += vectors * LANES) {
        vectors = tw_min(tw_ceil_div(a->width - column, LANES), WIDE_PANEL);
        while (!bodies[op][vectors])
            vectors--;
        bodies[op][vectors](a, column);
    }
}

void TW_SYMBOL(tw_sample)(const tw_gather_args *args) {
    const tw_gather_args a = *args;
    const int64_t first = a.edges.pointers[a.edges.first], row_bytes = a.width * REAL_BYTES;
    for (int64_t row = a.edges.first, e = first; row < a.edges.end; row++) {
        const real scale = real_load(tw_row(a.scales, row));
        for (const char *near = tw_row(a.near, row); e < a.edges.pointers[row + 1]; e++) {
            const int64_t node = a.edges.indices[e];
            const vec weight =
                vec_splat(real_load(a.weights + (e - first) * a.entry_step + node * a.node_step));
            if (a.edges.prefetch)
                prefetch_bytes(tw_row(a.far, node_ahead(&a.edges, e)), row_bytes);
            vec sum = vec_zero();
            for (int64_t at = 0, left = a.width; left > 0; at += VECTOR_BYTES, left -= LANES) {
                const vec x = vec_load_up_to(tw_row(a.far, node) + at, left);
                vec by = vec_load_up_to(near + at, left);
                if (a.op == TW_GATHER_SHARES)
                    by = one_where_equal(weight * x, by) *
                         vec_load_up_to(near + row_bytes + at, left);
                sum = vec_fma(x, by, sum);
            }
            *(real *)tw_row(a.out, e - first) = across_lanes(sum, false)[0] * scale;
        }
    }
}
