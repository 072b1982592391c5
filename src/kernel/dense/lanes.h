/* Packing, POTRF, TRSM and POTRI with a matrix in each lane. See dense.h for the layout. */
#ifndef TW_KERNEL_DENSE_LANES_H
#define TW_KERNEL_DENSE_LANES_H

#include "kernel/dense/transpose.h"

/* From or to the layout that tw_create_cholesky_input gives. */
TW_INLINE void copy_vectors(const tw_lanes lanes, const tw_chunk_table *table, vec *packed,
                            bool inward) {
    for (const tw_chunk *chunk = table->chunks, *last = chunk + table->count; chunk < last;
         chunk++) {
        char *element = lanes.data + chunk->at;
        for (int64_t j = 0, end = chunk->count; j < end; j++, element += lanes.step) {
            __builtin_prefetch(element + lanes.ahead, 0, 3);
            if (inward)
                packed[chunk->vectors[j]] = vec_load(element);
            else
                vec_store(element, packed[chunk->vectors[j]]);
        }
    }
}

static void pack_lanes(const tw_lanes *from, const tw_chunk_table *table, char *packed) {
    if (is_packed(from)) {
        copy_vectors(*from, table, (vec *)packed, true);
        return;
    }
    const bool contiguous = has_contiguous_lanes(from);
    const char *rows[LANES];
    point_at_lanes(from, rows);
    for (const tw_chunk *chunk = table->chunks, *last = chunk + table->count; chunk < last;
         chunk++) {
        vec t[LANES] = {0}, staged[LANES];
        if (contiguous && chunk->count == LANES) {
            load_transposed(rows, chunk->at, from->ahead, t);
            TW_UNROLLED_FOR (j, LANES)
                ((vec *)packed)[chunk->vectors[j]] = t[j];
        } else if (contiguous) {
            load_part_transposed(rows, chunk->at, from->ahead, chunk->count, t);
            TW_UNROLLED_FOR (j, LANES)
                ((vec *)packed)[chunk->vectors[j]] = t[j];
        } else {
            load_chunk(from, chunk->at, chunk->count, staged);
            for (int j = 0; j < chunk->count; j++)
                ((vec *)packed)[chunk->vectors[j]] = staged[j];
        }
    }
}

static void unpack_lanes(const tw_lanes *to, const tw_chunk_table *table, const char *packed) {
    if (is_packed(to)) {
        copy_vectors(*to, table, (vec *)packed, false);
        return;
    }
    const bool contiguous = has_contiguous_lanes(to);
    for (const tw_chunk *chunk = table->chunks, *last = chunk + table->count; chunk < last;
         chunk++) {
        const char *vectors[LANES];
        if (contiguous && chunk->count == LANES && chunk->blank) {
            store_zeros(to, chunk->at);
            continue;
        }
        TW_UNROLLED_FOR (j, LANES) {
            size_t vector = chunk->vectors[j];
            TW_SETTLE(vector); /* or GCC makes the addresses in a vector, and then picks them out */
            vectors[j] = packed + vector * VECTOR_BYTES;
        }
        if (contiguous && chunk->count == LANES)
            store_transposed(to, chunk->at, LANES, vectors);
        else if (contiguous)
            store_transposed(to, chunk->at, chunk->count % LANES, vectors);
        else
            store_chunk(to, chunk->at, chunk->count, vectors);
    }
}

TW_INLINE vec *lane_row(const char *packed, int64_t i) {
    return (vec *)packed + i * (i + 1) / 2;
}

TW_INLINE bool any_lane(vec_bits mask) {
    uint64_t words[VECTOR_BYTES / sizeof(uint64_t)], any = 0;
    memcpy(words, &mask, sizeof words);
    TW_UNROLLED_FOR (i, VECTOR_BYTES / (int)sizeof any)
        any |= words[i];
    return any;
}

/* By their bits, since a subnormal may compare as zero. */
TW_INLINE vec_bits tiny_diagonals(const char *packed, int64_t order) {
    const vec_bits limit = (vec_bits)vec_splat((real)tw_tiny_diagonal(REAL_DTYPE));
    vec_bits tiny = {0};
    for (int64_t i = 0; i < order; i++)
        tiny |= (vec_bits)((vec_bits)lane_row(packed, i)[i] - 1 < limit - 1);
    return tiny;
}

static int64_t count_tiny_lanes(const char *packed, int64_t pitch, int64_t order, int64_t count) {
    vec_bits any = {0};
    for (int64_t v = 0; v * LANES < count; v++)
        any |= tiny_diagonals(packed + v * pitch, order);
    int64_t found = 0;
    for (int64_t v = 0; any_lane(any) && v * LANES < count; v++) {
        const vec_bits tiny = tiny_diagonals(packed + v * pitch, order);
        for (int lane = 0; lane < LANES && v * LANES + lane < count; lane++)
            found += tiny[lane] != 0;
    }
    return found;
}

/* acc[r][c] = rows[r][j + c] less the product of that row and pivots[c] before column j. */
TW_INLINE void update_block(vec *const *rows, int height, vec *const *pivots, int width, int64_t j,
                            bool diagonal, vec acc[LANE_BLOCK][LANE_BLOCK]) {
    TW_UNROLLED_FOR (r, height)
        TW_UNROLLED_FOR (c, width)
            if (!diagonal || c <= r)
                acc[r][c] = rows[r][j + c];
    for (int64_t k = 0; TW_HOT(k < j); k++) {
        vec of_pivots[LANE_BLOCK];
        TW_UNROLLED_FOR (c, width)
            of_pivots[c] = vec_keep(pivots[c][k]);
        TW_UNROLLED_FOR (r, height) {
            const vec of_row = diagonal ? of_pivots[r] : vec_keep(rows[r][k]);
            TW_UNROLLED_FOR (c, width)
                if (!diagonal || c <= r)
                    acc[r][c] = vec_fms(of_row, of_pivots[c], acc[r][c]);
        }
    }
}

/* Factors columns j to j + width, below which there are whole blocks of rows. */
TW_INLINE void factor_columns(char *packed, int64_t order, int64_t j, int width) {
    vec *pivots[LANE_BLOCK] = {0}, *rows[LANE_BLOCK];
    vec acc[LANE_BLOCK][LANE_BLOCK], inverses[LANE_BLOCK];
    TW_UNROLLED_FOR (c, width)
        pivots[c] = lane_row(packed, j + c);
    update_block(pivots, width, pivots, width, j, true, acc);
    TW_UNROLLED_FOR (c, width) {
        const vec_bits bad = (vec_bits)(acc[c][c] <= vec_zero());
        pivots[c][j + c] = vec_sqrt((vec)((vec_bits)acc[c][c] | bad));
        inverses[c] = vec_splat(1) / pivots[c][j + c];
        TW_UNROLLED_FOR (r, width)
            if (r > c) {
                pivots[r][j + c] = acc[r][c] *= inverses[c];
                TW_UNROLLED_FOR (later, r + 1)
                    if (later > c)
                        acc[r][later] = vec_fms(acc[r][c], acc[later][c], acc[r][later]);
            }
    }
    for (int64_t i = j + width; i < order; i += LANE_BLOCK) {
        TW_UNROLLED_FOR (r, LANE_BLOCK)
            rows[r] = lane_row(packed, i + r);
        update_block(rows, LANE_BLOCK, pivots, width, j, false, acc);
        TW_UNROLLED_FOR (c, width) {
            TW_UNROLLED_FOR (earlier, c) {
                const vec pivot = pivots[c][j + earlier];
                TW_UNROLLED_FOR (r, LANE_BLOCK)
                    acc[r][c] = vec_fms(acc[r][earlier], pivot, acc[r][c]);
            }
            TW_UNROLLED_FOR (r, LANE_BLOCK)
                rows[r][j + c] = acc[r][c] *= inverses[c];
        }
    }
}

/* The ragged block comes first, where it needs no update. */
static bool potrf_lanes(char *packed, int64_t order) {
    int64_t j = order % LANE_BLOCK;
    TW_UNROLLED_FOR (width, LANE_BLOCK)
        if (width && j == width)
            factor_columns(packed, order, 0, width);
    for (; j < order; j += LANE_BLOCK)
        factor_columns(packed, order, j, LANE_BLOCK);
    const vec last = lane_row(packed, order)[-1];
    return !any_lane(~(vec_bits)(last > vec_zero()));
}

/* Both directions read L by rows. */
static bool trsm_lanes(const char *packed, int64_t order, tw_direction direction, bool unit,
                       char *rhs, int64_t nrhs) {
    vec_bits singular = {0};
    for (int64_t step = 0; step < order; step++) {
        const int64_t i = direction == TW_FORWARD ? step : order - 1 - step;
        const vec *row = lane_row(packed, i), pivot = unit ? vec_splat(1) : row[i];
        singular |= (vec_bits)(pivot == vec_zero());
        for (vec *x = (vec *)rhs, *end = x + nrhs * order; x < end; x += order) {
            vec sum = x[i];
            for (int64_t k = 0; direction == TW_FORWARD && k < i; k++)
                sum = vec_fms(row[k], x[k], sum);
            x[i] = sum /= pivot;
            for (int64_t k = 0; direction == TW_BACKWARD && k < i; k++)
                x[k] = vec_fms(row[k], sum, x[k]);
        }
    }
    return !any_lane(singular);
}

/* TRTRI and then LAUUM, both in place and by rows. */
static void potri_lanes(char *packed, int64_t order) {
    for (int64_t i = 0; i < order; i++) {
        vec *row = lane_row(packed, i);
        const vec inverse = row[i] = vec_splat(1) / row[i];
        for (int64_t k = 0; k < i; k++) {
            const vec *above = lane_row(packed, k), scale = -row[k] * inverse;
            for (int64_t j = 0; j < k; j++)
                row[j] = vec_fma(scale, above[j], row[j]);
            row[k] = scale * above[k];
        }
    }
    for (int64_t k = 0; k < order; k++) {
        vec *row = lane_row(packed, k);
        for (int64_t i = 0; i < k; i++) {
            vec *above = lane_row(packed, i);
            const vec scale = row[i];
            for (int64_t j = 0; j <= i; j++)
                above[j] = vec_fma(scale, row[j], above[j]);
        }
        for (int64_t j = 0; j <= k; j++)
            row[j] *= row[k];
    }
}

static void axpby(double alpha, char *x, double beta, const char *y, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ((vec *)x)[i] =
            vec_fma(vec_splat((real)alpha), ((vec *)x)[i],
                    (real)beta * (beta == 0 ? vec_zero() : vec_load(y + i * VECTOR_BYTES)));
}

static void add_squares(double scale, const char *x, int64_t count, char *sum) {
    vec acc = vec_zero();
    for (const vec *v = (const vec *)x; v < (const vec *)x + count; v++)
        acc = vec_fma(*v, *v, acc);
    *(vec *)sum = vec_fma(vec_splat((real)scale), acc, *(vec *)sum);
}

#endif
