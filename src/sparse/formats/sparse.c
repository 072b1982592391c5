/* Sliced ELL over rows sorted by length (SELL-C-sigma): a 16-bit index for each row at each step.
 */
#include "sparse/formats/format.h"

static void estimate(const tw_part_estimate *part, tw_work *work) {
    work->steps = tw_sorted_steps(part, work, 1);
}

static int64_t encode(const tw_group_encoder g, const tw_kernel *kernel, tw_segment *rows,
                      void *to) {
    (void)kernel;
    uint16_t *indices = to;
    const int64_t steps = rows[0].count;
    for (int64_t r = 0; r < g.height; r++) {
        const tw_segment row = rows[r];
        int64_t step = 0;
        for (; step < row.count; step++) {
            indices[step * g.height + r] = tw_index_of(&g, g.ranks[row.begin + step]);
            tw_place_entry(&g, row.begin + step, step, r);
        }
        for (; step < steps; step++)
            indices[step * g.height + r] = tw_index_of(&g, g.end_rank);
    }
    return steps;
}

/* A group of one row has no other to share the load of a value or an index with, nor its loop. */
static double cost(const tw_step_load *t) {
    const tw_kernel *kernel = t->config->kernel;
    const double *price = t->price, values = t->work->steps * kernel->rows;
    if (kernel->narrow)
        return values * t->vectors * price[TW_FMA] + values * price[TW_GATHERED_PIECE];
    return tw_wide_cost(t) + (kernel->rows == 1) * values * price[TW_SCALAR_LOAD];
}

const tw_packed_format tw_sparse_format = {.applies = tw_suits_width,
                                           .tune = tw_tune_sorted,
                                           .estimate = estimate,
                                           .encode = encode,
                                           .decode = tw_decode_per_row,
                                           .cost = cost};
