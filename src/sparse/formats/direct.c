/* CSR: one row to a group, with 32-bit indices. It suits graphs and meshes, whose B is too large,
 * and too little reused, to pack. */
#include "sparse/formats/format.h"

/* Rows in their own order are one run of C. That beats fewer mispredicted loops once C, and as much
 * of B, crowd the cache. */
static void tune(tw_config *config, const tw_target *target, double b_bytes, double c_bytes) {
    config->sorted = config->kernel->sddmm
                         ? config->bands > 1
                         : config->strip * tw_element_bytes(config) <= TW_CACHE_LINE ||
                               4 * c_bytes <= tw_cache_bytes(target, 1);
    config->prefetch = config->kernel->sddmm
                           ? !config->packed && b_bytes > tw_cache_bytes(target, 1)
                           : 2 * b_bytes > tw_cache_bytes(target, 2);
}

static void estimate(const tw_part_estimate *part, tw_work *work) {
    work->steps = part->entries;
}

static int64_t encode(const tw_group_encoder g, const tw_kernel *kernel, tw_segment *rows,
                      void *to) {
    (void)kernel;
    const tw_segment row = rows[0];
    for (int64_t step = 0; step < row.count; step++) {
        ((uint32_t *)to)[step] = (uint32_t)(g.ranks[row.begin + step] - g.first_rank);
        tw_place_entry(&g, row.begin + step, step, 0);
    }
    return row.count;
}

static int64_t decode(const tw_kernel *kernel, const void *step, int64_t r) {
    (void)kernel;
    return ((const uint32_t *)step)[r];
}

static double cost(const tw_step_load *t) {
    const double *price = t->price, results = t->work->steps;
    if (t->config->kernel->spmm)
        return tw_wide_cost(t);
    return results * (t->vectors * (price[TW_FMA] + price[TW_VECTOR_LOAD] / 2) +
                      price[TW_SCALAR_LOAD] + price[TW_SAMPLED_SUM] + price[TW_SAMPLED_PLACE]);
}

const tw_packed_format tw_direct_format = {.in_place = true,
                                           .unpadded = true,
                                           .applies = tw_suits_width,
                                           .tune = tune,
                                           .estimate = estimate,
                                           .encode = encode,
                                           .decode = decode,
                                           .cost = cost};
