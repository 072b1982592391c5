/* SDDMM on bf16 operands. Neighbours along the depth are a lane's pair, so contiguous rows are read
 * as they are. */
#include "kernel/bf16/pairs.h"

#include "kernel/sddmm/bodies.h"

/* B's rows are not contiguous. Its columns are paired up, and the pairs transposed as f32. */
static void pack_columns(const tw_pack_args p) {
    enum { STAGED_ROWS = 128 };
    for (int64_t i = 0, count; i < p.count; i += count) {
        vec staged[LANES][STAGED_ROWS / LANES];
        int32_t rows[STAGED_ROWS];
        for (count = 0; i + count < p.count && p.rows[i + count] - p.rows[i] < STAGED_ROWS; count++)
            rows[count] = p.rows[i + count] - p.rows[i];
        const int64_t height = rows[count - 1] + 1;
        for (int64_t j = 0; j < p.columns; j += VECTOR_ELEMENTS) {
            const int64_t width = tw_min(VECTOR_ELEMENTS, p.columns - j);
            for (int64_t l = 0; l < width; l += 2)
                for (int64_t r = 0; r < height; r += LANES) {
                    const char *from = p.b + (p.rows[i] + r) * p.b_row + (j + l) * p.b_column;
                    const int some = (int)tw_min(LANES, height - r);
                    staged[l / 2][r / LANES] =
                        load_pairs(from, l + 1 < width ? from + p.b_column : NULL, p.b_row, some);
                }
            vec packed[STAGED_ROWS + LANES];
            TW_SYMBOL(tw_pack)
            (&(tw_pack_args){(char *)staged, TW_F32, REAL_BYTES, sizeof staged[0], height, rows,
                             count, (width + 1) / 2, LANES, (char *)packed, 0, .cold = false});
            for (int64_t r = 0; r < count; r++)
                vec_store(p.to + ((i + r) * p.strip + j) * ELEMENT_BYTES, packed[r]);
        }
    }
}

/* Strips are whole vectors. SDDMM reads neither their spare vectors nor a row of zeros. */
static void pack_depth(const tw_pack_args *packing) {
    tw_pack_args p = *packing;
    for (int64_t first = 0; first < packing->columns; first += p.strip, p.to += p.to_strip) {
        p.b = packing->b + first * p.b_column;
        p.columns = tw_min(p.strip, packing->columns - first);
        if (p.b_column != ELEMENT_BYTES) {
            pack_columns(p);
            continue;
        }
        for (int64_t i = 0; i < p.count; i++)
            for (int64_t j = 0; j < p.columns; j += VECTOR_ELEMENTS)
                vec_store(p.to + (i * p.strip + j) * ELEMENT_BYTES,
                          vec_load_bf16_part(p.b + p.rows[i] * p.b_row + j * ELEMENT_BYTES,
                                             (int)tw_min(VECTOR_ELEMENTS, p.columns - j)));
    }
}

#define SDDMM(...) BF16_KERNEL(tw_set_bf16_sddmm, 1, __VA_ARGS__)
ROWS(SDDMM, direct_1);
TILES(SDDMM, dense, MOST_TILE_VECTORS);
TILES(SDDMM, blocks_8, 2);

const tw_kernel_set tw_set_bf16_sddmm = {
    .isa = TW_SIMD_ISA,
    .dtype = TW_F32,
    .sddmm = (const tw_kernel *const[]){&direct_1, &dense, &blocks_8, NULL},
    .pack = pack_depth,
    .store = TW_SYMBOL(tw_store)};
