/* A plan as SVG: the operation's own figure, and a panel for each stage, with a bar for each tile's
 * cycles. */
#ifndef TW_PLAN_PICTURE_H
#define TW_PLAN_PICTURE_H

#include <stdio.h>

#include "plan/schedule.h"

/* The room that an operation's figure has, from (0, 0). */
enum { TW_FIGURE_WIDTH = 768, TW_FIGURE_HEIGHT = 296 };

bool tw_draw_plan(FILE *svg, const void *plan);

#endif
