/* GEMM on small or thin operands, which are read where they are: see dense.h for the three forms.
 * Each register tile has a function of its own, which also loops over the batch. */
#include "base/sizes.h"
#include "kernel/dense/dense.h"
#include "kernel/dense/tiles.h"
#include "kernel/dense/transpose.h"
#include "simd/pieces.h"

enum { A, B, C };

tw_gemm_kernel TW_SYMBOL(tw_gemm_lanes), TW_SYMBOL(tw_gemm_tiles), TW_SYMBOL(tw_gemm_dots);

/* It is volatile, and so read for each tile, or GCC would spill an accumulator to keep its vectors
 * and masks. */
typedef struct {
    real alpha, beta;
    int edge;
} epilogue;

/* 0 < count <= LANES. Where loads have masks, they cost less than a branch. */
TW_INLINE vec load_edge(const char *p, int count) {
    return VECTOR_BYTES >= 32 ? vec_load_part(p, count) : vec_load_up_to(p, count);
}

TW_INLINE void store_edge(char *p, int count, vec x) {
    if (VECTOR_BYTES >= 64)
        vec_store_part(p, count, x);
    else
        vec_store_up_to(p, count, x);
}

/* ---- A matrix in each lane ---- */

TW_INLINE void lane_block(const tw_gemm_args *g, int64_t i, int64_t j, int height, int width) {
    const tw_gemm_operand a = g->x[A], b = g->x[B], c = g->x[C];
    const volatile epilogue e = {(real)g->alpha, (real)g->beta, LANES};
    const bool reads = g->beta != 0;
    for (int64_t item = 0, count = g->count, depth = g->k; item < count; item++) {
        const vec *left = (const vec *)(a.data + item * a.item) + i;
        const char *right = b.data + item * b.item + j * b.column;
        tile_acc acc;
        tile_load(NULL, height, width, acc);
        for (int64_t k = 0; TW_HOT(k < depth); k++, right += VECTOR_BYTES) {
            vec of_b[LANE_BLOCK];
            TW_UNROLLED_FOR (v, width)
                of_b[v] = vec_keep(vec_load(right + v * b.column));
            TW_UNROLLED_FOR (r, height) {
                const vec of_a = vec_keep(left[r]);
                TW_UNROLLED_FOR (v, width)
                    acc[r][v] = vec_fma(of_a, of_b[v], acc[r][v]);
            }
            left = (const vec *)((const char *)left + a.column);
        }
        const vec alpha = vec_splat(e.alpha), beta = vec_splat(e.beta);
        TW_UNROLLED_FOR (v, width) {
            vec *to = (vec *)(c.data + item * c.item + (j + v) * c.column) + i;
            TW_UNROLLED_FOR (r, height)
                to[r] = vec_fma(alpha, acc[r][v], beta * (reads ? vec_load(to + r) : vec_zero()));
        }
    }
}

void TW_SYMBOL(tw_gemm_lanes)(const tw_gemm_args *g) {
    for (int64_t j = 0; j < g->n; j += LANE_BLOCK)
        for (int64_t i = 0; i < g->m; i += LANE_BLOCK) {
            const int64_t height = tw_min(LANE_BLOCK, g->m - i),
                          width = tw_min(LANE_BLOCK, g->n - j);
            TW_UNROLLED_FOR (h, LANE_BLOCK)
                TW_UNROLLED_FOR (w, LANE_BLOCK)
                    if (height == h + 1 && width == w + 1)
                        lane_block(g, i, j, h + 1, w + 1);
        }
}

/* ---- Register tiles ---- */

/* Some rows of one strip of C. Its last vector has `edge` lanes. */
typedef struct {
    int64_t first, end, column;
    int edge;
} strip;

/* Without mask registers, a mask would crowd out an accumulator. A last vector that has a neighbour
 * is then loaded whole. A packed B is padded for that, and in the caller's it steps back. */
TW_INLINE bool loads_whole(int vectors) {
    return VECTOR_BYTES < 64 && vectors > 1;
}

/* In bytes. */
TW_INLINE int64_t step_back(const tw_gemm_args *g, int edge, int vectors) {
    return loads_whole(vectors) && g->x[B].column == VECTOR_BYTES ? (LANES - edge) * REAL_BYTES : 0;
}

/* A row is read before any of it is written, as its last vector may overlap. */
TW_INLINE void store_tile(char *c, int64_t stride, int edge, int64_t back, int rows, int vectors,
                          vec alpha, const vec *beta, tile_acc acc) {
    const int last = vectors - 1, lanes = back ? LANES : edge;
    TW_UNROLLED_FOR (r, rows) {
        char *end = c + last * VECTOR_BYTES - back;
        vec of_end = alpha * acc[r][last];
        if (beta)
            of_end = vec_fma(*beta, load_edge(end, lanes), of_end);
        TW_UNROLLED_FOR (v, last) {
            vec x = alpha * acc[r][v];
            if (beta)
                x = vec_fma(*beta, vec_load(c + v * VECTOR_BYTES), x);
            vec_store(c + v * VECTOR_BYTES, x);
        }
        store_edge(end, lanes, of_end);
        c += stride;
        TW_SETTLE(c);
    }
}

/* Four rows of A share a pointer, so that the loop keeps all of its own in registers. */
TW_INLINE void multiply_tile(const char *a, const char *b, const tw_gemm_args *g, int edge,
                             int rows, int vectors, tile_acc acc) {
    const int64_t a_row = g->x[A].row, a_column = g->x[A].column;
    const int64_t b_row = g->x[B].row, b_vector = g->x[B].column;
    const int64_t last = (vectors - 1) * b_vector - step_back(g, edge, vectors);
    const char *lower = rows > 4 ? a + 4 * a_row : a;
    tile_load(NULL, rows, vectors, acc);
    for (int64_t left = g->k; TW_HOT(left > 0);
         left--, a += a_column, lower += a_column, b += b_row) {
        const char *lefts[TILE_MOST_ROWS];
        vec right[TW_SLABS_AT_ONCE];
        TW_SETTLE(a);
        if (rows > 4)
            TW_SETTLE(lower);
        TW_UNROLLED_FOR (r, rows)
            lefts[r] = (r < 4 ? a : lower) + r % 4 * a_row;
        TW_UNROLLED_FOR (v, vectors - 1)
            right[v] = vec_keep(vec_load(b + v * b_vector));
        right[vectors - 1] =
            vec_keep(loads_whole(vectors) ? vec_load(b + last) : load_edge(b + last, edge));
        tile_add(lefts, 0, right, rows, vectors, acc);
    }
}

TW_INLINE void run_strip(const tw_gemm_args *given, strip s, int rows, int vectors) {
    const tw_gemm_args g = *given;
    const volatile epilogue e = {(real)g.alpha, (real)g.beta, s.edge};
    const int64_t back = step_back(&g, s.edge, vectors);
    const char *a = g.x[A].data, *b = g.x[B].data + s.column / LANES * g.x[B].column;
    char *c = g.x[C].data + s.column * REAL_BYTES;
    for (int64_t item = 0; item < g.count;
         item++, a += g.x[A].item, b += g.x[B].item, c += g.x[C].item)
        for (int64_t i = s.first; i < s.end; i += rows) {
            tile_acc acc;
            multiply_tile(a + i * g.x[A].row, b, &g, s.edge, rows, vectors, acc);
            const vec alpha = vec_splat(e.alpha), beta = vec_splat(e.beta);
            char *to = c + i * g.x[C].row;
            if (g.beta == 0)
                store_tile(to, g.x[C].row, s.edge, back, rows, vectors, alpha, NULL, acc);
            else
                store_tile(to, g.x[C].row, e.edge, back, rows, vectors, alpha, &beta, acc);
        }
}

#define DEFINE_STRIP(rows, vectors)                                                                \
    static void strip_##rows##x##vectors(const tw_gemm_args *g, const strip *s) {                  \
        if ((rows) <= TILE_POINTERS(vectors))                                                      \
            run_strip(g, *s, rows, vectors);                                                       \
    }
#define LIST_STRIP(rows, vectors) strip_##rows##x##vectors,
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3)
EACH_TILE(DEFINE_STRIP)

/* Tiles are as even as can be: four vectors go as two and two, and nine rows as five and four. */
void TW_SYMBOL(tw_gemm_tiles)(const tw_gemm_args *g) {
    static void (*const strips[])(const tw_gemm_args *, const strip *) = {EACH_TILE(LIST_STRIP)};
    int64_t column = 0;
    /* The strips of one short, wide product go as a batch, which spares a call for each. */
    if (g->count == 1 && g->m && g->m <= TILE_POINTERS(TW_SLABS_AT_ONCE) && g->n / LANES >= 8) {
        tw_gemm_args batch = *g;
        batch.count = (g->n / LANES - 2) / TW_SLABS_AT_ONCE;
        batch.x[A].item = 0;
        batch.x[B].item = TW_SLABS_AT_ONCE * g->x[B].column;
        batch.x[C].item = (int64_t)TW_SLABS_AT_ONCE * VECTOR_BYTES;
        strips[8 * (TW_SLABS_AT_ONCE - 1) + g->m - 1](&batch, &(strip){0, g->m, 0, LANES});
        column = batch.count * TW_SLABS_AT_ONCE * LANES;
    }
    for (int64_t vectors; g->m && column < g->n; column += vectors * LANES) {
        const int64_t left = tw_ceil_div(g->n - column, LANES);
        vectors = left == 4 ? 2 : tw_min(left, TW_SLABS_AT_ONCE);
        const int64_t rows = g->m <= TILE_POINTERS(vectors)
                                 ? g->m
                                 : tw_ceil_div(g->m, tw_ceil_div(g->m, TILE_POINTERS(vectors)));
        const int64_t ragged = rows == g->m ? 0 : g->m % rows;
        const int edge = (int)tw_min(LANES, g->n - column - (vectors - 1) * LANES);
        strips[8 * (vectors - 1) + rows - 1](g, &(strip){0, g->m - ragged, column, edge});
        if (ragged)
            strips[8 * (vectors - 1) + ragged - 1](g, &(strip){g->m - ragged, g->m, column, edge});
    }
}

/* ---- Dot products ---- */

enum { DOT_ROWS = 4, DOT_COLUMNS = VECTOR_REGISTERS / 8 };

/* `lanes` is LANES, or those of the last vector. */
TW_INLINE void add_dots(const char *const *rows, const char *b, int64_t b_column, int64_t at,
                        int lanes, int width, tile_acc acc) {
    vec of_a[DOT_ROWS];
    TW_UNROLLED_FOR (r, DOT_ROWS) {
        of_a[r] = vec_load_up_to(rows[r] + at, lanes);
        if (width > 1)
            of_a[r] = vec_keep(of_a[r]);
    }
    TW_UNROLLED_FOR (j, width) {
        const vec of_b = vec_keep(vec_load_up_to(b + j * b_column + at, lanes));
        TW_UNROLLED_FOR (r, DOT_ROWS)
            acc[j][r] = vec_fma(of_a[r], of_b, acc[j][r]);
    }
}

/* Adds the lanes of DOT_ROWS accumulators, and stores the first `count` sums. */
TW_INLINE void store_dots(const tw_gemm_args *g, const vec *acc, int64_t count, char *to) {
    const int64_t stride = g->x[C].row;
    TW_UNROLLED_FOR (i, DOT_ROWS / PIECE_LANES) {
        piece x = vec_add_pieces(vec_add_within_pieces(acc + i * PIECE_LANES)) * (real)g->alpha;
        if (stride == REAL_BYTES && count >= PIECE_LANES) {
            if (g->beta != 0)
                x += piece_load(to) * (real)g->beta;
            memcpy(to, &x, sizeof x);
        } else {
            for (int r = 0; r < PIECE_LANES && r < count; r++) {
                const real old = g->beta != 0 ? real_load(to + r * stride) * (real)g->beta : 0;
                memcpy(to + r * stride, &(real){x[r] + old}, sizeof(real));
            }
        }
        if ((count -= PIECE_LANES) <= 0)
            return;
        to += PIECE_LANES * stride;
    }
}

/* Rows `first` to `end` of `width` columns of C. Rows past the end repeat the last. */
TW_INLINE void dot_strip(const tw_gemm_args *g, const char *a, const char *b, char *c,
                         int64_t first, int64_t end, int width) {
    const int64_t whole = g->k / LANES * VECTOR_BYTES, b_column = g->x[B].column;
    const int rest = (int)(g->k % LANES);
    for (int64_t i = first; i < end; i += DOT_ROWS) {
        const char *rows[DOT_ROWS];
        tile_acc acc;
        TW_UNROLLED_FOR (r, DOT_ROWS)
            rows[r] = a + tw_min(i + r, end - 1) * g->x[A].row;
        tile_load(NULL, width, DOT_ROWS, acc);
        for (int64_t at = 0; TW_HOT(at < whole); at += VECTOR_BYTES)
            add_dots(rows, b, b_column, at, LANES, width, acc);
        if (rest)
            add_dots(rows, b, b_column, whole, rest, width, acc);
        TW_UNROLLED_FOR (j, width)
            store_dots(g, acc[j], end - i, c + i * g->x[C].row + j * g->x[C].column);
    }
}

/* A few of A's rows stay in the first cache while they meet all of B. */
void TW_SYMBOL(tw_gemm_dots)(const tw_gemm_args *given) {
    const tw_gemm_args g = *given;
    const int64_t block = g.n > DOT_COLUMNS ? 2 * (int64_t)DOT_ROWS : g.m;
    for (int64_t item = 0; item < g.count; item++)
        for (int64_t i = 0; i < g.m; i += block)
            for (int64_t j = 0; j < g.n; j += DOT_COLUMNS)
                TW_UNROLLED_FOR (less, DOT_COLUMNS)
                    if (tw_min(g.n - j, DOT_COLUMNS) == DOT_COLUMNS - less)
                        dot_strip(&g, g.x[A].data + item * g.x[A].item,
                                  g.x[B].data + item * g.x[B].item + j * g.x[B].column,
                                  g.x[C].data + item * g.x[C].item + j * g.x[C].column, i,
                                  tw_min(i + block, g.m), DOT_COLUMNS - less);
}
