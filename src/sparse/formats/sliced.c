/* Sliced ELL over rows sorted by length, for one column of B, which it reads in place. It suits
 * graphs and meshes. Indices have 16 bits in a kernel with a `window`, and otherwise 32. A row that
 * dwarfs the next would be mostly padding, so it has a group to itself, and fills every place of
 * its steps. */
#include "sparse/formats/format.h"

static bool applies(const tw_kernel *kernel, const tw_analysis *analysis, tw_isa isa,
                    int64_t columns) {
    (void)kernel, (void)analysis, (void)isa;
    return columns == 1;
}

/* The rows that go alone are those that would cause half of the padding, or more. */
static void estimate(const tw_part_estimate *part, tw_work *work) {
    work->steps = (tw_sorted_steps(part, work, 1) + part->entries / part->config->kernel->rows) / 2;
}

/* What a row is longer than its group's others comes with their padding, or waits for each FMA. */
static int64_t weigh(int64_t length, int64_t long_row) {
    return 1 + length + 4 * tw_max(length - long_row, 0);
}

/* An empty row has no index for its padding to repeat, so it goes only with other empty ones. */
static int64_t group_rows(const tw_segment *rows, int64_t most) {
    enum { SHORT_ROW = 16 };
    if (most == 1 || rows[0].count > 2 * (int64_t)rows[1].count + SHORT_ROW)
        return 1;
    while (rows[0].count && !rows[most - 1].count)
        most--;
    return most;
}

static void set_index(const tw_kernel *kernel, void *indices, int64_t place, int64_t index) {
    if (kernel->window)
        ((uint16_t *)indices)[place] = (uint16_t)index;
    else
        ((uint32_t *)indices)[place] = (uint32_t)index;
}

static int64_t encode(const tw_group_encoder g, const tw_kernel *kernel, tw_segment *rows,
                      void *to) {
    const bool alone = rows[1].row == TW_NO_ROW;
    const int64_t steps = alone ? tw_ceil_div(rows[0].count, g.height) : rows[0].count;
    const int64_t stride = alone ? 1 : g.height;
    int64_t index = 0;
    for (int64_t r = 0; r < stride; r++) {
        const tw_segment row = rows[r];
        int64_t place = r;
        for (int64_t entry = row.begin; entry < row.begin + row.count; entry++, place += stride) {
            set_index(kernel, to, place, index = g.ranks[entry] - g.first_rank);
            tw_place_entry(&g, entry, 0, place);
        }
        for (; place < steps * g.height; place += stride)
            set_index(kernel, to, place, index);
    }
    for (int64_t r = stride; r < g.height; r++)
        rows[r].row = rows[0].row;
    return steps;
}

static int64_t decode(const tw_kernel *kernel, const void *step, int64_t r) {
    return kernel->window ? ((const uint16_t *)step)[r] : ((const uint32_t *)step)[r];
}

static double cost(const tw_step_load *t) {
    return t->work->steps * t->config->kernel->rows * t->price[TW_GATHERED_PIECE];
}

const tw_packed_format tw_sliced_format = {.in_place = true,
                                           .applies = applies,
                                           .tune = tw_tune_sorted,
                                           .estimate = estimate,
                                           .weigh = weigh,
                                           .group_rows = group_rows,
                                           .encode = encode,
                                           .decode = decode,
                                           .cost = cost};
