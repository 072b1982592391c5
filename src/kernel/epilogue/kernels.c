/* Stores a block of accumulators to C through the epilogue, where the microkernel could not write C
 * itself. Only whole vectors are loaded; their spare lanes are never stored. */
#include "kernel/epilogue/access.h"
#include "kernel/epilogue/activation.h"
#include "kernel/epilogue/apply.h"
#include "kernel/pack/convert.h"
#include "kernel/pack/prefetch.h"

/* A transposed store writes more streams at once than hardware prefetchers follow. */
enum { STORE_BYTES_AHEAD = 128 };

TW_INLINE void store_rows(const tw_store_args s, const real_epilogue f, int64_t c_column) {
    for (int64_t row = 0; row < s.rows; row++) {
        vec bias = bias_of_row(&f, row);
        if (c_column == REAL_BYTES && row + ROWS_AHEAD < s.rows)
            prefetch_reals_to_write(s.c + (row + ROWS_AHEAD) * s.c_row, s.columns);
        for (int64_t j = 0; j < s.columns; j += LANES)
            apply_epilogue(&f, vec_load(s.accumulators + row * s.accumulator_row + j * REAL_BYTES),
                           bias, s.c + row * s.c_row + j * c_column, c_column, s.columns - j);
    }
}

/* Transposes the tile of up to `height` rows and `width` columns at (row, column). */
TW_INLINE void load_tile(const tw_store_args *s, int64_t row, int64_t column, int64_t height,
                         int64_t width, vec tile[LANES]) {
    const char *rows[LANES];
    TW_UNROLLED_FOR (l, LANES)
        rows[l] = s->accumulators + (l < height ? row + l : row) * s->accumulator_row;
    if (s->accumulator_row == REAL_BYTES && width == 1) {
        TW_UNROLLED_FOR (l, LANES)
            tile[l] = vec_load(rows[0]);
    } else {
        vec_load_transposed(rows, column * REAL_BYTES, tile);
    }
}

/* A few columns are written so many rows at a time, while their next rows are prefetched. */
enum { RUN_ROWS = 8 * LANES };

/* Stores columns `first` to `end` of a tile. */
TW_INLINE void store_tile(const tw_store_args *s, const real_epilogue *f, int64_t row,
                          int64_t column, int64_t height, int first, int64_t end) {
    vec tile[LANES];
    load_tile(s, row, column, height, end, tile);
    char *c = s->c + row * REAL_BYTES + column * s->c_column;
    TW_UNROLLED_FOR (l, LANES)
        if (l >= first && l < end)
            __builtin_prefetch(c + l * s->c_column + RUN_ROWS * REAL_BYTES, 1);
    if (!s->epilogue) {
        TW_UNROLLED_FOR (l, LANES)
            if (l >= first && l < end)
                vec_store_up_to(c + l * s->c_column, height, tile[l]);
        return;
    }
    vec bias = f->bias ? vec_load_strided(f->bias + row * f->bias_stride, f->bias_stride, height)
                       : vec_zero();
    TW_UNROLLED_FOR (l, LANES)
        if (l >= first && l < end)
            apply_epilogue(f, tile[l], bias, c + l * s->c_column, REAL_BYTES, height);
}

/* C's columns are contiguous, as in the layout of torch.nn.Linear. They are often whole pages
 * apart, and then share the sets of L1, so no more of them are written at once than it has ways,
 * and fewer where a line takes several stores. */
TW_INLINE void store_transposed(const tw_store_args s, const real_epilogue f) {
    enum { STREAMS = LANES < VECTOR_BYTES / 8 ? LANES : VECTOR_BYTES / 8 };
    for (int64_t column = 0; column < s.columns; column += LANES) {
        const int64_t width = s.columns - column,
                      whole = width < LANES ? 0 : s.rows / LANES * LANES;
        for (int64_t run = 0; run < whole; run += RUN_ROWS) {
            TW_UNROLLED_FOR (i, LANES / STREAMS)
                for (int64_t row = run; row < tw_min(whole, run + RUN_ROWS); row += LANES)
                    store_tile(&s, &f, row, column, LANES, i * STREAMS, (i + 1L) * STREAMS);
        }
        for (int64_t row = whole; row < s.rows; row += LANES)
            store_tile(&s, &f, row, column, s.rows - row, 0, width);
    }
}

/* The whole epilogue on up to `count` elements of C from (row, column), which go down a column or
 * else along a row. `scale` includes alpha. */
typedef struct {
    tw_store_args s;
    real_epilogue f;
    tw_epilogue_operand scale, residual, gate;
    tw_activation activation;
    bool down;
} full_store;

TW_INLINE vec load_operand(const full_store *p, tw_epilogue_operand x, int64_t row, int64_t column,
                           int64_t count) {
    return load_elements(x.data + row * x.row + column * x.column, REAL_DTYPE,
                         p->down ? x.row : x.column, count);
}

TW_INLINE void store_full(const full_store *p, vec sum, vec scale, vec bias, int64_t row,
                          int64_t column, int64_t count) {
    char *c = p->s.c + row * p->s.c_row + column * p->s.c_column;
    const int64_t stride = p->down ? REAL_BYTES : p->s.c_column;
    vec x = vec_fma(scale, sum, bias);
    if (p->f.beta != 0)
        x = vec_fma(vec_splat(p->f.beta), load_elements(c, REAL_DTYPE, stride, count), x);
    if (p->residual.data)
        x += load_operand(p, p->residual, row, column, count);
    x = vec_min(vec_splat(p->f.max), vec_max(vec_splat(p->f.min), vec_activate(p->activation, x)));
    if (p->gate.data)
        x *= load_operand(p, p->gate, row, column, count);
    store_elements(c, REAL_DTYPE, stride, count, x);
}

TW_INLINE void prefetch_full_row(const full_store *p, int64_t row) {
    if (row >= p->s.rows || p->s.c_column != REAL_BYTES)
        return;
    prefetch_reals_to_write(p->s.c + row * p->s.c_row, p->s.columns);
    if (p->residual.data && p->residual.column == REAL_BYTES)
        prefetch_reals(p->residual.data + row * p->residual.row, p->s.columns);
}

TW_INLINE void store_full_rows(const full_store p) {
    for (int64_t row = 0; row < ROWS_AHEAD; row++)
        prefetch_full_row(&p, row);
    for (int64_t row = 0; row < p.s.rows; row++) {
        const char *sums = p.s.accumulators + row * p.s.accumulator_row;
        const vec bias = bias_of_row(&p.f, row);
        const vec scale =
            vec_splat(p.f.alpha * (p.scale.data ? real_load(p.scale.data + row * p.scale.row) : 1));
        prefetch_full_row(&p, row + ROWS_AHEAD);
        int64_t j = 0;
        for (; j + LANES <= p.s.columns; j += LANES)
            store_full(&p, vec_load(sums + j * REAL_BYTES), scale, bias, row, j, LANES);
        if (j < p.s.columns)
            store_full(&p, vec_load(sums + j * REAL_BYTES), scale, bias, row, j, p.s.columns - j);
    }
}

/* The assignments that change nothing make constants, which halves the usual loop. */
TW_INLINE void store_usual_rows(full_store p) {
    if (p.s.c_column == REAL_BYTES && p.f.beta == 0 && !p.gate.data &&
        (!p.residual.data || p.residual.column == REAL_BYTES)) {
        p.s.c_column = p.residual.column = REAL_BYTES, p.f.beta = 0, p.gate.data = NULL;
        store_full_rows(p);
    } else {
        store_full_rows(p);
    }
}

TW_INLINE void store_full_transposed(const full_store p) {
    const tw_epilogue_operand biases = {p.f.bias, p.f.bias_stride, 0};
    for (int64_t column = 0; column < p.s.columns; column += LANES) {
        for (int64_t row = 0; row < p.s.rows; row += LANES) {
            const int64_t height = p.s.rows - row, width = tw_min(LANES, p.s.columns - column);
            const vec bias = biases.data ? load_operand(&p, biases, row, 0, height) : vec_zero();
            vec scale = vec_splat(p.f.alpha);
            if (p.scale.data)
                scale *= load_operand(&p, p.scale, row, 0, height);
            vec tile[LANES];
            load_tile(&p.s, row, column, height, width, tile);
            for (int64_t l = 0; l < width; l++) {
                __builtin_prefetch(
                    p.s.c + row * REAL_BYTES + (column + l) * p.s.c_column + STORE_BYTES_AHEAD, 1);
                store_full(&p, tile[l], scale, bias, row, column + l, height);
            }
        }
    }
}

/* Each activation gets loops of its own, which keep its constants in registers. */
static void store_through_full(const tw_store_args *s) {
    const tw_epilogue_args *e = s->epilogue;
    TW_UNROLLED_FOR (activation, TW_SILU + 1) {
        if (activation != (int)e->activation)
            continue;
        const full_store p = {*s,
                              load_epilogue(e),
                              e->scale,
                              e->residual,
                              e->gate,
                              (tw_activation)activation,
                              s->c_row == REAL_BYTES};
        if (p.down)
            store_full_transposed(p);
        else
            store_usual_rows(p);
    }
}

static void store_reals(const tw_store_args *s) {
    if (s->epilogue && tw_needs_store_kernel(s->epilogue))
        store_through_full(s);
    else if (s->c_row == REAL_BYTES)
        store_transposed(*s, load_epilogue(s->epilogue));
    else if (s->c_column == REAL_BYTES)
        store_rows(*s, load_epilogue(s->epilogue), REAL_BYTES);
    else
        store_rows(*s, load_epilogue(s->epilogue), s->c_column);
}

enum { STAGED_LINES = 16, STAGED_LENGTH = 128 };

typedef real staging[STAGED_LINES][STAGED_LENGTH];

/* An operand's elements for a tile of C, widened into `to` in C's order. */
static tw_epilogue_operand stage(const tw_store_args *s, bool transposed, tw_epilogue_operand x,
                                 bool wanted, staging to) {
    for (int64_t i = 0; wanted && i < (transposed ? s->columns : s->rows); i++)
        widen_to_reals(x.data + i * (transposed ? x.column : x.row), s->dtype,
                       transposed ? x.row : x.column, transposed ? s->rows : s->columns,
                       (char *)to[i]);
    return (tw_epilogue_operand){wanted ? (char *)to : NULL,
                                 transposed ? REAL_BYTES : (int64_t)sizeof to[0],
                                 transposed ? (int64_t)sizeof to[0] : REAL_BYTES};
}

/* A tile of C in another type goes through a staging buffer in C's order, and is then rounded. */
static void store_staged(const tw_store_args *s, bool transposed) {
    _Alignas(VECTOR_BYTES) staging staged, residual, gate;
    _Alignas(VECTOR_BYTES) real bias[STAGED_LENGTH], scale[STAGED_LENGTH];
    tw_epilogue_args e = s->epilogue ? *s->epilogue : (tw_epilogue_args){0};
    if (e.bias) {
        widen_to_reals(e.bias, s->dtype, e.bias_stride, s->rows, (char *)bias);
        e.bias = (char *)bias;
        e.bias_stride = REAL_BYTES;
    }
    if (e.scale.data) {
        widen_to_reals(e.scale.data, s->dtype, e.scale.row, s->rows, (char *)scale);
        e.scale = (tw_epilogue_operand){(char *)scale, REAL_BYTES, 0};
    }
    e.residual = stage(s, transposed, e.residual, e.residual.data, residual);
    e.gate = stage(s, transposed, e.gate, e.gate.data, gate);
    const tw_epilogue_operand c = stage(
        s, transposed, (tw_epilogue_operand){s->c, s->c_row, s->c_column}, e.beta != 0, staged);
    store_reals(&(tw_store_args){s->accumulators, s->accumulator_row, s->rows, s->columns,
                                 (char *)staged, REAL_DTYPE, c.row, c.column,
                                 s->epilogue ? &e : NULL});
    for (int64_t i = 0; i < (transposed ? s->columns : s->rows); i++)
        round_reals((char *)staged[i], transposed ? s->rows : s->columns,
                    s->c + i * (transposed ? s->c_column : s->c_row), s->dtype,
                    transposed ? s->c_row : s->c_column);
}

static void store_rounded(const tw_store_args *s) {
    const bool transposed = s->c_row == (int64_t)tw_dtype_size(s->dtype);
    for (int64_t row = 0; !transposed && !s->epilogue && row < s->rows; row++)
        round_reals(s->accumulators + row * s->accumulator_row, s->columns, s->c + row * s->c_row,
                    s->dtype, s->c_column);
    const int64_t height = transposed ? STAGED_LENGTH : STAGED_LINES;
    const int64_t width = transposed ? STAGED_LINES : STAGED_LENGTH;
    for (int64_t row = 0; (transposed || s->epilogue) && row < s->rows; row += height) {
        for (int64_t column = 0; column < s->columns; column += width) {
            const tw_epilogue_args epilogue =
                s->epilogue ? tw_epilogue_at(s->epilogue, row, column) : (tw_epilogue_args){0};
            store_staged(
                &(tw_store_args){s->accumulators + row * s->accumulator_row + column * REAL_BYTES,
                                 s->accumulator_row, tw_min(height, s->rows - row),
                                 tw_min(width, s->columns - column),
                                 s->c + row * s->c_row + column * s->c_column, s->dtype, s->c_row,
                                 s->c_column, s->epilogue ? &epilogue : NULL},
                transposed);
        }
    }
}

void TW_SYMBOL(tw_store)(const tw_store_args *s) {
    (s->dtype == REAL_DTYPE ? store_reals : store_rounded)(s);
}
