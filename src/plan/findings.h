/* Findings (FFTW's wisdom): for each machine and problem, the configuration that was fastest. Both
 * are short texts, which an operation's tw_tuning writes. The store is the process's. */
#ifndef TW_PLAN_FINDINGS_H
#define TW_PLAN_FINDINGS_H

#include "base/status.h"

enum { TW_FINDING_TEXT_BYTES = 192 };

typedef struct {
    char problem[TW_FINDING_TEXT_BYTES], config[TW_FINDING_TEXT_BYTES];
} tw_finding;

/* Fills in this machine's configuration for the finding's problem, or leaves it empty. */
tw_status tw_recall_finding(tw_finding *finding);

/* Past TW_MAX_FINDINGS, the oldest is forgotten. */
tw_status tw_keep_finding(const tw_finding *finding);

int64_t tw_count_findings(void);

/* Counters for cache keys. The epoch changes whenever the store does, so a plan that follows
 * findings never depends on what a cache has evicted. The other counts only loading and clearing,
 * so a measured plan stays cached after its own finding is added. */
int64_t tw_findings_epoch(void);
int64_t tw_findings_loads(void);

#endif
