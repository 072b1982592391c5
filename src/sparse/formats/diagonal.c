/* Sliced DIA, for one column of B: each group of neighbouring rows lists the diagonals that cross
 * it. It suits stencils and banded matrices, whose values then need almost no indices. */
#include "sparse/formats/format.h"

static bool applies(const tw_kernel *kernel, const tw_analysis *analysis, tw_isa isa,
                    int64_t columns) {
    (void)kernel, (void)analysis, (void)isa;
    return columns == 1;
}

static void tune(tw_config *config, const tw_target *target, double b_bytes, double c_bytes) {
    (void)target, (void)b_bytes, (void)c_bytes;
    config->sorted = config->prefetch = false;
}

/* An entry starts a step unless it continues a diagonal from the row above, in the same group. */
static void estimate(const tw_part_estimate *part, tw_work *work) {
    const tw_reuse *reuse = &part->analysis->entries;
    const double continuing = (double)reuse->continuing / fmax((double)reuse->pattern->entries, 1);
    work->steps = part->entries * (1 - continuing * (1 - 1.0 / part->config->kernel->rows));
}

/* Merges the rows by rank less row. A row that has ended is at INT32_MAX. */
static int64_t encode(const tw_group_encoder g, const tw_kernel *kernel, tw_segment *rows,
                      void *to) {
    (void)kernel;
    tw_row_merge merge = tw_begin_merge(&g, rows);
    for (int r = 0; r < g.height; r++)
        merge.next[r] -= rows[r].count ? r : 0;
    int64_t step = 0;
    for (int32_t least; (least = tw_least_rank(&g, &merge)) < INT32_MAX; step++) {
        uint32_t taken = 0;
        for (int r = 0; r < g.height; r++) {
            if (merge.next[r] != least)
                continue;
            tw_take_entry(&g, &merge, step, r, r);
            merge.next[r] -= rows[r].count ? r : 0;
            taken |= UINT32_C(1) << r;
        }
        ((tw_diagonal_step *)to)[step] = (tw_diagonal_step){(int32_t)(least - g.first_rank), taken};
    }
    return step;
}

static int64_t decode(const tw_kernel *kernel, const void *step, int64_t r) {
    (void)kernel;
    return ((const tw_diagonal_step *)step)->first + r;
}

/* Each vector loads its values, its mask, and elements of B that are seldom aligned. */
static double cost(const tw_step_load *t) {
    const tw_kernel *kernel = t->config->kernel;
    const double *price = t->price, vectors = (double)kernel->rows / tw_lanes_of(kernel->set);
    return t->work->steps * vectors *
           (2 * price[TW_VECTOR_LOAD] + price[TW_SPLIT_LOAD] + price[TW_SCALAR_LOAD]);
}

const tw_packed_format tw_diagonal_format = {.in_place = true,
                                             .shares_fetches = true,
                                             .unchained = true,
                                             .stores_runs = true,
                                             .applies = applies,
                                             .tune = tune,
                                             .estimate = estimate,
                                             .encode = encode,
                                             .decode = decode,
                                             .cost = cost};
