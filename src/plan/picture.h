/* A schedule as SVG: a panel for each stage, with a bar for each tile's cycles. */
#ifndef TW_PLAN_PICTURE_H
#define TW_PLAN_PICTURE_H

#include <stdio.h>

#include "plan/schedule.h"

void tw_draw_schedule(FILE *svg, const void *schedule);

#endif
