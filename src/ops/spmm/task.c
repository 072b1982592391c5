#include "ops/spmm/task.h"

#include <string.h>

#include "kernel/bf16/widening.h"
#include "ops/reduce/combine.h"
#include "ops/spmm/int8.h"

static int64_t accumulator_row(const tw_loop *p) {
    return p->layout->config.panel * tw_accumulator_bytes(&p->layout->config);
}

static char *c_at(const tw_loop *p, int64_t row) {
    const tw_spmm_call *call = p->tile->call;
    return (char *)call->c->data + tw_panel_offset(p, call->c, call->c_column) + row * call->c_row;
}

/* Stores accumulators through the epilogue, to the panel's columns of C from `row` on. */
static void store_rows(const tw_loop *p, const char *accumulators, int64_t row, int64_t rows) {
    const tw_spmm_call *call = p->tile->call;
    const tw_epilogue_args epilogue = tw_epilogue_for(call, p->panel.item, row, p->panel.column);
    p->layout->config.kernel->set->store(&(tw_store_args){
        accumulators, accumulator_row(p), rows, p->panel.columns, c_at(p, row), call->c->dtype,
        call->c_row, call->c_column, call->plain ? NULL : &epilogue});
}

/* Blocks begin on even rows, so each has its gates. Those are finished first, in place, and in C's
 * type, as a gate has it. */
static void store_gated(const tw_loop *p, int64_t row, int64_t rows) {
    const tw_spmm_call *call = p->tile->call;
    const tw_kernel *kernel = p->layout->config.kernel;
    const tw_dtype dtype = call->c->dtype;
    const int64_t pitch = 2 * accumulator_row(p), size = (int64_t)tw_dtype_size(dtype);
    char *gates = p->accumulators + pitch / 2;
    const tw_epilogue_args of_gates = tw_epilogue_at(&call->of_gates, row, 0);
    tw_epilogue_args own = tw_epilogue_for(call, p->panel.item, row, p->panel.column);
    own.gate = (tw_epilogue_operand){gates, pitch, size};
    if (own.alpha != 1 || own.bias || own.scale.data || dtype != kernel->types.c)
        kernel->set->store(&(tw_store_args){gates, pitch, rows, p->panel.columns, gates, dtype,
                                            pitch, size, &of_gates});
    kernel->set->store(&(tw_store_args){p->accumulators, pitch, rows, p->panel.columns,
                                        c_at(p, row), dtype, call->c_row, call->c_column, &own});
}

/* Each slice of a pass has its own split-K slots. */
static char *slot_at(const tw_loop *p, int64_t slot) {
    slot += p->slice % p->layout->config.n_split * p->layout->split_k.slots;
    return p->tile->shared + slot * p->s->slot_bytes + p->panel.offset * tw_partial_bytes(p);
}

static void store_partial(const tw_loop *p, const char *accumulators, int64_t slot) {
    char *to = slot_at(p, slot);
    p->layout->config.kernel->set->store(&(tw_store_args){accumulators, 0, 1, p->panel.columns, to,
                                                          p->s->key.problem.partials, 0,
                                                          tw_partial_bytes(p), NULL});
    tw_note_written(p->tile, to, p->panel.columns * tw_partial_bytes(p));
}

/* Each run of neighbouring rows goes to C, and each partial row to its slot. */
static void store_listed(const tw_loop *p, const int64_t *to, int64_t rows) {
    for (int64_t i = 0, count; i < rows; i += count) {
        for (count = 1; to[i] >= 0 && i + count < rows && to[i + count] == to[i] + count;)
            count++;
        if (to[i] >= 0)
            store_rows(p, p->accumulators + i * accumulator_row(p), to[i], count);
        else
            store_partial(p, p->accumulators + i * accumulator_row(p), ~to[i]);
    }
}

/* The reference path skips padding, so that an absent entry never meets Inf or NaN, and it takes
 * any strides of B. */
static void reference_entry(void *context, int64_t place, int64_t row, int64_t b_row) {
    const tw_loop *p = context;
    const tw_kernel *kernel = p->layout->config.kernel;
    const char *values = ((const tw_spmm_call *)p->tile->call)->values;
    kernel->set->axpy(&p->b, p->b.data + b_row * p->b.row_stride,
                      values + place * (int64_t)tw_dtype_size(kernel->types.a),
                      p->accumulators + row * accumulator_row(p));
}

static bool holds_whole_columns(const tw_layout *layout) {
    return layout->config.parts == 1 && layout->parts[1].first_block == 1 &&
           !layout->config.split_rows;
}

static void normalise_panel(const tw_loop *p) {
    const tw_spmm_call *call = p->tile->call;
    tw_norm_args norm = call->norm;
    norm.y = c_at(p, 0);
    norm.x =
        (tw_epilogue_operand){norm.y, norm.y_row = call->c_row, norm.y_column = call->c_column};
    norm.columns = p->panel.columns;
    p->layout->config.kernel->set->norm(&norm);
}

static bool bypasses_caches(const tw_loop *p) {
    const double bytes = (double)p->s->key.problem.m * (double)p->call->n * (double)p->call->batch *
                         (double)tw_accumulator_bytes(&p->layout->config);
    return tw_outgrows_caches(&p->s->schedule.target, bytes) &&
           !((const tw_spmm_call *)p->tile->call)->normalises;
}

static void multiply_block(tw_loop *p, const tw_block *block) {
    const tw_spmm_call *call = p->tile->call;
    const tw_config *config = &p->layout->config;
    const tw_kernel *kernel = config->kernel;
    const int64_t *listed = tw_destinations_of(p->layout, block),
                  row = listed ? 0 : block->first_piece >> call->gated;
    const int64_t rows = block[1].first_piece - block->first_piece, pitch = accumulator_row(p);
    const tw_epilogue_args epilogue = tw_epilogue_for(call, p->panel.item, row, p->panel.column);
    const bool bare = call->plain && (p->panel.columns & (kernel->unit - 1)) == 0;
    const bool kernel_can_store = !p->layout->split_k.slots && call->c->dtype == kernel->types.c &&
                                  call->c_column == (int64_t)tw_dtype_size(kernel->types.c) &&
                                  ((bare && !listed) || !kernel->narrow) &&
                                  !tw_needs_store_kernel(&epilogue) && !config->long_sums &&
                                  !call->gated;
    const tw_rescale rescale =
        kernel->int8 ? tw_begin_int8_block(p, block, call->values) : (tw_rescale){0};
    const bool exact = call->product.b->dtype == TW_U8;
    const bool kernel_rescales = kernel->int8 && !exact && !config->long_sums;

    bool stored = false, widens = call->has_tiny;
    for (int64_t i = block->first_sweep; i < block[1].first_sweep; i++) {
        const tw_band_sweep *at = tw_sweep_at(p->layout, i);
        tw_enter_sweep(p, at);
        widens |= p->has_tiny; /* from here on, the sums may be subnormal */
        const bool last = at->band == config->bands - 1;
        if (config->long_sums)
            tw_carry_sums(p, block, at);
        stored = last && kernel_can_store && !p->reference;
        if (p->reference) {
            if (at->band == 0)
                memset(p->accumulators, 0, (size_t)(rows * pitch));
            tw_visit_entries(p->layout, at, reference_entry, p);
            continue;
        }
        const tw_spmm_args args = {.stream = tw_stream_of(p->layout, at, call->values),
                                   .b = p->b,
                                   .from = at->band > 0 ? p->accumulators : NULL,
                                   .from_row = pitch,
                                   .to = stored ? c_at(p, row) : p->accumulators,
                                   .to_row = stored ? call->c_row : pitch,
                                   .prefetch = stored && config->prefetch,
                                   .bypass = stored && bypasses_caches(p),
                                   .prefetch_stream = call->product.cold,
                                   .row_map = stored ? listed : NULL,
                                   .epilogue = stored && !bare ? &epilogue : NULL,
                                   .rescale = last && kernel_rescales ? &rescale : NULL};
        if (widens)
            tw_widening_for(kernel)->spmm(kernel, &args);
        else
            kernel->spmm(&args);
    }
    if (config->long_sums && !exact)
        tw_rescale_long_sums(p, block, &rescale);
    if (exact)
        tw_store_exact_sums(p, block, &rescale, c_at(p, row), call->c_row, call->c_column);
    else if (call->gated)
        store_gated(p, row, rows / 2);
    else if (!stored && listed)
        store_listed(p, listed, rows);
    else if (!stored)
        store_rows(p, p->accumulators, row, rows);
    if (call->normalises && holds_whole_columns(p->layout))
        normalise_panel(p);
}

/* What a checked run does not see move: a scratchpad's values and its rows of results. */
static void note_footprint(const tw_loop *p) {
    const tw_config *config = &p->layout->config;
    const tw_extent *extent = &p->part->extent;
    const int64_t values = (int64_t)tw_value_bytes(
        p->s->key.problem.input, p->s->side, (double)extent->block_rows, (double)extent->blocks);
    const int64_t slots =
        config->split_rows ? p->layout->split_k.combiners[p->part_number].slots : 0;
    const int64_t whole_rows = p->part[1].extent.first_piece - extent->first_piece - slots;
    tw_note_footprint(p, values + whole_rows * p->columns * tw_partial_bytes(p));
    if (!tw_has_caches(&p->s->schedule.target) && config->n_split > 1 && p->slice < config->n_split)
        tw_note_exchange(p->tile, values);
}

/* The combine stage goes through a part's split rows, panel by panel. */
typedef struct {
    tw_loop *p;
    const tw_split_row *first, *next, *end;
} split_rows;

static bool next_split_row(void *context, tw_partial_rows *rows) {
    split_rows *at = context;
    if (at->next == at->end) {
        if (!tw_next_panel(at->p))
            return false;
        at->next = at->first;
    }
    *rows = (tw_partial_rows){slot_at(at->p, at->next->first_slot), at->p->s->key.problem.partials,
                              at->next->depth, at->p->s->slot_bytes, at->p->panel.columns};
    return true;
}

static void store_split_row(void *context, const char *sum, int64_t columns) {
    split_rows *at = context;
    store_rows(at->p, sum, at->next++->row, 1);
    tw_note_held(at->p->tile, columns * (int64_t)tw_dtype_size(at->p->s->key.problem.output));
}

void tw_run_spmm_task(tw_tile *tile, int64_t task) {
    tw_loop p = tw_begin_task(tile, task);
    if (!p.combining) {
        tw_for_each_block(&p, multiply_block);
        if (tile->audit && p.columns)
            note_footprint(&p);
        return;
    }
    const tw_split_k *split = &p.layout->split_k;
    const tw_split_row *first = split->sums + split->combiners[p.part_number].first_sum;
    split_rows rows = {&p, first, first,
                       split->sums + split->combiners[p.part_number + 1].first_sum};
    if (first < rows.end && tw_next_panel(&p))
        tw_combine(tile, &(tw_combine_call){next_split_row, store_split_row, &rows});
}

/* A tile that holds whole columns of C normalises them itself, while they are in its cache. */
tw_status tw_run_spmm(const tw_plan *plan, tw_spmm_call *call, const tw_run_options *run) {
    const tw_product_schedule *s = tw_as_product(plan->schedule);
    call->values = plan->values;
    call->has_tiny = plan->has_tiny;
    /* A network's other layers evict this one's weights between calls. */
    call->product.cold = plan->is_layer || (double)plan->schedule->value_bytes >
                                               tw_cache_bytes(&plan->schedule->target, 2);
    TW_TRY(tw_run_product(s, &call->product, run));
    return holds_whole_columns(&s->layout) ? TW_OK : tw_normalise_result(call, run);
}
