/* Dense products in register tiles, whose left operand is broadcast from memory, unpacked.
 * The right one is packed: for each step, `vectors` whole vectors. */
#ifndef TW_KERNEL_DENSE_TILES_H
#define TW_KERNEL_DENSE_TILES_H

#include "simd/simd.h"

enum { TILE_MOST_ROWS = 16, TILE_MOST_VECTORS = VECTOR_REGISTERS / 8 };

/* How many rows fill the registers, and how many of them can each have a pointer in a register. */
#define TILE_ROWS(vectors)                                                                         \
    ((vectors) == 1 ? VECTOR_REGISTERS / 2 : VECTOR_REGISTERS * 3 / 4 / (vectors))
#define TILE_POINTERS(vectors) (TILE_ROWS(vectors) < 8 ? TILE_ROWS(vectors) : 8)

typedef vec tile_acc[TILE_MOST_ROWS][4];
_Static_assert(TILE_ROWS(1) <= TILE_MOST_ROWS && TILE_MOST_VECTORS <= 4, "a tile fits tile_acc");

/* Row r has an element at lefts[r] + at. */
TW_INLINE void tile_add(const char *const *lefts, int64_t at, const vec *right, int rows,
                        int vectors, tile_acc acc) {
    TW_UNROLLED_FOR (r, rows) {
        const vec of_left = vec_splat(real_load(lefts[r] + at));
        TW_UNROLLED_FOR (v, vectors)
            acc[r][v] = vec_fma(of_left, right[v], acc[r][v]);
    }
}

TW_INLINE void tile_step(const char *const *lefts, int64_t at, const char *right, int rows,
                         int vectors, tile_acc acc) {
    vec of_right[TILE_MOST_VECTORS];
    TW_UNROLLED_FOR (v, vectors)
        of_right[v] = vec_keep(vec_load(right + v * VECTOR_BYTES));
    tile_add(lefts, at, of_right, rows, vectors, acc);
}

/* Of `rows` rows of whole vectors, one after another. */
TW_INLINE void tile_load(const char *from, int rows, int vectors, tile_acc acc) {
    TW_UNROLLED_FOR (r, rows)
        TW_UNROLLED_FOR (v, vectors)
            acc[r][v] = from ? vec_load(from + (r * vectors + v) * VECTOR_BYTES) : vec_zero();
}

TW_INLINE void tile_store(char *to, int64_t count, int rows, int vectors, tile_acc acc) {
    TW_UNROLLED_FOR (r, rows)
        TW_UNROLLED_FOR (v, vectors)
            if (r < count)
                vec_store(to + (r * vectors + v) * VECTOR_BYTES, acc[r][v]);
}

/* to[i][v] = the sum over d < depth of rows[i][d] * right[d][v], for i < count, where a row's
 * elements are `apart` bytes apart. `to` must hold whole tiles. With one vector the FMA loads the
 * left element itself, and stays fused on Intel's cores only if the rows' pointers move, not an
 * index. Wider tiles would spill if unrolled. */
TW_INLINE void dot_rows(const char *const *rows, int64_t apart, int64_t count, int64_t depth,
                        const char *right, int vectors, char *to) {
    enum { AT_ONCE = 4 };
    const int height = TILE_POINTERS(vectors);
    const int64_t step = (int64_t)vectors * VECTOR_BYTES;
    for (int64_t first = 0; first < count; first += height, to += height * step) {
        const char *lefts[TILE_MOST_ROWS], *at = right, *end = right + depth * step;
        TW_UNROLLED_FOR (r, height)
            lefts[r] = rows[first + r < count ? first + r : first];
        tile_acc acc;
        tile_load(NULL, height, vectors, acc);
        for (; vectors == 1 && apart == REAL_BYTES && end - at >= AT_ONCE * step;
             at += AT_ONCE * step) {
            TW_UNROLLED_FOR (d, AT_ONCE)
                tile_step(lefts, d * REAL_BYTES, at + d * step, height, vectors, acc);
            TW_UNROLLED_FOR (r, height) {
                lefts[r] += AT_ONCE * REAL_BYTES;
                TW_SETTLE(lefts[r]);
            }
        }
        for (int64_t element = 0; at < end; at += step, element += apart)
            tile_step(lefts, element, at, height, vectors, acc);
        tile_store(to, height, height, vectors, acc);
    }
}

/* to[first + r][v] = to[first + r][v] * factors[v] + the sum over s < count of
 * rows[s][first + r] * right[s][v], for r < height. */
TW_INLINE void add_outer_tile(const char *const *rows, int64_t apart, bool contiguous,
                              int64_t count, int64_t first, int height, const char *right,
                              int vectors, const vec *factors, char *to) {
    tile_acc acc;
    to += first * vectors * VECTOR_BYTES;
    tile_load(to, height, vectors, acc);
    TW_UNROLLED_FOR (r, height)
        TW_UNROLLED_FOR (v, vectors)
            acc[r][v] *= factors[v];
    for (int64_t s = 0; s < count; s++, right += (int64_t)vectors * VECTOR_BYTES) {
        const char *row = rows[s] + first * apart, *lefts[TILE_MOST_ROWS];
        TW_SETTLE(row);
        TW_UNROLLED_FOR (r, height)
            lefts[r] = row + r * (contiguous ? REAL_BYTES : apart);
        tile_step(lefts, 0, right, height, vectors, acc);
    }
    tile_store(to, height, height, vectors, acc);
}

/* Unless the rows are `contiguous`, each row of a tile takes a register for its offset. */
TW_INLINE void add_outer(const char *const *rows, int64_t apart, bool contiguous, int64_t count,
                         int64_t length, const char *right, int vectors, const vec *factors,
                         char *to) {
    const int heights[] = {contiguous ? TILE_ROWS(vectors) : TILE_POINTERS(vectors), 4, 1};
    int64_t first = 0;
    TW_UNROLLED_FOR (i, 3)
        for (; first + heights[i] <= length; first += heights[i])
            add_outer_tile(rows, apart, contiguous, count, first, heights[i], right, vectors,
                           factors, to);
}

#endif
