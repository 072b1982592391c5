/* A group's rows padded to the union of their columns, with one 16-bit index a step: a GEMM
 * microkernel's packed A, less its empty columns. It suits blocks, and barely sparse matrices.
 * In bf16 a step has two terms, which are an even column of the band and the next. */
#include "sparse/formats/format.h"

static bool applies(const tw_kernel *kernel, const tw_analysis *analysis, tw_isa isa,
                    int64_t columns) {
    return kernel->side <= analysis->height && tw_suits_width(kernel, analysis, isa, columns);
}

/* Neighbouring rows share the most columns, so they keep their order. */
static void tune(tw_config *config, const tw_target *target, double b_bytes, double c_bytes) {
    tw_tune_sorted(config, target, b_bytes, c_bytes);
    config->sorted = false;
}

/* Each block of rows ends with a group that is half empty, unless groups divide A's own blocks. */
static void estimate(const tw_part_estimate *part, tw_work *work) {
    const tw_reuse *reuse = &part->analysis->entries;
    const int rows = part->config->kernel->rows;
    const double share = part->entries / fmax((double)reuse->pattern->entries, 1);
    const double filled =
        fmax((double)reuse->filled_rows * share * (double)tw_ranges_of(part->config), rows);
    const double spare = part->analysis->height % tw_min(rows, TW_MOST_SIDE)
                             ? part->blocks * (rows - 1) / 2 / filled
                             : 0;
    work->steps = (double)tw_union_columns(reuse, rows) * share * (1 + spare);
    /* Two columns share a step as often as a group has any one column, and always in blocks. */
    const double fill = fmin(work->steps / fmax(ceil(work->rows / rows) * work->used, 1), 1);
    if (part->config->kernel->terms > 1)
        work->steps *= 1 - (part->analysis->side > 1 ? 1 : fill) / 2;
}

static int64_t encode(const tw_group_encoder g, const tw_kernel *kernel, tw_segment *rows,
                      void *to) {
    const int terms = kernel->terms;
    tw_row_merge merge = tw_begin_merge(&g, rows);
    int64_t step = 0;
    for (int32_t least; (least = tw_least_rank(&g, &merge)) < INT32_MAX; step++) {
        least -= (int32_t)(least - g.first_rank) & (terms - 1);
        ((uint16_t *)to)[step] = tw_index_of(&g, least);
        for (int term = 0; term < terms; term++)
            for (int64_t r = 0; r < g.height; r++)
                if (merge.next[r] == least + term)
                    tw_take_entry(&g, &merge, step * terms, r, r * terms + term);
    }
    return step;
}

static int64_t decode(const tw_kernel *kernel, const void *step, int64_t r) {
    (void)r;
    return tw_decode_per_row(kernel, step, 0);
}

/* A broadcast of B serves a vector for every 16 bytes of rows. Results with padding among them are
 * stored one by one. */
static double sddmm_cost(const tw_step_load *t) {
    enum { PIECE_BYTES = 16 };
    const tw_kernel *kernel = t->config->kernel;
    const double *price = t->price, values = t->work->steps * kernel->rows;
    const double pieces = tw_isa_vector_bytes(kernel->set->isa) / (double)PIECE_BYTES;
    const double padding = values - t->work->blocks * (double)(t->side * t->side);
    return values * price[TW_SAMPLED_PLACE] +
           fmin(values, 4 * fmax(padding, 0)) * price[TW_PADDED_PLACE] +
           t->vectors *
               (values * price[TW_FMA] + t->work->steps * pieces * price[TW_VECTOR_LOAD] / 2 +
                t->work->groups * kernel->rows * pieces * 2 * price[TW_MOVED_VECTOR]);
}

static double cost(const tw_step_load *t) {
    const tw_kernel *kernel = t->config->kernel;
    const double *price = t->price, values = t->work->steps * kernel->rows;
    if (kernel->sddmm)
        return sddmm_cost(t);
    if (kernel->narrow)
        return values * t->vectors * price[TW_FMA] +
               values * t->vectors / t->columns * price[TW_VECTOR_LOAD] +
               t->fetches * t->columns * price[TW_SCALAR_LOAD];
    return tw_wide_cost(t);
}

const tw_packed_format tw_dense_format = {.shares_fetches = true,
                                          .needs_unions = true,
                                          .applies = applies,
                                          .tune = tune,
                                          .estimate = estimate,
                                          .encode = encode,
                                          .decode = decode,
                                          .cost = cost};
