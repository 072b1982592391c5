/* A matrix's values in a layout's order, in one pass. No map is kept: a cursor follows each row
 * through the bands, and a place in the stream is the cursor's entry, or else padding. */
#include "format/element.h"
#include "matmul/layout.h"

typedef struct {
    const tw_layout *layout;
    const tw_csr *csr;
    const int32_t *band;     /* the columns of the band at hand */
    int32_t last_column;     /* and the last of them */
    uint64_t per_index_step; /* 2^32 over it, rounded up: exact for 16-bit indices */
} packer;

/* Adding zero turns a stored -0.0, which would pass for padding, into +0.0. */
static inline void put_entry(const tw_csr *csr, int64_t entry, tw_dtype dtype, void *to,
                             int64_t i) {
    double value = tw_get_real(csr->values, csr->dtype, entry);
    tw_set_real(to, dtype, i, dtype == TW_F32 ? (float)value + 0.0F : value + 0.0);
}

/* The column of A that an index stands for. */
static inline int32_t column_at(const packer *p, uint16_t index) {
    return p->band[index * p->per_index_step >> 32];
}

/* Fills one row's places in a group, from `entry` on, and returns the row's next entry. */
static int64_t pack_row(const packer *p, const tw_stream *group, int64_t r, int64_t entry,
                        int64_t end) {
    const tw_kernel *kernel = p->layout->choice.kernel;
    const tw_dtype dtype = kernel->set->dtype;
    const int32_t *columns = p->csr->pattern->indices;
    const uint16_t *indices = group->indices;
    const int64_t height = kernel->rows, shared = group->shared ? *group->shared : 0;
    void *values = (void *)group->values;
    int64_t step = shared;
    for (int64_t both = 0; entry < end && columns[entry] <= p->last_column; entry++) {
        while (kernel->family == TW_DENSE && column_at(p, indices[step]) != columns[entry])
            tw_set_real(values, dtype, step++ * height + r, -0.0);
        const bool share = both < shared && column_at(p, indices[2 * both]) == columns[entry];
        put_entry(p->csr, entry, dtype, values, (share ? both : step) * height + r);
        both += share;
        step += !share;
    }
    for (; step < *group->steps; step++)
        tw_set_real(values, dtype, step * height + r, -0.0);
    return entry;
}

static void pack_sweep(packer *p, const tw_band_sweep *sweep, const int64_t *ends, int64_t *cursors,
                       void *values) {
    const tw_layout *layout = p->layout;
    const tw_choice *choice = &layout->choice;
    const int64_t end_rank = tw_band_begin(layout->used, choice->bands, sweep->band + 1);
    p->band = layout->columns + tw_band_begin(layout->used, choice->bands, sweep->band);
    p->last_column = !choice->packed ? INT32_MAX : end_rank ? layout->columns[end_rank - 1] : -1;
    for (tw_band_sweep at[2] = {sweep[0], sweep[1]}; at->first_group < sweep[1].first_group;) {
        tw_stream group = tw_stream_of(layout, at, values);
        for (int64_t r = 0; r < choice->kernel->rows; r++) {
            uint16_t row = group.rows[r];
            if (row == TW_NO_ROW)
                pack_row(p, &group, r, 0, 0);
            else
                cursors[row] = pack_row(p, &group, r, cursors[row], ends[row]);
        }
        at->first_group++;
        at->first_step += *group.steps;
    }
}

tw_status tw_pack_values(const tw_layout *layout, const tw_csr *csr, void *values) {
    int64_t *cursors = tw_allocate(layout->choice.block_rows, sizeof *cursors);
    if (!cursors)
        return TW_ERROR_MEMORY;
    packer p = {.layout = layout,
                .csr = csr,
                .per_index_step = (1ULL << 32) / (uint64_t)tw_index_step(&layout->choice) + 1};
    for (int64_t i = 0; i < layout->blocks.count - 1; i++) {
        const tw_block *block = tw_block_at(layout, i);
        const int64_t *pointers = csr->pattern->pointers + block->first_row;
        memcpy(cursors, pointers,
               (size_t)(block[1].first_row - block->first_row) * sizeof *cursors);
        for (int64_t sweep = block->first_sweep; sweep < block[1].first_sweep; sweep++)
            pack_sweep(&p, tw_sweep_at(layout, sweep), pointers + 1, cursors, values);
    }
    free(cursors);
    return TW_OK;
}
