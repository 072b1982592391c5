/* For int8 without runs: any four entries of a row make a step, and the microkernel interleaves
 * their rows of B for one dot product. Indices are bytes, so an entry takes two bytes in all. */
#include "sparse/formats/format.h"

/* Each segment's last step is half empty. */
static void estimate(const tw_part_estimate *part, tw_work *work) {
    const tw_kernel *kernel = part->config->kernel;
    const double padding = part->segments * (kernel->terms - 1) / 2 / kernel->rows;
    work->steps = fmax((tw_sorted_steps(part, work, 1) + padding) / kernel->terms,
                       part->segments / kernel->rows);
}

/* Padding is an integer zero, so it may meet any row of B. */
static int64_t encode(const tw_group_encoder g, const tw_kernel *kernel, tw_segment *rows,
                      void *to) {
    uint8_t *indices = to;
    const int64_t steps = tw_ceil_div(rows[0].count, TW_DOT_TERMS);
    memset(indices, 0, (size_t)(steps * kernel->index_bytes));
    for (int64_t r = 0; r < g.height; r++) {
        for (int64_t i = 0; i < rows[r].count; i++) {
            const int64_t entry = rows[r].begin + i;
            const int64_t place =
                (i / TW_DOT_TERMS * g.height + r) * TW_DOT_TERMS + i % TW_DOT_TERMS;
            indices[place] = (uint8_t)tw_index_of(&g, g.ranks[entry]);
            tw_place_entry(&g, entry, 0, place);
        }
    }
    return steps;
}

static int64_t decode(const tw_kernel *kernel, const void *step, int64_t value) {
    (void)kernel;
    return ((const uint8_t *)step)[value];
}

/* A shuffle is priced as an FMA. One vector of words takes three, and four vectors take eight. */
static double cost(const tw_step_load *t) {
    const tw_kernel *kernel = t->config->kernel;
    const double *price = t->price, vectors = t->columns / kernel->unit;
    const double shuffles = vectors + 2 * ceil(vectors / 2);
    const double arithmetic = (shuffles + vectors * kernel->int8->cost) * price[TW_FMA];
    const double loads = TW_DOT_TERMS * (price[TW_VECTOR_LOAD] + price[TW_SCALAR_LOAD] / 2);
    return t->work->steps * kernel->rows * sqrt(arithmetic * arithmetic + loads * loads);
}

const tw_packed_format tw_gathered_format = {.most_band_rows = UINT8_MAX + 1,
                                             .applies = tw_suits_width,
                                             .tune = tw_tune_sorted,
                                             .estimate = estimate,
                                             .encode = encode,
                                             .decode = decode,
                                             .cost = cost};
