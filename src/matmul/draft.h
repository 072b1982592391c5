/* One choice, laid out and made into a schedule on exact counts. */
#ifndef TW_MATMUL_DRAFT_H
#define TW_MATMUL_DRAFT_H

#include "matmul/search.h"

/* What the planner does with findings: nothing, use any there are, or make them. */
typedef enum { TW_IGNORE_FINDINGS, TW_USE_FINDINGS, TW_MAKE_FINDINGS } tw_findings_use;

/* All that shapes a schedule but the pattern. It has no padding. */
typedef struct {
    tw_matmul_problem problem;
    tw_pins pins;
    tw_target target;
    tw_findings_use findings;
    int32_t trace;
    int64_t epoch; /* of the findings, if they count */
} tw_matmul_key;

typedef struct {
    tw_schedule schedule;
    tw_matmul_key key;
    tw_layout layout;
    int64_t side;
    int64_t slot_bytes; /* for one partial row of one slice */
    tw_breakdown cost;  /* of the slowest task in each stage */
    double overfill;    /* of the fullest tile */
    const char *chosen_by;
    tw_array candidates; /* those that the report lists */
} tw_matmul_schedule;

extern const tw_operation tw_matmul_operation;

static inline const tw_matmul_schedule *tw_as_matmul(const tw_schedule *schedule) {
    return (const tw_matmul_schedule *)schedule;
}

/* `*out` is NULL if the kernel's indices cannot reach across a band. Unless they are pinned, the
 * passes are the fewest that fit. */
tw_status tw_draft_product(const tw_matmul_model *model, const tw_matmul_key *key,
                           const tw_choice *choice, tw_matmul_schedule **out);

/* Runs a schedule on the whole of a call's operands. */
tw_status tw_run_product(const tw_matmul_schedule *s, tw_matmul_call *call,
                         const tw_run_options *run);

#endif
