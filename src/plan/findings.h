/* What measuring has found, for the whole process: for each problem, the choice that was fastest.
 * Both are short texts, which the operation's planner writes and compares. */
#ifndef TW_PLAN_FINDINGS_H
#define TW_PLAN_FINDINGS_H

#include <stdbool.h>

#include "base/status.h"

enum { TW_FINDING_TEXT_BYTES = 192 };

typedef struct {
    char problem[TW_FINDING_TEXT_BYTES], choice[TW_FINDING_TEXT_BYTES];
} tw_finding;

/* Fills in the choice for the finding's problem, if there is one. */
bool tw_recall_finding(tw_finding *finding);

/* Past TW_MAX_FINDINGS, the oldest is forgotten. */
tw_status tw_keep_finding(const tw_finding *finding);

int64_t tw_count_findings(void);

/* Changes when findings are loaded or cleared, so that cached plans can be told from new ones. */
int64_t tw_findings_epoch(void);

typedef enum { TW_SEARCHED, TW_REUSED, TW_MEASURED, TW_PLANNING_EVENTS } tw_planning_event;
void tw_count_planning(tw_planning_event event);

#endif
