/* SpMM on bf16 operands, in the dense format. A step takes two neighbouring rows of the band, which
 * packing interleaves, and two values for each row of A. */
#include "kernel/bf16/pairs.h"

#include "kernel/spmm/wide.h"
#include "tensor/element.h"

tw_norm_kernel TW_SYMBOL(tw_norm);

enum { MOST_LISTED = 256 };

/* Where B's columns are contiguous, a pair of adjacent rows is a row of f32. This packs as many
 * from row `i` on as are aligned alike, and returns their number. */
static int64_t pack_adjacent(const tw_pack_args *p, int64_t i) {
    const int32_t *rows = p->rows + i, parity = rows[0] % 2;
    int32_t listed[MOST_LISTED];
    int64_t count = 0;
    for (; p->b_row == 2 && count < tw_min(MOST_LISTED, (p->count - i) / 2) &&
           rows[0] % 2 == parity && rows[1] == rows[0] + 1;
         rows += 2)
        listed[count++] = rows[0] / 2;
    const tw_pack_args as_floats = {p->b + parity * p->b_row,
                                    TW_F32,
                                    REAL_BYTES,
                                    p->b_column,
                                    (p->b_rows - parity) / 2,
                                    listed,
                                    count,
                                    p->columns,
                                    p->strip,
                                    p->to + i * p->strip * 2,
                                    p->to_strip,
                                    .cold = false};
    if (count)
        TW_SYMBOL(tw_pack)(&as_floats);
    return count;
}

static void interleave_rows(const tw_pack_args *p, int64_t i) {
    const char *first = p->b + p->rows[i] * p->b_row;
    const char *second = i + 1 < p->count ? p->b + p->rows[i + 1] * p->b_row : NULL;
    char *to = p->to + i * p->strip * 2;
    for (int64_t column = 0; column < p->columns; column += p->strip, to += p->to_strip)
        for (int64_t j = 0; j < p->strip; j += LANES) {
            const int64_t count = tw_min(LANES, p->columns - column - j),
                          at = (column + j) * p->b_column;
            vec_store(to + j * REAL_BYTES, count > 0
                                               ? load_pairs(first + at, second ? second + at : NULL,
                                                            p->b_column, (int)count)
                                               : vec_zero());
        }
}

static void pack_pairs(const tw_pack_args *packing) {
    const tw_pack_args p = *packing;
    for (int64_t i = 0, pairs; i < p.count; i += 2 * tw_max(pairs, 1))
        if (!(pairs = pack_adjacent(&p, i)))
            interleave_rows(&p, i);
}

/* `count` elements are whole vectors. */
static bool all_finite(const void *packed, int64_t count) {
    vec sums[4] = {0};
    for (int64_t i = 0; i < count / 2 / LANES; i++) {
        const vec next = vec_dot_pairs(vec_zero(), ((const vec *)packed)[i], sums[0]);
        TW_UNROLLED_FOR (chain, 3)
            sums[chain] = sums[chain + 1];
        sums[3] = next;
    }
    const vec all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    bool finite = true;
    TW_UNROLLED_FOR (l, LANES)
        finite &= all[l] == 0;
    return finite;
}

/* An odd row is the high halves of the row before. */
static void axpy(const tw_b_panel *b, const char *row, const void *value, char *to) {
    const vec scale = vec_splat(tw_get_float(value, TW_BF16));
    const bool high = (row - b->data) / b->row_stride % 2;
    row -= high * b->row_stride;
    for (int64_t begin = 0; begin < b->columns; begin += b->strip, row += b->strip_stride)
        for (int64_t j = 0, width = tw_min(b->strip, b->columns - begin); j < width; j += LANES) {
            const vec_bits pairs = (vec_bits)vec_load(row + j * REAL_BYTES);
            const vec x = (vec)((high ? pairs >> 16 : pairs) << 16);
            char *at = to + (begin + j) * REAL_BYTES;
            vec_store(at, vec_fma(scale, x, vec_load(at)));
        }
}

#define DENSE(name, height, most, least_side)                                                      \
    WIDE_SWEEP(name, dense, height, most)                                                          \
    BF16_KERNEL(tw_set_bf16_spmm, 2, name, dense, height, .family = "dense", .unit = LANES,        \
                .units = (most), .index_bytes = 2, .index_unit = WIDE_INDEX_UNIT,                  \
                .side = (least_side), .spmm = sweep_##name);
EACH_BF16_TILE(DENSE)

const tw_kernel_set tw_set_bf16_spmm = {
    .isa = TW_SIMD_ISA,
    .dtype = TW_F32,
    .spmm = (const tw_kernel *const[]){&dense_6, &blocks_4, &blocks_8, NULL},
    .dense = &tw_dense_bf16,
    .pack = pack_pairs,
    .all_finite = all_finite,
    .store = TW_SYMBOL(tw_store),
    .norm = TW_SYMBOL(tw_norm),
    .axpy = axpy};
