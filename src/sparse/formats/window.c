/* For one to four columns, without gathers. A step is a byte for each row and then a window's
 * 16-bit start. Every row whose next entry lies in the window takes it: see kernel/spmm/window.h.
 */
#include "sparse/formats/format.h"

/* Rows drift apart like random walks, and those ahead of the window wait. This is a fit to
 * simulations, in the entries that a row has in a window. */
static void estimate(const tw_part_estimate *part, tw_work *work) {
    const tw_reuse *reuse = &part->analysis->entries;
    const tw_kernel *kernel = part->config->kernel;
    const double density =
        (double)reuse->pattern->entries / fmax((double)reuse->filled_rows * (double)reuse->used, 1);
    const double in_window = density * (kernel->window - kernel->rows / 4.0);
    const double waiting =
        (0.4 + kernel->rows / 53.0) / (0.45 * in_window + 0.34 * sqrt(in_window) + 1e-9);
    work->steps = tw_sorted_steps(part, work, fmin(kernel->rows, 1 + waiting));
}

/* A window starts on a whole vector, at or before the least rank left. */
static int64_t encode(const tw_group_encoder g, const tw_kernel *kernel, tw_segment *rows,
                      void *to) {
    tw_row_merge merge = tw_begin_merge(&g, rows);
    const int lanes = tw_lanes_of(kernel->set);
    int64_t step = 0;
    for (int32_t least; (least = tw_least_rank(&g, &merge)) < INT32_MAX; step++) {
        const int64_t start = least - ((least - g.first_rank) & (lanes - 1));
        const int64_t end = tw_min(start + kernel->window, INT32_MAX);
        uint8_t *offsets = (uint8_t *)to + step * kernel->index_bytes;
        *(uint16_t *)(offsets + g.height) = tw_index_of(&g, start);
        for (int64_t r = 0; r < g.height; r++) {
            offsets[r] = merge.next[r] < end ? (uint8_t)(merge.next[r] - start) : 0;
            if (merge.next[r] < end)
                tw_take_entry(&g, &merge, step, r, r);
        }
    }
    return step;
}

static int64_t decode(const tw_kernel *kernel, const void *step, int64_t r) {
    return ((const uint16_t *)step)[kernel->rows / 2] + ((const uint8_t *)step)[r];
}

static double cost(const tw_step_load *t) {
    const tw_kernel *kernel = t->config->kernel;
    return t->work->steps / tw_lanes_of(kernel->set) *
           (t->price[TW_WINDOW_STEP] * kernel->rows * t->visits / t->strips +
            t->price[TW_WINDOW_VECTOR] * kernel->window);
}

const tw_packed_format tw_window_format = {.shares_fetches = true,
                                           .unchained = true,
                                           .strips_at_once = TW_WINDOW_COLUMNS,
                                           .applies = tw_suits_width,
                                           .tune = tw_tune_sorted,
                                           .estimate = estimate,
                                           .encode = encode,
                                           .decode = decode,
                                           .cost = cost};
