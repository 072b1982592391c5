/* A task of a reduction: some columns of a region, from its sources or from partial results, to
 * partial results or to the output. */
#ifndef TW_OPS_REDUCE_PIECE_H
#define TW_OPS_REDUCE_PIECE_H

#include "ops/reduce/job.h"
#include "plan/schedule.h"

/* Rows of a region's partial results among the shared bytes. A row has a plane or two of columns.
 */
typedef struct {
    int64_t offset, plane, rows; /* no rows: none */
} tw_partials;

typedef struct {
    int64_t region, first_column, columns;
    int64_t first_source, sources; /* none: it reads `from` */
    int64_t first_unit, end_unit;  /* of each source */
    tw_partials from, to;          /* without `to`, it finishes */
} tw_piece;

/* What one run works on, for each reduction. */
typedef struct {
    const char *x;
    char *out;
} tw_reduce_operands;

int64_t tw_piece_scratch_bytes(const tw_job *job, tw_isa isa, const tw_piece *piece);

/* The tile's `call` is an array of tw_reduce_operands. */
void tw_run_piece(tw_tile *tile, const tw_job *job, tw_isa isa, const tw_piece *piece);

#endif
