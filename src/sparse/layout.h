/* The packed A: a pattern rewritten in the order in which its microkernel reads it. Parts hold
 * blocks, and a block has a sweep for each band where it has entries. The first and the last band's
 * sweeps list every row, to start and to store its accumulators. Sweeps share tw_stream's arrays.
 */
#ifndef TW_SPARSE_LAYOUT_H
#define TW_SPARSE_LAYOUT_H

#include "base/memory.h"
#include "format/sparse.h"
#include "sparse/formats/format.h"
#include "sparse/split_k.h"

/* Each list ends with one more item, which says where the last one ends. */
typedef struct {
    int64_t first_block;
    int64_t first_column, used; /* the columns that it packs; if B is read in place, their count */
    tw_extent extent;
} tw_part;

/* A block's rows are the partitioning's pieces. */
typedef struct {
    int64_t first_piece, first_sweep;
} tw_block;

typedef struct {
    int64_t band, first_group, first_step;
} tw_band_sweep;

typedef struct {
    tw_config config;
    int64_t entries, widest_band;
    tw_part *parts;
    tw_split_k split_k;
    tw_array columns, blocks, sweeps, steps, rows, shared, indices;
    void *places;    /* of each entry, among the values; SDDMM inverts the map */
    uint8_t *filled; /* a bit for each value, clear for padding; NULL if there is none */
    tw_dtype place_type;
} tw_layout;

void tw_clear_layout(tw_layout *layout);

/* Once no more values are to be packed. The gathered format drops `filled` too, which is a
 * sixteenth of it: its padding is then visited, as entries of zero. */
void tw_drop_places(tw_layout *layout);

/* How many values its stream has, padding included. */
int64_t tw_layout_places(const tw_layout *layout);

static inline bool tw_is_padding(const tw_layout *layout, int64_t place) {
    return layout->filled && !(layout->filled[place / 8] >> place % 8 & 1);
}

/* Visits a sweep's entries: each one's place among the values, its row in the block, and its row of
 * B in the band. */
typedef void tw_entry_visitor(void *context, int64_t place, int64_t row, int64_t b_row);
void tw_visit_entries(const tw_layout *layout, const tw_band_sweep *sweep, tw_entry_visitor *visit,
                      void *context);

/* What the layout takes, and what values in its order take. */
int64_t tw_layout_bytes(const tw_layout *layout);
int64_t tw_layout_value_bytes(const tw_layout *layout);

/* Writes the values of a matrix with the layout's pattern, rounded to the kernel's type. Unless
 * `origins` is NULL, it says where in `from` each entry's is. True if some are too tiny for the
 * kernel, and need its twin. */
bool tw_pack_values(const tw_layout *layout, const void *from, tw_dtype dtype,
                    const int64_t *origins, int threads, void *values);

/* Likewise for a quantized matrix. A tw_int8_row for each row follows its values. */
void tw_pack_int8(const tw_layout *layout, const tw_csr *csr, void *values);

static inline tw_int8_row *tw_int8_rows_of(const tw_layout *layout, const void *values) {
    return (tw_int8_row *)((const char *)values +
                           tw_layout_places(layout) * tw_value_size(layout->config.kernel));
}

static inline const tw_block *tw_block_at(const tw_layout *layout, int64_t block) {
    return (const tw_block *)layout->blocks.items + block;
}

static inline const tw_band_sweep *tw_sweep_at(const tw_layout *layout, int64_t sweep) {
    return (const tw_band_sweep *)layout->sweeps.items + sweep;
}

/* NULL if the block's pieces are the rows of those numbers. */
static inline const int64_t *tw_destinations_of(const tw_layout *layout, const tw_block *block) {
    return layout->split_k.destinations ? layout->split_k.destinations + block->first_piece : NULL;
}

static inline const int32_t *tw_columns_of(const tw_layout *layout, const tw_part *part) {
    return (const int32_t *)layout->columns.items + part->first_column;
}

static inline tw_stream tw_stream_of(const tw_layout *layout, const tw_band_sweep *sweep,
                                     const char *values) {
    const tw_kernel *kernel = layout->config.kernel;
    return (tw_stream){
        sweep[1].first_group - sweep->first_group,
        (const uint32_t *)layout->steps.items + sweep->first_group,
        (const uint16_t *)layout->rows.items + sweep->first_group * kernel->rows,
        layout->shared.count ? (const uint16_t *)layout->shared.items + sweep->first_group : NULL,
        (const char *)layout->indices.items + sweep->first_step * kernel->index_bytes,
        values ? values + sweep->first_step * tw_step_values(kernel) * tw_value_size(kernel)
               : NULL};
}

#endif
