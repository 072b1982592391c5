/* The notations of tw_plan_describe besides JSON, which is report.c's. */
#ifndef TW_PLAN_REPORT_H
#define TW_PLAN_REPORT_H

#include <stdio.h>

#include "plan/schedule.h"

/* summary.c. Turns a report, which it releases, into a few lines for a person: what was chosen,
 * why, what bounds it, and the runners-up. The result is for tw_write_document. */
json_t *tw_summarise(json_t *report, const tw_operation *operation);

/* picture.c. SVG: the operation's own figure, of this size from (0, 0), and then a panel for each
 * stage, with a bar for each tile's cycles. */
enum { TW_FIGURE_WIDTH = 768, TW_FIGURE_HEIGHT = 296 };
bool tw_draw_plan(FILE *svg, const void *plan);

#endif
