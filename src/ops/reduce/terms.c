#include "ops/reduce/terms.h"

enum {
    CACHED_ROW_BYTES =
        4096, /* each row of a leaf then has its own page, which prefetchers follow */
    UNCACHED_ROW_BYTES = 128, /* such tiles are many and small, and need small units */
    FOLDS_IN_A_RUN = 16, /* at least, once a long row fills a vector: fewer are mostly halving */
    MOST_WHOLE_RUN_BYTES = 16384, /* the kernel's order is as good as pairwise up to here */
    SHORTEST_RUN = 48,  /* below it, gathering across the columns beats halving for each */
    FEWEST_COLUMNS = 8, /* below it, so few lanes work that a pass for each column is faster */
};

tw_folding tw_choose_folding(const tw_reduce_problem *problem, bool cached, int64_t rows,
                             const tw_dimension *reduced, const tw_dimension *kept) {
    const int64_t size = (int64_t)tw_dtype_size(problem->working);
    const int64_t most_bytes = cached ? CACHED_ROW_BYTES : UNCACHED_ROW_BYTES;
    tw_folding f = {rows, reduced->length, 1, 1, false};
    if (rows == 0)
        return f;
    if (TW_FOLDS_RUNS(problem->working, problem->op) && problem->input == problem->working &&
        rows == f.run && reduced->stride == size && rows * size >= TW_LEAST_LEAF_BYTES &&
        rows * size <= MOST_WHOLE_RUN_BYTES)
        return (tw_folding){rows, rows, TW_LEAST_LEAF_BYTES / size, 1, true};
    const bool side_by_side =
        kept->length <= most_bytes && reduced->stride == kept->length * kept->stride;
    const bool along =
        kept->length < FEWEST_COLUMNS || (reduced->stride > 0 && reduced->stride < kept->stride);
    if (side_by_side)
        f.period = kept->length;
    else if (!along || (f.run < SHORTEST_RUN && f.run <= kept->length))
        return f;
    for (int64_t bytes = f.period * size; 2 * bytes <= most_bytes; bytes *= 2) {
        if (2 * f.fold * (bytes < TW_LEAST_LEAF_BYTES ? 1 : FOLDS_IN_A_RUN) > f.run)
            break;
        f.fold *= 2;
    }
    /* Many short runs are the long rows themselves, and need no padding. */
    if (f.fold > 1 && f.run * f.period * size <= most_bytes && rows / f.run >= TW_LEAF_ROWS)
        f.fold = f.run;
    f.period = f.fold > 1 ? f.period : 1;
    return f;
}
