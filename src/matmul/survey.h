/* What is known of a pattern before the search: its square blocks, and its profiles entry by entry
 * and block by block. */
#ifndef TW_MATMUL_SURVEY_H
#define TW_MATMUL_SURVEY_H

#include "matmul/profile.h"

typedef struct {
    int64_t side;
    int64_t height; /* of its blocks, which may be more if they are not square */
    tw_profile entries;
    tw_pattern *mask; /* NULL at side 1 */
    tw_profile of_mask;
    const int32_t *order; /* not NULL: the pattern is A's rows in this order, with `origins` */
    /* For strips: the caller's part for each, or else the caller's partitioner, if any. */
    const int32_t *partition;
    const tw_partitioner *partitioner;
} tw_survey;

/* `survey` starts from zeros, but for its last members. Clear it whether or not this fails. With
 * `side` 0, the side is the largest whose blocks are nearly full. */
tw_status tw_find_blocks(const tw_pattern *pattern, int64_t side, tw_survey *survey);
void tw_clear_survey(tw_survey *survey);

static inline const tw_profile *tw_blocks_of(const tw_survey *survey) {
    return survey->mask ? &survey->of_mask : &survey->entries;
}

#endif
