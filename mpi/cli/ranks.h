/* What tilewise-mpi's commands share. They are written as those of tilewise are, with one rule
 * more: the status of a collective call goes to together(), and any other to check(). Either way
 * each rank then takes part in exactly one agreement that fails, after which all leave. */
#ifndef TW_MPI_CLI_RANKS_H
#define TW_MPI_CLI_RANKS_H

#include "cli.h"
#include "tilewise_mpi.h"

extern const command distributed_mul_command, distributed_reduce_command;

void together(tw_status status);

int this_rank(void);

/* This rank's share of a file, which every rank must be able to open for itself. All ranks ask. */
tw_file_share share_of(const char *path, int axis);

/* The options of any plan, from a command's `first` on. */
enum { NETWORK, ENDING, SHOW_PLAN, JSON, SVG };

/* clang-format off */
#define PLAN_OPTIONS(first)                                                                        \
    [(first) + NETWORK] = {"network", 0, "TARGET", "price messages as cluster or JSON", READ},     \
    [(first) + ENDING] = {"ending", 0, "WHERE", "that partials meet: destination or spread"},      \
    [(first) + SHOW_PLAN] = {"plan", 0, NULL, "print the plan"},                                   \
    [(first) + JSON] = {"json", 0, NULL, "print the plan as JSON"},                                \
    [(first) + SVG] = {"svg", 0, "FILE", "draw each rank's load", WRITTEN}
/* clang-format on */

/* Free its `network`. */
tw_mpi_options plan_options(const arguments *args, int first);

void explain_ranks(const arguments *args, int first, const tw_mpi_plan *plan);

#endif
