/* A network's sparse layer: Y = X W^T, or a convolution, which is W times the image's patches. Its
 * one plan serves every size of input, and can be the only copy of the weight. */
#include "ops/spmm/convolution.h"
#include "ops/spmm/task.h"
#include "plan/executor.h"
#include "sparse/product/planner.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

typedef struct {
    tw_plan plan;
    tw_layer_options options;
    tw_dtype dtype; /* the weight's own */
} layer_plan;

static tw_status check_layer(const tw_plan *plan) {
    TW_TRY(tw_check_plan(plan, &tw_spmm_product.operation));
    return plan->is_layer ? TW_OK : TW_FAIL(TW_ERROR_VALUE, "the plan is not from tw_plan_layer");
}

/* A sequence may be one token or thousands, so the plan is for any width. Its kernel and bands suit
 * the width that is given, or else one panel. Frozen plans for a few tokens all sum in order, so
 * one may take another's place and give the same bits, except in bf16. */
enum { PANEL_BYTES = 256, FEW_TOKENS = 32, TYPICAL_TOKENS = 128, TYPICAL_PIXELS = 28 * 28 };

/* Blocks are what threads share, so there are a few for each, but long enough to be worth a sweep.
 */
static int64_t block_rows_for(int64_t rows, int64_t threads) {
    enum { FEWEST_ROWS = 64, MOST_ROWS = 512 };
    const int64_t blocks = tw_round_up(tw_ceil_div(tw_max(rows, 1), MOST_ROWS), threads);
    return tw_max(tw_round_up(tw_ceil_div(rows, blocks), TW_GRAIN), FEWEST_ROWS);
}

static tw_status key_for(const tw_sparse *w, const tw_layer_options *o, tw_product_key *key) {
    const tw_dtype dtype = tw_sparse_dtype(w), working = dtype == TW_F64 ? TW_F64 : TW_F32;
    TW_TRY(tw_check_convolution(o, tw_sparse_columns(w)));
    if (o->width < 0 || o->width > TW_MAX_PLANNED_WIDTH)
        return TW_FAIL(TW_ERROR_VALUE, "width is %" PRId64 ", outside 0 to 2^40", o->width);
    if (o->gated && o->axes)
        return TW_FAIL(TW_ERROR_VALUE, "a convolution cannot be gated");
    if (o->gated && tw_sparse_rows(w) % 2)
        return TW_FAIL(TW_ERROR_VALUE, "a gated layer's rows come in pairs, but w has %" PRId64,
                       tw_sparse_rows(w));
    /* A B that lies by columns is always packed, so the plan takes any layout, and patches. Each
     * thread is priced on an item of its own. */
    const int64_t rows = tw_sparse_rows(w), threads = tw_get_num_threads();
    const int64_t n =
        o->width ? tw_planned_width(o->width) : PANEL_BYTES / (int64_t)tw_dtype_size(working);
    *key =
        (tw_product_key){.problem = {rows, tw_sparse_columns(w), n, threads, dtype, dtype, working,
                                     TW_LEFT, TW_BY_COLUMNS, TW_BY_ROWS, tw_int8_use_of(w, TW_LEFT),
                                     dtype == TW_BF16 && !o->axes /* patches are packed in f32 */},
                         .constraints = {.n_split = threads,
                                         .k_split = 1,
                                         .block_rows = block_rows_for(rows, threads),
                                         .keep_order = true,
                                         .strips = TW_NO_STRIPS},
                         .limits = TW_ANY_WIDTH};
    if (o->width && o->width <= FEW_TOKENS && !o->trains)
        key->limits |= TW_SUMS_IN_ORDER;
    return TW_OK;
}

tw_status tw_plan_layer(const tw_sparse *w, const tw_layer_options *options, tw_plan **out) {
    TW_REQUIRE(w);
    TW_REQUIRE(out);
    tw_layer_options o = TW_LAYER_OPTIONS_INIT;
    TW_TRY(tw_take_options(&o, options, "options"));
    tw_product_key key;
    TW_TRY(key_for(w, &o, &key));
    const tw_csr *csr = tw_sparse_by_rows(w, false);
    if (!csr)
        return tw_null_status();
    tw_schedule *s;
    TW_TRY((o.trains ? tw_schedule_product : tw_schedule_unshared)(&tw_spmm_product, csr->pattern,
                                                                   &key, 0, &s));
    layer_plan *layer = tw_plan_create(sizeof *layer, s);
    if (layer) {
        layer->plan.is_layer = true;
        layer->options = o;
        layer->dtype = csr->dtype;
        tw_layout *layout = &((tw_product_schedule *)s)->layout;
        if (key.problem.int8)
            tw_pack_int8(layout, csr, layer->plan.values);
        else
            layer->plan.has_tiny = tw_pack_values(layout, csr->values, csr->dtype, NULL,
                                                  tw_team_for(s, 0), layer->plan.values);
        if (!o.trains) {
            tw_drop_places(layout);
            s->own_bytes = tw_layout_bytes(layout);
        }
        *out = &layer->plan;
    }
    tw_release(s);
    return layer ? TW_OK : TW_ERROR_MEMORY;
}

/* On one thread, for so many columns. */
static double cycles_for(const tw_schedule *schedule, int64_t columns) {
    const tw_product_schedule *s = tw_as_product(schedule);
    const int64_t unit = s->layout.config.kernel->unit;
    return tw_total(tw_task_at(schedule, 0)->cycles) * (double)tw_ceil_div(columns, unit) /
           (double)tw_ceil_div(s->key.problem.n, unit);
}

static int64_t team_for(const tw_schedule *schedule, int64_t columns) {
    const tw_layout *layout = &tw_as_product(schedule)->layout;
    return tw_tiles_worth(&schedule->target, cycles_for(schedule, columns),
                          tw_ceil_div(columns, layout->config.panel) *
                              layout->parts[1].first_block);
}

tw_status tw_run_layer(const tw_plan *plan, const tw_tensor *x, const tw_tensor *y,
                       const tw_epilogue *epilogue, const tw_run_options *run) {
    TW_TRY(check_layer(plan));
    const layer_plan *layer = (const layer_plan *)plan;
    const tw_product_problem *planned = &tw_as_product(plan->schedule)->key.problem;
    TW_TRY(tw_check_layout(x, "x"));
    TW_TRY(tw_check_layout(y, "y"));
    if (x->dtype != layer->dtype || y->dtype != layer->dtype)
        return TW_FAIL(TW_ERROR_TYPE, "x and y hold %s and %s, but the layer holds %s",
                       tw_dtype_name(x->dtype), tw_dtype_name(y->dtype),
                       tw_dtype_name(layer->dtype));
    tw_run_options options = TW_RUN_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, run, "run"));
    const int64_t outputs = layer->options.gated ? planned->m / 2 : planned->m;
    const int team = (int)team_for(plan->schedule, tw_tensor_elements(y) / tw_max(outputs, 1));
    if (team < (options.threads ? options.threads : tw_get_num_threads()))
        options.threads = team;
    run = &options;
    if (layer->options.axes)
        return tw_convolve(plan, &layer->options, x, y, epilogue, run);
    tw_product_problem problem;
    tw_spmm_call call;
    TW_TRY(
        tw_check_spmm_shapes(planned->k, outputs, TW_RIGHT, planned->int8, x, y, &problem, &call));
    call.gated = layer->options.gated;
    TW_TRY(tw_bind_spmm(&problem, epilogue, &call));
    return tw_run_spmm(plan, &call, run);
}

/* The weight is read back sweep by sweep, as coordinates. */
typedef struct {
    const layer_plan *layer;
    const tw_layout *layout;
    const tw_block *block;
    const int32_t *columns; /* of the band */
    tw_sparse_arrays coo;
} unpacking;

static void unpack_entry(void *context, int64_t place, int64_t row, int64_t b_row) {
    unpacking *u = context;
    const int64_t i = u->coo.count++;
    ((int32_t *)u->coo.outer)[i] = (int32_t)(u->block->first_piece + row);
    ((int32_t *)u->coo.inner)[i] = u->columns[b_row];
    tw_set_real(u->coo.values, u->coo.value_type, i,
                tw_get_real(u->layer->plan.values, u->layout->config.kernel->types.a, place));
}

/* In int8 a value is a run of bytes, and a zero is no entry. The integers go out as floats. */
static void unpack_run(void *context, int64_t place, int64_t row, int64_t b_row) {
    unpacking *u = context;
    const int run = u->layout->config.kernel->run;
    const int8_t *bytes = (const int8_t *)u->layer->plan.values + place * run;
    for (int j = 0; j < run; j++) {
        if (!bytes[j])
            continue;
        const int64_t i = u->coo.count++;
        ((int32_t *)u->coo.outer)[i] = (int32_t)(u->block->first_piece + row);
        ((int32_t *)u->coo.inner)[i] = u->columns[b_row] * run + j;
        tw_set_real(u->coo.values, u->coo.value_type, i, bytes[j]);
    }
}

/* Gives up `integers`. */
static tw_status restore_scales(const unpacking *u, tw_sparse *integers, tw_sparse **out) {
    const int64_t rows = u->coo.rows, entries = u->coo.count;
    int8_t *bytes = u->coo.values;
    for (int64_t i = 0; i < entries; i++)
        bytes[i] = (int8_t)tw_get_real(integers->csr->values, u->coo.value_type, i);
    const tw_tensor values = tw_tensor_view(bytes, TW_I8, 1, &entries);
    tw_tensor scales =
        tw_tensor_view(tw_int8_rows_of(u->layout, u->layer->plan.values), TW_F32, 1, &rows);
    scales.strides[0] = sizeof(tw_int8_row);
    const tw_status status = tw_sparse_with_quantized(integers, &values, &scales, out);
    tw_sparse_free(integers);
    return status;
}

static tw_status unpack(unpacking *u) {
    const tw_layout *layout = u->layout;
    const tw_part *part = layout->parts;
    for (int64_t block = 0; block < part[1].first_block; block++) {
        TW_TRY(tw_poll());
        u->block = tw_block_at(layout, block);
        for (int64_t i = u->block->first_sweep; i < u->block[1].first_sweep; i++) {
            const tw_band_sweep *sweep = tw_sweep_at(layout, i);
            u->columns = tw_columns_of(layout, part) +
                         tw_band_begin(part->used, layout->config.bands, sweep->band);
            tw_visit_entries(layout, sweep, layout->config.kernel->int8 ? unpack_run : unpack_entry,
                             u);
        }
    }
    return TW_OK;
}

tw_status tw_layer_weight(const tw_plan *plan, tw_sparse **out) {
    TW_TRY(check_layer(plan));
    TW_REQUIRE(out);
    const tw_product_schedule *s = tw_as_product(plan->schedule);
    const layer_plan *layer = (const layer_plan *)plan;
    const int64_t entries = s->entries;
    unpacking u = {layer, &s->layout,
                   .coo = {TW_COO, s->key.problem.m, s->key.problem.k, .index_type = TW_I32,
                           layer->dtype, tw_allocate(entries, sizeof(int32_t)),
                           tw_allocate(entries, sizeof(int32_t)),
                           tw_allocate(entries, tw_dtype_size(layer->dtype))}};
    tw_status status = u.coo.outer && u.coo.inner && u.coo.values ? unpack(&u) : TW_ERROR_MEMORY;
    tw_sparse *integers = NULL;
    if (status == TW_OK)
        status = tw_sparse_from_arrays(&u.coo, NULL, s->key.problem.int8 ? &integers : out);
    if (integers)
        status = restore_scales(&u, integers, out);
    free(u.coo.outer);
    free(u.coo.inner);
    free(u.coo.values);
    return status;
}

/* A framework's call of either layer, which takes four times that if it is differentiated; and the
 * packing of an entry that has changed. */
enum { CALL_CYCLES = 20000, PACKED_ENTRY_CYCLES = 6 };

static double on_team(const tw_target *target, double cycles, int64_t team) {
    return cycles / (double)team + (team > 1 ? target->barrier_cycles : 0);
}

/* A good dense product runs near the FMA units' peak, once it has its weights. In bf16 it may use
 * dot-product instructions, which do twice the work. */
static double dense_cycles(const tw_target *target, const tw_product_problem *p) {
    const double elements = (double)p->m * (double)p->k, share_of_peak = 0.8;
    const double bytes = elements * (double)tw_dtype_size(p->input);
    const double vectors = elements * (double)p->n *
                           (double)tw_dtype_size(p->input == TW_BF16 ? TW_BF16 : p->partials) /
                           tw_isa_vector_bytes(target->isa);
    const double cycles = vectors * target->core[TW_FMA] / share_of_peak +
                          bytes / tw_level_for(target, bytes / (double)target->tiles)->rate;
    return on_team(target, cycles, tw_tiles_worth(target, cycles, p->m));
}

tw_status tw_predict_layer(const tw_sparse *w, const tw_layer_options *options, double *gain) {
    TW_REQUIRE(w);
    TW_REQUIRE(gain);
    tw_layer_options o = TW_LAYER_OPTIONS_INIT;
    TW_TRY(tw_take_options(&o, options, "options"));
    o.width = o.width ? o.width : o.axes ? TYPICAL_PIXELS : TYPICAL_TOKENS;
    tw_product_key key;
    TW_TRY(key_for(w, &o, &key));
    tw_pattern *pattern = tw_pattern_by_rows(w, false);
    if (!pattern)
        return tw_null_status();
    tw_schedule *s;
    TW_TRY(tw_schedule_unshared(&tw_spmm_product, pattern, &key, 0, &s));
    const double packing = o.trains ? (double)pattern->entries * PACKED_ENTRY_CYCLES : 0;
    const double cycles =
        on_team(&s->target, cycles_for(s, key.problem.n), team_for(s, key.problem.n));
    *gain = (dense_cycles(&s->target, &key.problem) + CALL_CYCLES) /
            (cycles + packing + (1 + 3 * o.trains) * CALL_CYCLES);
    tw_release(s);
    return TW_OK;
}
