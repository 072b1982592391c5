/* Packing, TRSM and POTRF on one matrix in slabs. See dense.h for the layout. A slab is the
 * packed form of either operand of GEMM, so a factorisation packs each element once. */
#ifndef TW_KERNEL_DENSE_SLABS_H
#define TW_KERNEL_DENSE_SLABS_H

#include "kernel/dense/transpose.h"
#include "kernel/dense/update.h"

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
