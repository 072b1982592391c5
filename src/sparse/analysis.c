#include "sparse/analysis.h"

#include "base/sizes.h"

/* A few zeros that were dropped from dense blocks do not disqualify them. */
static const double NEARLY_FULL = 0.9;

/* Ragged edges leave room for fewer entries in the average block. */
static double most_blocks(const tw_pattern *pattern, int64_t side) {
    const double height = (double)pattern->rows / (double)tw_ceil_div(pattern->rows, side);
    const double width = (double)pattern->columns / (double)tw_ceil_div(pattern->columns, side);
    return (double)pattern->entries / (NEARLY_FULL * height * width);
}

/* The blocks that their top rows show, which is far quicker than merging all the rows. */
static int64_t fewest_blocks(const tw_pattern *pattern, int64_t side) {
    const int32_t *indices = pattern->indices, other_block = (int32_t)-side;
    int64_t blocks = 0;
    for (int64_t row = 0; row < pattern->rows; row += side) {
        const int64_t begin = pattern->pointers[row], end = pattern->pointers[row + 1];
        uint32_t of_row = begin < end;
        for (int64_t entry = begin + 1; entry < end; entry++)
            of_row += ((indices[entry] ^ indices[entry - 1]) & other_block) != 0;
        blocks += of_row;
    }
    return blocks;
}

/* Blocks of one side are made of blocks of the side before, and most patterns fail at the first. */
static tw_status detect(const tw_pattern *pattern, tw_analysis *analysis) {
    for (int64_t side = 4; side <= tw_min(TW_MOST_SIDE, tw_min(pattern->rows, pattern->columns));
         side *= 2) {
        const int64_t most = (int64_t)most_blocks(pattern, side);
        tw_pattern *mask = NULL;
        if (fewest_blocks(pattern, side) <= most)
            TW_TRY(tw_mask_of(pattern, side, most, &mask));
        if (!mask)
            break;
        tw_release(analysis->mask);
        analysis->mask = mask;
        analysis->side = side;
    }
    return TW_OK;
}

/* Rows of one block have the same length and first column, which rows seldom have by chance. */
static int64_t height_of(const tw_pattern *pattern) {
    const int64_t *pointers = pattern->pointers;
    int64_t height = 1;
    for (int64_t more = 4; more <= tw_min(TW_MOST_SIDE, pattern->rows); more *= 2) {
        int64_t alike = 0;
        for (int64_t row = 0; row < pattern->rows; row++) {
            const int64_t top = row & -more, length = pointers[row + 1] - pointers[row];
            if (length && length == pointers[top + 1] - pointers[top] &&
                pattern->indices[pointers[row]] == pattern->indices[pointers[top]])
                alike += length;
        }
        if ((double)alike <= NEARLY_FULL * (double)pattern->entries)
            break;
        height = more;
    }
    return height;
}

tw_status tw_find_blocks(const tw_pattern *pattern, int64_t side, tw_analysis *analysis) {
    analysis->side = tw_max(side, 1);
    if (side > 1)
        TW_TRY(tw_mask_of(pattern, side, pattern->entries, &analysis->mask));
    else if (side == 0 && pattern->entries > 0)
        TW_TRY(detect(pattern, analysis));
    analysis->height = tw_max(analysis->side, height_of(pattern));
    return analysis->mask ? tw_measure_reuse(analysis->mask, &analysis->of_mask) : TW_OK;
}

void tw_clear_analysis(tw_analysis *analysis) {
    tw_clear_reuse(&analysis->entries);
    tw_clear_reuse(&analysis->of_mask);
    tw_release(analysis->mask);
}

int64_t tw_analysis_bytes(const tw_analysis *analysis) {
    const tw_pattern *mask = analysis->mask;
    const int64_t ranked = (analysis->entries.own_ranks ? analysis->entries.pattern->entries : 0) +
                           analysis->entries.used +
                           (mask ? 2 * (mask->entries + mask->rows) + analysis->of_mask.used : 0);
    return (int64_t)sizeof *analysis + ranked * (int64_t)sizeof(int32_t);
}
