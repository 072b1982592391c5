#include "reduce/terms.h"

enum {
    MOST_FOLDED_BYTES = 512, /* a leaf is then a page, and halving still short */
    MOST_RUN_BYTES = 4096,
    FOLDS_IN_A_RUN = 8, /* at least, once a folded row fills a vector: less is mostly padding */
    SHORTEST_RUN = 48,  /* below it, gathering across the columns beats halving for each */
    FEWEST_COLUMNS = 8, /* below it, so few lanes work that a pass for each column is faster */
};

tw_folding tw_choose_folding(int64_t rows, const tw_dimension *reduced, const tw_dimension *kept,
                             int64_t size) {
    tw_folding f = {rows, reduced->length, 1, 1};
    if (rows == 0)
        return f;
    const bool side_by_side =
        reduced->stride == kept->length * kept->stride && kept->length <= MOST_FOLDED_BYTES;
    const bool along =
        kept->length < FEWEST_COLUMNS || (reduced->stride > 0 && reduced->stride < kept->stride);
    if (side_by_side)
        f.period = kept->length;
    else if (!along || (f.run < SHORTEST_RUN && f.run <= kept->length))
        return f;
    for (int64_t bytes = f.period * size; 2 * bytes <= MOST_FOLDED_BYTES; bytes *= 2) {
        if (2 * f.fold * (bytes < TW_LEAST_LEAF_BYTES ? 1 : FOLDS_IN_A_RUN) > f.run)
            break;
        f.fold *= 2;
    }
    /* Many short runs are the long rows themselves, and need no padding. */
    if (f.run % f.fold && f.run * f.period * size <= MOST_RUN_BYTES && rows / f.run >= TW_LEAF_ROWS)
        f.fold = f.run;
    f.period = f.fold > 1 ? f.period : 1;
    return f;
}
