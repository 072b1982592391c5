/* The schedule of every operation on a graph: a few sweeps, each a stage, over the rows of its
 * pattern or of the transpose. Rows are cut into units of equal work, which threads may steal. A
 * row is never split, and the units do not depend on the target, so neither do the results. */
#ifndef TW_OPS_GRAPH_SWEEP_H
#define TW_OPS_GRAPH_SWEEP_H

#include "format/pattern.h"
#include "kernel/kernel.h"
#include "plan/tile.h"
#include "target/target.h"

enum { TW_MOST_SWEEPS = 3 };

typedef struct {
    const tw_graph_kernel *kernel;
    tw_adjacency edges;
    const int64_t *origins; /* by source: each entry's place in the order by target */
    int64_t number;
    char *scratch, *shared;
} tw_unit;

typedef struct {
    const char *name;
    bool by_source;
    void (*run)(const void *call, const tw_unit *unit);
} tw_sweep;

typedef struct {
    const tw_sweep *sweeps[TW_MOST_SWEEPS]; /* NULL: left out */
    int64_t dtype;
    int64_t row_bytes, piece_bytes; /* that an entry gathers: in all, and for one head */
    int64_t shared_bytes;
    int64_t scratch_bytes, scratch_bytes_an_entry; /* of a unit */
} tw_sweeps;

const tw_graph_kernel *tw_graph_kernel_for(const tw_target *target, const tw_sweeps *problem);

int64_t tw_count_units(const tw_pattern *pattern, int64_t row_bytes);

/* The pattern keeps the schedule. */
tw_status tw_run_sweeps(tw_pattern *pattern, const tw_sweeps *problem, const void *call,
                        const tw_run_options *run);

#endif
