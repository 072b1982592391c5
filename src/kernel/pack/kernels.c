/* Packing: the rows of B that a band needs, copied into contiguous strips. Rows of the caller's
 * arrays are often a power of two apart, and would conflict in a few cache sets if read in place.
 *
 * Only whole vectors are stored. In a strip that is not whole vectors wide a store runs into the
 * next rows, which are written after it, and at the end into TW_SLACK. */
#include "base/sizes.h"
#include "kernel/pack/convert.h"
#include "kernel/pack/patches.h"
#include "kernel/pack/prefetch.h"

/* One strip of a tw_pack_args: `columns` is at most `strip`. */
TW_INLINE void pack_rows(const tw_pack_args p, int64_t b_column) {
    for (int64_t i = 0; i < p.count; i++) {
        const char *from = p.b + p.rows[i] * p.b_row;
        char *to = p.to + i * p.strip * REAL_BYTES;
        if (p.cold && b_column == REAL_BYTES && i + ROWS_AHEAD < p.count)
            prefetch_reals(p.b + p.rows[i + ROWS_AHEAD] * p.b_row, p.columns);
        int64_t j = 0;
        for (; j + LANES <= p.columns; j += LANES)
            vec_store(to + j * REAL_BYTES, vec_load_strided(from + j * b_column, b_column, LANES));
        if (j < p.columns)
            vec_store(to + j * REAL_BYTES,
                      vec_load_strided(from + j * b_column, b_column, p.columns - j));
    }
}

/* B's columns are contiguous, as in the layout of torch.nn.Linear: tiles are transposed in
 * registers. */
TW_INLINE void pack_transposed(const tw_pack_args p) {
    const int64_t to_row = p.strip * REAL_BYTES, last_start = p.b_rows - LANES;
    for (int64_t j = (p.columns - 1) / LANES * LANES; j >= 0; j -= LANES) {
        const char *columns[LANES];
        TW_UNROLLED_FOR (l, LANES)
            columns[l] = p.b + (j + l < p.columns ? j + l : j) * p.b_column;
        char *to = p.to + j * REAL_BYTES;
        for (int64_t i = 0; i < p.count;) {
            int64_t start = p.rows[i] < last_start ? p.rows[i] : last_start;
            vec tile[LANES];
            vec_load_transposed(columns, start * REAL_BYTES, tile);
            if (i + LANES <= p.count && p.rows[i + LANES - 1] == start + LANES - 1) {
                TW_UNROLLED_FOR (l, LANES)
                    vec_store(to + (i + l) * to_row, tile[l]);
                i += LANES;
            } else {
                /* Rows that no entry needs are stored too, and overwritten by the next. */
                TW_UNROLLED_FOR (l, LANES) {
                    vec_store(to + i * to_row, tile[l]);
                    i += i < p.count && p.rows[i] == start + l;
                }
            }
        }
    }
}

/* Rows of a few elements, which a plain move copies faster than a masked one. */
TW_INLINE void pack_pieces(const tw_pack_args p, int64_t bytes) {
    for (int64_t i = 0; i < p.count; i++)
        memcpy(p.to + i * bytes, p.b + p.rows[i] * p.b_row, (size_t)bytes);
}

static void pack_strip(tw_pack_args p) {
    const int64_t row_bytes = p.strip * REAL_BYTES;
    const bool one_run = p.rows[p.count - 1] - p.rows[0] == p.count - 1;
    if (one_run && p.columns == p.strip && p.b_row == row_bytes &&
        (p.b_column == REAL_BYTES || p.strip == 1)) {
        memcpy(p.to, p.b + p.rows[0] * p.b_row, (size_t)(p.count * row_bytes));
    } else if (one_run && p.strip == 1) {
        widen_to_reals(p.b + p.rows[0] * p.b_row, REAL_DTYPE, p.b_row, p.count, p.to);
    } else if (p.strip == 1) {
        pack_pieces(p, REAL_BYTES);
    } else if (p.strip == 4 && p.columns == 4 && p.b_column == REAL_BYTES) {
        pack_pieces(p, 4 * REAL_BYTES);
    } else if (p.b_column == REAL_BYTES || p.columns == 1) {
        pack_rows(p, REAL_BYTES);
    } else if (p.b_row == REAL_BYTES && p.b_rows >= LANES) {
        pack_transposed(p);
    } else {
        pack_rows(p, p.b_column);
    }
}

/* B of another type. Where its columns are contiguous, tiles are widened and then transposed. */
static void pack_widened(const tw_pack_args p) {
    enum { STAGED_ROWS = 128 };
    const int64_t row_bytes = p.strip * REAL_BYTES, size = (int64_t)tw_dtype_size(p.dtype);
    if (p.b_row != size) {
        for (int64_t i = 0; i < p.count; i++) {
            if (p.columns < p.strip)
                memset(p.to + i * row_bytes, 0, (size_t)row_bytes);
            widen_to_reals(p.b + p.rows[i] * p.b_row, p.dtype, p.b_column, p.columns,
                           p.to + i * row_bytes);
        }
        return;
    }
    for (int64_t i = 0, count; i < p.count; i += count) {
        _Alignas(VECTOR_BYTES) real staged[LANES][STAGED_ROWS];
        int32_t rows[STAGED_ROWS];
        for (count = 0; i + count < p.count && p.rows[i + count] - p.rows[i] < STAGED_ROWS; count++)
            rows[count] = p.rows[i + count] - p.rows[i];
        const int64_t height = p.rows[i + count - 1] - p.rows[i] + 1;
        for (int64_t j = (p.columns - 1) / LANES * LANES; j >= 0; j -= LANES) {
            const int64_t width = tw_min(LANES, p.columns - j);
            for (int64_t l = 0; l < width; l++)
                widen_to_reals(p.b + p.rows[i] * size + (j + l) * p.b_column, p.dtype, size, height,
                               (char *)staged[l]);
            pack_strip((tw_pack_args){(char *)staged, REAL_DTYPE, REAL_BYTES, sizeof staged[0],
                                      height, rows, count, width, p.strip,
                                      p.to + i * row_bytes + j * REAL_BYTES, 0, .cold = false});
        }
    }
}

TW_INLINE void pack_strips(const tw_pack_args *packing, const tw_patches *patches,
                           int64_t first_column) {
    tw_pack_args p = *packing;
    for (int64_t left = packing->columns; left > 0; left -= p.strip, p.to += p.to_strip) {
        p.b = packing->b + (packing->columns - left) * p.b_column;
        p.columns = left < p.strip ? left : p.strip;
        for (int64_t j = tw_round_up(p.columns, LANES); j < p.strip; j += LANES)
            for (int64_t i = 0; i < p.count; i++)
                vec_store_up_to(p.to + (i * p.strip + j) * REAL_BYTES, p.strip - j, vec_zero());
        if (patches)
            pack_patches(p, patches, first_column + packing->columns - left);
        else if (p.count > 0)
            (p.dtype == REAL_DTYPE ? pack_strip : pack_widened)(p);
        memset(p.to + p.count * p.strip * REAL_BYTES, 0,
               (size_t)(p.strip == 1 ? TW_WINDOW_BYTES : p.strip * REAL_BYTES));
    }
}

void TW_SYMBOL(tw_pack)(const tw_pack_args *packing) {
    pack_strips(packing, NULL, 0);
}

void TW_SYMBOL(tw_pack_patches)(const tw_pack_args *packing, const tw_patches *patches,
                                int64_t first_column) {
    pack_strips(packing, patches, first_column);
}

/* x * 0 is a zero, unless x is Inf or NaN. */
bool TW_SYMBOL(tw_all_finite)(const void *packed, int64_t count) {
    enum { CHAINS = 4 };
    const real *x = packed;
    vec chains[CHAINS] = {vec_zero()};
    int64_t i = 0;
    for (; i + (int64_t)CHAINS * LANES <= count; i += (int64_t)CHAINS * LANES) {
        TW_UNROLLED_FOR (c, CHAINS)
            chains[c] = vec_fma(vec_load(&x[i + (int64_t)c * LANES]), vec_zero(), chains[c]);
    }
    vec all = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    for (; i < count; i += LANES)
        all = vec_fma(vec_load_up_to(&x[i], count - i), vec_zero(), all);
    bool finite = true;
    TW_UNROLLED_FOR (l, LANES)
        finite &= all[l] == 0;
    return finite;
}
