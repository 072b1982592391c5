/* A plan for a person to read: what was chosen, why, what bounds it, and what came next. */
#ifndef TW_PLAN_SUMMARY_H
#define TW_PLAN_SUMMARY_H

#include "base/document.h"

/* Takes a plan's report, which it releases, and gives a document for tw_write_document. */
json_t *tw_summarise(json_t *report);

#endif
