/* Cholesky factors, as the executor and the reports see them. */
#include "cholesky/report.h"
#include "cholesky/task.h"

static void clear(tw_schedule *schedule) {
    json_decref(((tw_cholesky_schedule *)schedule)->candidates);
}

const tw_operation tw_cholesky_operation = {"cholesky", tw_run_cholesky_task, tw_describe_cholesky,
                                            NULL, clear};
