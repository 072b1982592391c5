/* The loops round the microkernel, as config.h shows them, for SpMM and SDDMM alike: over a slice's
 * panels and a part's blocks, packing each band of B as its sweeps come. */
#ifndef TW_SPARSE_PRODUCT_LOOPS_H
#define TW_SPARSE_PRODUCT_LOOPS_H

#include "sparse/product/schedule.h"

/* A panel stays within one item of the batch. */
typedef struct {
    int64_t begin, end;      /* of the slice, among the batch's columns */
    int64_t offset, columns; /* of the panel, in the slice */
    int64_t item, column;    /* where it begins in the caller's tensors */
} tw_panel;

typedef struct {
    tw_tile *tile;
    const tw_product_schedule *s;
    const tw_layout *layout;
    const tw_product_call *call;
    const tw_part *part;
    int64_t part_number, slice; /* through all the passes */
    bool combining;             /* the stage that the task is in */
    tw_panel panel;
    const char *b_origin; /* the caller's B, at the panel's first column */
    tw_b_panel b;         /* the band at hand, as the microkernel reads it */
    char *accumulators;   /* the scratch after the packed band */
    int64_t packed_band;  /* the latest; -1: none */
    bool reference;       /* whether the band at hand needs the reference kernel */
    bool has_tiny;        /* or the twin of a kernel on pairs: see kernel/bf16/widening.h */
    int64_t columns;      /* of the panels so far */
    int64_t stream_bytes; /* read for this panel */
} tw_loop;

/* Runs a schedule on the whole of a call's operands. */
tw_status tw_run_product(const tw_product_schedule *s, tw_product_call *call,
                         const tw_run_options *run);

/* An iterator over a task's panels. Call tw_next_panel to reach the first. */
tw_loop tw_begin_task(tw_tile *tile, int64_t task);
bool tw_next_panel(tw_loop *p);

/* Calls `take` for each block of each panel that falls to this thread. */
void tw_for_each_block(tw_loop *p, void (*take)(tw_loop *p, const tw_block *block));

/* Packs some of B's rows, for `columns` of the panel from `column` on, as a tw_pack_args says. */
void tw_pack_rows(const tw_loop *p, const int32_t *rows, int64_t count, int64_t column,
                  int64_t columns, char *to);

/* Whether the panel's rows lie at `b_origin` in f32, each of them contiguous. */
static inline bool tw_has_float_rows(const tw_loop *p) {
    return !p->call->patches && p->call->b->dtype == TW_F32 && p->call->b_column == sizeof(float);
}

/* Packs a sweep's band of B, unless that is done. In int8 the whole panel is packed beforehand. */
void tw_enter_sweep(tw_loop *p, const tw_band_sweep *at);

/* Reports a task's footprint to a checked run, given what a scratchpad would hold: see footprint.c.
 */
void tw_note_footprint(const tw_loop *p, int64_t scratchpad_bytes);

/* Of the panel at hand, in a tensor with B's batch axes. */
static inline int64_t tw_panel_offset(const tw_loop *p, const tw_tensor *tensor,
                                      int64_t column_stride) {
    return tw_item_offset(p->call, tensor, p->panel.item) + p->panel.column * column_stride;
}

static inline int64_t tw_partial_bytes(const tw_loop *p) {
    return (int64_t)tw_dtype_size(p->s->key.problem.partials);
}

#endif
