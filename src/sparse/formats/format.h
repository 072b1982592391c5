/* A packed format: how a group of rows is encoded for its microkernels. Each has one file here,
 * which says when it applies, estimates its size, encodes it and prices it. */
#ifndef TW_SPARSE_FORMATS_FORMAT_H
#define TW_SPARSE_FORMATS_FORMAT_H

#include "format/arrays.h"
#include "sparse/analysis.h"
#include "sparse/config.h"
#include "sparse/row_order.h"
#include "target/target.h"

/* What one part does for each panel: estimated while searching, and counted once it is built. */
typedef struct {
    double rows, sweeps, groups, steps;
    double shared_fetches;           /* of a row of B, that serve two rows of A */
    double block_rows, blocks;       /* square ones */
    double range, used, packed_rows; /* rows of B: in its range, referenced, and packed */
    double slots;                    /* its rows that are partial */
    double sums, terms, foreign;     /* in the combine stage */
} tw_work;

/* A part's expected entries, the (row, band) pairs that hold them, and its blocks of rows. */
typedef struct {
    const tw_analysis *analysis;
    const tw_config *config;
    double entries, segments, blocks;
} tw_part_estimate;

/* One part's work on one slice of n, for pricing its steps. */
typedef struct {
    const double *price; /* the target's: see kernel/costs.h */
    const tw_config *config;
    const tw_work *work;
    bool ragged;                   /* n is not whole vectors */
    double strips, panels, visits; /* in the slice; and the passes over A's stream */
    double columns, vectors;       /* in a strip; vectors are weighted by their width */
    double fetches;                /* of rows of B, for each strip */
    int64_t side;                  /* of the work's blocks */
} tw_step_load;

/* The encoder's state for one group. It is passed by value, so that it stays in registers. */
typedef struct {
    const int32_t *ranks;    /* each entry's place in the part's list of columns */
    const int64_t *entries;  /* each entry's place in A; NULL: the same */
    uint8_t *const *in_both; /* see tw_row_scratch */
    void *places;
    tw_dtype place_type;
    int64_t height, first_value;
    int64_t first_rank, end_rank, index_step; /* of the band; `end_rank` is its row of zeros */
} tw_group_encoder;

static inline uint16_t tw_index_of(const tw_group_encoder *g, int64_t rank) {
    return (uint16_t)((rank - g->first_rank) * g->index_step);
}

/* Records that an entry is the value of row r at a step. */
static inline void tw_place_entry(const tw_group_encoder *g, int64_t entry, int64_t step,
                                  int64_t r) {
    tw_set_index(g->places, g->place_type, g->entries ? g->entries[entry] : entry,
                 g->first_value + step * g->height + r);
}

/* A merge of a group's rows in order of rank. A row that has ended is at INT32_MAX. */
typedef struct {
    tw_segment *rows;
    int32_t next[TW_MOST_GROUP_ROWS];
} tw_row_merge;

static inline tw_row_merge tw_begin_merge(const tw_group_encoder *g, tw_segment *rows) {
    tw_row_merge merge = {.rows = rows};
    for (int64_t r = 0; r < g->height; r++)
        merge.next[r] = rows[r].count ? g->ranks[rows[r].begin] : INT32_MAX;
    return merge;
}

static inline int32_t tw_least_rank(const tw_group_encoder *g, const tw_row_merge *merge) {
    int32_t least = INT32_MAX;
    for (int64_t r = 0; r < g->height; r++)
        least = merge->next[r] < least ? merge->next[r] : least;
    return least;
}

static inline void tw_take_entry(const tw_group_encoder *g, tw_row_merge *merge, int64_t step,
                                 int64_t r, int64_t value) {
    tw_segment *row = &merge->rows[r];
    tw_place_entry(g, row->begin++, step, value);
    merge->next[r] = --row->count ? g->ranks[row->begin] : INT32_MAX;
}

typedef struct {
    /* Indices are row numbers and padding needs no row of zeros, so B may be read in place.
     * Otherwise they are 16-bit offsets into a packed band. */
    bool in_place;
    bool unpadded;     /* it suits any pattern, as the last resort */
    bool out_of_order; /* a row's terms are not summed in the order of their columns */
    bool stores_runs;  /* it is narrow, but stores neighbouring rows as vectors */
    /* One fetch of B serves a whole group. Padding then multiplies real data, so a band with Inf or
     * NaN goes to the reference kernel. Otherwise padding points at a row of zeros. */
    bool shares_fetches;
    bool counts_shared_steps; /* its stream has `shared` */
    bool needs_unions;        /* its estimate calls tw_union_columns */
    bool unchained;           /* its steps do not wait for one another's FMAs */
    int strips_at_once;       /* in one pass over the stream, if more than one */
    int most_band_rows;       /* if its indices are not as above */

    /* Whether to try a kernel on slices of `columns`, where the widest vectors are `isa`'s. */
    bool (*applies)(const tw_kernel *kernel, const tw_analysis *analysis, tw_isa isa,
                    int64_t columns);
    /* Sets `sorted` and `prefetch`, for a tile that touches so many bytes of B and of C. */
    void (*tune)(tw_config *config, const tw_target *target, double b_bytes, double c_bytes);
    void (*estimate)(const tw_part_estimate *part, tw_work *work); /* its steps */
    /* NULL, or it puts a sweep's sorted rows in the order of their groups. */
    void (*arrange)(const tw_group_encoder *g, tw_segment *rows, int64_t count,
                    const tw_row_scratch *scratch);
    /* NULL, or a row's weight in balancing parts. Few rows are longer than `long_row`. */
    int64_t (*weigh)(int64_t length, int64_t long_row);
    /* NULL, or how many of the next `most` rows make a group. */
    int64_t (*group_rows)(const tw_segment *rows, int64_t most);
    /* Writes a group's indices, with room for a step per entry, and returns its steps. */
    int64_t (*encode)(tw_group_encoder g, const tw_kernel *kernel, tw_segment *rows, void *indices);
    int64_t (*decode)(const tw_kernel *kernel, const void *step, int64_t r); /* value r's index */
    double (*cost)(const tw_step_load *load); /* cycles of all the steps, for one strip */
} tw_packed_format;

extern const tw_packed_format *const tw_formats[];

static inline const tw_packed_format *tw_format_of(const tw_kernel *kernel) {
    return tw_formats[kernel->format];
}

/* Defaults that several formats share. */
bool tw_suits_width(const tw_kernel *kernel, const tw_analysis *analysis, tw_isa isa,
                    int64_t columns);
void tw_tune_sorted(tw_config *config, const tw_target *target, double b_bytes, double c_bytes);
double tw_sorted_steps(const tw_part_estimate *part, const tw_work *work, double steps_an_entry);
int64_t tw_decode_per_row(const tw_kernel *kernel, const void *step, int64_t r);
double tw_wide_cost(const tw_step_load *load);

/* A step has so many values, of so many bytes each. */
static inline int64_t tw_step_values(const tw_kernel *kernel) {
    return (int64_t)kernel->rows * kernel->terms;
}

static inline int64_t tw_value_size(const tw_kernel *kernel) {
    return kernel->run * (int64_t)tw_dtype_size(kernel->types.a);
}

/* What a stream takes for each step, and for each group besides. */
static inline int64_t tw_step_bytes(const tw_kernel *kernel) {
    return tw_step_values(kernel) * tw_value_size(kernel) + kernel->index_bytes;
}

static inline int64_t tw_group_bytes(const tw_kernel *kernel) {
    return 4 + 2 * (kernel->rows + tw_format_of(kernel)->counts_shared_steps);
}

/* How far an index moves from one row of B to the next. */
static inline int64_t tw_index_step(const tw_config *config) {
    return tw_format_of(config->kernel)->in_place
               ? 1
               : tw_packed_row_bytes(config) / config->kernel->index_unit;
}

/* The row of zeros after a band needs an index too. One band's sum in int8 must fit in int32. */
static inline int64_t tw_most_band_rows(const tw_config *config) {
    const tw_packed_format *format = tw_format_of(config->kernel);
    if (format->in_place)
        return config->kernel->window ? config->kernel->window : INT32_MAX;
    if (format->most_band_rows)
        return format->most_band_rows;
    return tw_min(UINT16_MAX / tw_index_step(config), TW_MOST_INT32_TERMS / config->kernel->run);
}

#endif
