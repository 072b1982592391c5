/* GEMM on small or thin operands, which are read where they are: see dense.h for the three forms.
 * Each register tile has a function of its own, which also loops over the batch. */
#include "base/sizes.h"
#include "kernel/dense/dense.h"
#include "kernel/dense/tiles.h"
#include "kernel/dense/transpose.h"

enum { A, B, C };

tw_gemm_kernel TW_SYMBOL(tw_gemm_lanes), TW_SYMBOL(tw_gemm_tiles), TW_SYMBOL(tw_gemm_dots);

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
    const vec alpha = vec_splat((real)g->alpha), beta = vec_splat((real)g->beta);
    const bool reads = g->beta != 0;
    for (int64_t item = 0, count = g->count, depth = g->k; item < count; item++) {
        const vec *left = (const vec *)(a.data + item * a.item) + i;
        const char *right = b.data + item * b.item + j * b.column;
        tile_acc acc;
        tile_load(NULL, height, width, acc);
        for (int64_t k = 0; k < depth; k++, right += VECTOR_BYTES) {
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

TW_INLINE void store_tile(char *c, int64_t stride, int edge, int rows, int vectors, vec alpha,
                          const vec *beta, tile_acc acc) {
    TW_UNROLLED_FOR (r, rows) {
        TW_UNROLLED_FOR (v, vectors) {
            char *to = c + v * VECTOR_BYTES;
            const bool last = v == vectors - 1;
            vec x = alpha * acc[r][v];
            if (beta)
                x = vec_fma(*beta, last ? load_edge(to, edge) : vec_load(to), x);
            if (last)
                store_edge(to, edge, x);
            else
                vec_store(to, x);
        }
        c += stride;
        TW_SETTLE(c);
    }
}

/* Four rows of A share a pointer, so that the loop keeps all of its own in registers. */
TW_INLINE void multiply_tile(const char *a, const char *b, const tw_gemm_args *g, int edge,
                             int rows, int vectors, tile_acc acc) {
    const int64_t a_row = g->x[A].row, a_column = g->x[A].column;
    const int64_t b_row = g->x[B].row, b_vector = g->x[B].column;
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
        TW_UNROLLED_FOR (v, vectors)
            right[v] = vec_keep(v == vectors - 1 ? load_edge(b + v * b_vector, edge)
                                                 : vec_load(b + v * b_vector));
        tile_add(lefts, 0, right, rows, vectors, acc);
    }
}

TW_INLINE void run_strip(const tw_gemm_args *given, strip s, int rows, int vectors) {
    const tw_gemm_args g = *given;
    const vec alpha = vec_splat((real)g.alpha), beta = vec_splat((real)g.beta);
    const char *a = g.x[A].data, *b = g.x[B].data + s.column / LANES * g.x[B].column;
    char *c = g.x[C].data + s.column * REAL_BYTES;
    for (int64_t item = 0; item < g.count;
         item++, a += g.x[A].item, b += g.x[B].item, c += g.x[C].item)
        for (int64_t i = s.first; i < s.end; i += rows) {
            tile_acc acc;
            multiply_tile(a + i * g.x[A].row, b, &g, s.edge, rows, vectors, acc);
            if (g.beta == 0)
                store_tile(c + i * g.x[C].row, g.x[C].row, s.edge, rows, vectors, alpha, NULL, acc);
            else
                store_tile(c + i * g.x[C].row, g.x[C].row, s.edge, rows, vectors, alpha, &beta,
                           acc);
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
    for (int64_t column = 0, vectors; g->m && column < g->n; column += vectors * LANES) {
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

enum { DOT_ROWS = LANES < 4 ? LANES : 4 };

/* Lane r is the product of x and row r, for r < count. A transposition adds each row's lanes. */
static vec dot_products(const char *a, int64_t stride, int64_t count, const char *x,
                        int64_t depth) {
    const int64_t whole = depth / LANES * VECTOR_BYTES;
    const int rest = (int)(depth % LANES);
    vec partials[LANES], t[LANES];
    const char *vectors[LANES];
    for (int64_t first = 0; first < LANES; first += DOT_ROWS) {
        const char *rows[DOT_ROWS];
        vec acc[DOT_ROWS] = {0};
        TW_UNROLLED_FOR (r, DOT_ROWS)
            rows[r] = a + tw_min(first + r, count - 1) * stride;
        for (int64_t at = 0; first < count && at < whole; at += VECTOR_BYTES) {
            const vec of_x = vec_keep(vec_load(x + at));
            TW_UNROLLED_FOR (r, DOT_ROWS)
                acc[r] = vec_fma(vec_load(rows[r] + at), of_x, acc[r]);
        }
        if (first < count && rest)
            TW_UNROLLED_FOR (r, DOT_ROWS)
                acc[r] = vec_fma(vec_load_part(rows[r] + whole, rest),
                                 vec_load_part(x + whole, rest), acc[r]);
        TW_UNROLLED_FOR (r, DOT_ROWS)
            partials[first + r] = acc[r];
    }
    point_at_vectors(partials, vectors);
    vec_load_transposed(vectors, 0, t);
    TW_UNROLLED_FOR (level, __builtin_ctz(LANES))
        TW_UNROLLED_FOR (i, LANES >> (level + 1))
            t[i] += t[i + (LANES >> (level + 1))];
    return t[0];
}

void TW_SYMBOL(tw_gemm_dots)(const tw_gemm_args *g) {
    const tw_gemm_operand a = g->x[A], b = g->x[B], c = g->x[C];
    for (int64_t item = 0; item < g->count; item++)
        for (int64_t i = 0; i < g->m; i += LANES)
            for (int64_t j = 0; j < g->n; j++) {
                const int64_t count = tw_min(LANES, g->m - i);
                char *to = c.data + item * c.item + i * c.row + j * c.column;
                vec x =
                    (real)g->alpha * dot_products(a.data + item * a.item + i * a.row, a.row, count,
                                                  b.data + item * b.item + j * b.column, g->k);
                if (g->beta != 0)
                    x = vec_fma(vec_splat((real)g->beta), vec_load_strided(to, c.row, count), x);
                vec_store_strided(to, c.row, count, x);
            }
}
