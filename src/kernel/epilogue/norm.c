/* Layer norm and RMS norm, in three passes over columns that stay in cache: the mean, the mean
 * square about it, and the result. Vectors run down a column if that is contiguous, and otherwise
 * across neighbouring columns. */
#include "kernel/epilogue/access.h"
#include "kernel/epilogue/epilogue.h"

/* Independent sums, which cover an addition's latency. */
enum { CHAINS = 4 };

TW_INLINE vec add_term(vec sum, vec x, bool squared) {
    if (squared)
        return vec_fma(x, x, sum);
    return sum + x;
}

TW_INLINE vec mean_of(const tw_norm_args *a, vec sum) {
    return sum / vec_splat((real)a->rows);
}

TW_INLINE vec total_of(const vec sums[CHAINS]) {
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

TW_INLINE vec inverse_deviation(const tw_norm_args *a, vec squares) {
    return vec_splat(1) / vec_sqrt(mean_of(a, squares) + vec_splat((real)a->epsilon));
}

/* Of a column's deviations from `mean`, or of their squares, in every lane. */
TW_INLINE vec sum_down(const tw_norm_args *a, const char *x, vec mean, bool squared) {
    vec sums[CHAINS] = {vec_zero()};
    int64_t i = 0;
    for (; i + (int64_t)CHAINS * LANES <= a->rows; i += (int64_t)CHAINS * LANES) {
        TW_UNROLLED_FOR (c, CHAINS) {
            const vec d =
                load_elements(x + (i + c * LANES) * a->x.row, a->dtype, a->x.row, LANES) - mean;
            sums[c] = add_term(sums[c], d, squared);
        }
    }
    for (; i < a->rows; i += LANES) {
        const vec d = load_elements(x + i * a->x.row, a->dtype, a->x.row, a->rows - i) -
                      vec_load_up_to(&mean, a->rows - i);
        sums[0] = add_term(sums[0], d, squared);
    }
    vec all = total_of(sums);
    TW_UNROLL for (int half = LANES / 2; half > 0; half /= 2) {
        TW_UNROLLED_FOR (l, half)
            all[l] += all[l + half];
    }
    return vec_splat(all[0]);
}

TW_INLINE void normalise_down(const tw_norm_args a) {
    for (int64_t j = 0; j < a.columns; j++) {
        const char *x = a.x.data + j * a.x.column;
        const vec mean = a.centred ? mean_of(&a, sum_down(&a, x, vec_zero(), false)) : vec_zero();
        const vec factor = inverse_deviation(&a, sum_down(&a, x, mean, true));
        for (int64_t i = 0; i < a.rows; i += LANES) {
            vec y = (load_elements(x + i * a.x.row, a.dtype, a.x.row, a.rows - i) - mean) * factor;
            if (a.weight.data)
                y *= load_elements(a.weight.data + i * a.weight.row, a.dtype, a.weight.row,
                                   a.rows - i);
            if (a.bias.data)
                y += load_elements(a.bias.data + i * a.bias.row, a.dtype, a.bias.row, a.rows - i);
            store_elements(a.y + j * a.y_column + i * a.y_row, a.dtype, a.y_row, a.rows - i, y);
        }
    }
}

/* Likewise for `width` columns, one in each lane. */
TW_INLINE vec sum_across(const tw_norm_args *a, const char *x, int64_t width, vec mean,
                         bool squared) {
    vec sums[CHAINS] = {vec_zero()};
    for (int64_t i = 0; i < a->rows; i += CHAINS) {
        TW_UNROLLED_FOR (c, CHAINS) {
            if (i + c >= a->rows)
                break;
            const vec d =
                load_elements(x + (i + c) * a->x.row, a->dtype, a->x.column, width) - mean;
            sums[c] = add_term(sums[c], d, squared);
        }
    }
    return total_of(sums);
}

TW_INLINE vec of_row(tw_epilogue_operand x, tw_dtype dtype, int64_t row, real otherwise) {
    return vec_splat(x.data ? (real)tw_get_real(x.data + row * x.row, dtype, 0) : otherwise);
}

TW_INLINE void normalise_across(const tw_norm_args a, int64_t j, int64_t width) {
    const char *x = a.x.data + j * a.x.column;
    const vec mean =
        a.centred ? mean_of(&a, sum_across(&a, x, width, vec_zero(), false)) : vec_zero();
    const vec factor = inverse_deviation(&a, sum_across(&a, x, width, mean, true));
    for (int64_t i = 0; i < a.rows; i++) {
        const vec y = (load_elements(x + i * a.x.row, a.dtype, a.x.column, width) - mean) * factor;
        store_elements(a.y + j * a.y_column + i * a.y_row, a.dtype, a.y_column, width,
                       vec_fma(y, of_row(a.weight, a.dtype, i, 1), of_row(a.bias, a.dtype, i, 0)));
    }
}

/* The assignments that change nothing make constants of the usual type and strides. */
void TW_SYMBOL(tw_norm)(const tw_norm_args *args) {
    tw_norm_args a = *args;
    const bool down = a.x.row == (int64_t)tw_dtype_size(a.dtype) || a.columns == 1;
    if (down && a.dtype == REAL_DTYPE && a.x.row == REAL_BYTES) {
        a.dtype = REAL_DTYPE, a.x.row = REAL_BYTES;
        normalise_down(a);
    } else if (down) {
        normalise_down(a);
    }
    int64_t j = down ? a.columns : 0;
    for (; a.dtype == REAL_DTYPE && a.x.column == REAL_BYTES && j + LANES <= a.columns;
         j += LANES) {
        a.dtype = REAL_DTYPE, a.x.column = REAL_BYTES;
        normalise_across(a, j, LANES);
    }
    for (; j < a.columns; j += LANES)
        normalise_across(a, j, a.columns - j);
}
