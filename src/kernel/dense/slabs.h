/* Packing, GEMM, TRSM and POTRF on one matrix in slabs. See dense.h for the layout. A slab is the
 * packed form of either operand of GEMM, so a factorisation packs each element once. */
#ifndef TW_KERNEL_DENSE_SLABS_H
#define TW_KERNEL_DENSE_SLABS_H

#include "kernel/dense/tiles.h"
#include "kernel/dense/transpose.h"

enum { SLAB_COLUMNS = LANES < TILE_ROWS(TW_SLABS_AT_ONCE) ? LANES : TILE_ROWS(TW_SLABS_AT_ONCE) };

static void pack_slab(const tw_lanes *from, int64_t columns, char *slab) {
    vec *to = (vec *)slab;
    const char *rows[LANES];
    int64_t j = 0;
    point_at_lanes(from, rows);
    for (const bool contiguous = has_contiguous_lanes(from); contiguous && j + LANES <= columns;
         j += LANES) {
        vec t[LANES];
        load_transposed(rows, j * REAL_BYTES, from->ahead, t);
        TW_UNROLLED_FOR (i, LANES)
            to[j + i] = t[i];
    }
    if (j < columns && has_contiguous_lanes(from)) {
        load_part_transposed(rows, j * REAL_BYTES, from->ahead, (int)(columns - j), to + j);
        return;
    }
    for (; j < columns; j += LANES)
        load_chunk(from, j * from->step, columns - j < LANES ? columns - j : LANES, to + j);
}

static void unpack_slab(const tw_lanes *to, int64_t columns, const char *slab) {
    static const vec zeros[LANES];
    const bool contiguous = has_contiguous_lanes(to);
    for (int64_t j = 0; j < columns; j += LANES) {
        const char *vectors[LANES];
        point_at_vectors(slab ? (const vec *)slab + j : zeros, vectors);
        if (!contiguous || j + LANES > columns)
            store_chunk(to, j * to->step, columns - j < LANES ? columns - j : LANES, vectors);
        else if (slab)
            store_transposed(to, j * REAL_BYTES, LANES, vectors);
        else
            store_zeros(to, j * REAL_BYTES);
    }
}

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

TW_INLINE void substitute_in(tw_slabs slabs, int64_t to, int64_t width, const real *square,
                             const real *inverses, bool forward) {
    while (slabs.count) {
        vec *columns = (vec *)next_slab(&slabs) + to, x[LANES];
        TW_SETTLE(square);
        TW_UNROLLED_FOR (c, LANES)
            x[c] = columns[c];
        TW_UNROLLED_FOR (step, LANES) {
            const int k = forward ? step : LANES - 1 - step;
            if (k >= width) {
                columns[k] = vec_zero();
                continue;
            }
            columns[k] = x[k] *= vec_splat(inverses[k]);
            TW_UNROLLED_FOR (c, LANES)
                if (forward ? c > k : c < k)
                    x[c] = vec_fms(x[k], vec_splat(square[k * LANES + c]), x[c]);
        }
    }
}

static void trsm_slabs(const tw_slabs *slabs, int64_t to, int64_t width, const char *square,
                       tw_direction direction, bool unit) {
    const real *elements = (const real *)square;
    real inverses[LANES];
    for (int64_t k = 0; k < LANES; k++)
        inverses[k] = unit || k >= width ? 1 : 1 / elements[k * LANES + k];
    if (direction == TW_FORWARD)
        substitute_in(*slabs, to, width, elements, inverses, true);
    else
        substitute_in(*slabs, to, width, elements, inverses, false);
}

/* A lane is stored when it is finished, so what the other triangle then adds to it is harmless. */
TW_INLINE void trsv_in(const vec *square, int64_t width, bool forward, bool unit, real *solution) {
    vec x = vec_load(solution);
    TW_UNROLLED_FOR (step, LANES) {
        const int k = forward ? step : LANES - 1 - step;
        if (k >= width)
            continue;
        solution[k] = x[k] * (unit ? 1 : 1 / square[k][k]);
        x = vec_fms(square[k], vec_splat(solution[k]), x);
    }
}

static void trsv_square(const char *square, int64_t width, tw_direction direction, bool unit,
                        char *x) {
    if (direction == TW_FORWARD)
        trsv_in((const vec *)square, width, true, unit, (real *)x);
    else
        trsv_in((const vec *)square, width, false, unit, (real *)x);
}

static void mirror_square(char *square) {
    const char *rows[LANES];
    vec t[LANES], places = vec_zero();
    point_at_vectors(square, rows);
    vec_load_transposed(rows, 0, t);
    TW_UNROLLED_FOR (i, LANES)
        places[i] = (real)i;
    for (int i = 0; i < LANES; i++) {
        const vec_bits later = (vec_bits)(places > vec_splat((real)i));
        ((vec *)square)[i] =
            (vec)(((vec_bits)t[i] & later) | ((vec_bits)((vec *)square)[i] & ~later));
    }
}

/* POTF2, in registers. It leaves zeros above the diagonal. */
static void potrf_square(char *square, int64_t width) {
    vec *columns = (vec *)square, x[LANES], places = vec_zero();
    TW_UNROLLED_FOR (c, LANES) {
        x[c] = columns[c];
        places[c] = (real)c;
    }
    TW_UNROLLED_FOR (k, LANES) {
        if (k >= width)
            return;
        const real root = TW_BY_TYPE(sqrtf, sqrt)(x[k][k] > 0 ? x[k][k] : NAN);
        const vec_bits below = (vec_bits)(places > vec_splat((real)k)),
                       on = (vec_bits)(places == vec_splat((real)k));
        const vec column = x[k] * vec_splat(1 / root);
        columns[k] = (vec)(((vec_bits)column & below) | ((vec_bits)vec_splat(root) & on));
        TW_UNROLLED_FOR (c, LANES)
            if (c > k)
                x[c] = vec_fms(column, vec_splat(column[c]), x[c]);
    }
}

#endif
