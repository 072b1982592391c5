/* One choice, laid out and made into a schedule on exact counts. */
#ifndef TW_MATMUL_DRAFT_H
#define TW_MATMUL_DRAFT_H

#include "matmul/search.h"

/* What the planner does with findings: nothing, use any there are, or make them. */
typedef enum { TW_IGNORE_FINDINGS, TW_USE_FINDINGS, TW_MAKE_FINDINGS } tw_findings_use;

/* All that shapes a schedule but the pattern. It has no padding. */
typedef struct {
    const tw_product *product;
    tw_matmul_problem problem;
    tw_pins pins;
    tw_target target;
    tw_findings_use findings;
    int16_t trace;
    int16_t turned; /* A is the transpose of the caller's matrix; only strips care */
    int64_t epoch;  /* of the findings, if they count */
} tw_matmul_key;

struct tw_matmul_schedule {
    tw_schedule schedule;
    tw_matmul_key key;
    tw_layout layout;
    int64_t side;
    bool adds;          /* it has partial results */
    int64_t slot_bytes; /* from one of them to the next of the same result */
    tw_breakdown cost;  /* of the slowest task in each stage */
    double overfill;    /* of the fullest tile */
    const char *chosen_by;
    tw_array candidates; /* those that the report lists */
};

static inline const tw_matmul_schedule *tw_as_matmul(const tw_schedule *schedule) {
    return (const tw_matmul_schedule *)schedule;
}

/* `*out` is NULL if the kernel's indices cannot reach across a band. Unless they are pinned, the
 * passes are the fewest that fit. */
tw_status tw_draft_product(const tw_matmul_model *model, const tw_matmul_key *key,
                           const tw_choice *choice, tw_matmul_schedule **out);

void tw_clear_product(tw_schedule *schedule);

#endif
