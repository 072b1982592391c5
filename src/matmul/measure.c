#include "matmul/measure.h"

#include <string.h>
#include <zlib.h>

#include "base/clock.h"
#include "matmul/run.h"
#include "matmul/widths.h"

enum { MOST_TIMED = 12, ROUNDS = 5 };

/* A turn warms the caches with one run, and then has at least one, or this long. */
static const double TURN_SECONDS = 1e-3;

/* Wider operands run at the rate of ones this large. */
static const double MOST_OPERAND_BYTES = 1 << 30;

static tw_status create_operand(tw_dtype dtype, int64_t batch, int64_t rows, int64_t columns,
                                tw_order order, tw_tensor *out) {
    const bool turned = order != TW_BY_ROWS;
    const int64_t shape[] = {batch, turned ? columns : rows, turned ? rows : columns};
    TW_TRY(tw_tensor_create(dtype, 3, shape, out));
    /* Equal bytes make a normal number in every float type. */
    memset(out->data, 0x3c, (size_t)(batch * rows * columns) * tw_dtype_size(dtype));
    const int64_t line = out->strides[1], element = out->strides[2];
    out->shape[1] = rows;
    out->shape[2] = columns;
    out->strides[1] = turned ? element : line;
    out->strides[2] = turned ? line : element;
    return TW_OK;
}

static tw_status take_turn(const tw_matmul_schedule *s, tw_matmul_call *call, double *shortest) {
    TW_TRY(tw_run_product(s, call, NULL));
    for (double now = tw_seconds(), end = now + TURN_SECONDS; now < end;) {
        const double before = now;
        TW_TRY(tw_run_product(s, call, NULL));
        now = tw_seconds();
        *shortest = fmin(*shortest, fmax(now - before, 1e-9));
    }
    return TW_OK;
}

/* One array of values serves every schedule. */
static tw_status take_turns(tw_matmul_schedule *const *schedules, int count, tw_matmul_call *call,
                            double *seconds) {
    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        bytes = tw_max(bytes, schedules[i]->key.product->value_bytes(schedules[i]));
        seconds[i] = INFINITY;
    }
    char *values = tw_allocate(bytes, 1);
    if (!values)
        return TW_ERROR_MEMORY;
    call->values = memset(values, 0x3c, (size_t)bytes);
    tw_status status = TW_OK;
    for (int turn = 0; status == TW_OK && turn < ROUNDS * count; turn++)
        status = take_turn(schedules[turn % count], call, &seconds[turn % count]);
    free(values);
    return status;
}

tw_status tw_time_products(tw_matmul_schedule *const *schedules, int count, double *seconds) {
    const tw_matmul_problem *p = &schedules[0]->key.problem;
    const double column = (double)(p->m + p->k + 1) * (double)tw_dtype_size(p->output);
    const int64_t most = (int64_t)ceil(MOST_OPERAND_BYTES / column), n = tw_min(p->n, most);
    const int64_t batch = tw_min(p->batch, most / tw_max(n, 1));
    tw_tensor b = {0}, c = {0};
    tw_matmul_problem posed;
    tw_matmul_call call;
    tw_status status = create_operand(p->input, batch, p->k, n, p->b_order, &b);
    if (status == TW_OK)
        status = create_operand(schedules[0]->key.product->sampled ? p->input : p->output, batch,
                                p->m, n, p->c_order, &c);
    if (status == TW_OK)
        status = tw_pose_matmul(p->m, p->k, TW_LEFT, &b, &c, &posed, &call);
    if (status == TW_OK)
        status = tw_bind_matmul(&posed, NULL, &call);
    if (status == TW_OK)
        status = take_turns(schedules, count, &call, seconds);
    for (int i = 0; status == TW_OK && n * batch > 0 && i < count; i++)
        seconds[i] *= (double)p->n * (double)p->batch / (double)(n * batch);
    tw_tensor_free(&b);
    tw_tensor_free(&c);
    return status;
}

static uint32_t checksum(uLong so_far, const void *bytes, int64_t count, size_t size) {
    return (uint32_t)crc32_z(so_far, bytes, (size_t)count * size);
}

/* A finding outlives a change of costs: of the target, only the number of tiles counts. */
bool tw_recall_product(const tw_pattern *pattern, const tw_matmul_key *key, tw_finding *finding) {
    const tw_matmul_problem *p = &key->problem;
    const uint32_t rows = checksum(0, pattern->pointers, pattern->rows + 1, sizeof(int64_t));
    snprintf(finding->problem, sizeof finding->problem,
             "%s %" PRId64 "x%" PRId64 " pattern %08x n %" PRId64 " batch %" PRId64
             " %s %s %s order %d %d tiles %" PRId64 " %s pins %08x",
             key->product->operation.name, p->m, p->k,
             checksum(rows, pattern->indices, pattern->entries, sizeof(int32_t)),
             tw_planned_width(p->n), tw_planned_width(p->batch), tw_dtype_name(p->input),
             tw_dtype_name(p->partials), tw_dtype_name(p->output), (int)p->b_order, (int)p->c_order,
             key->target.tiles, tw_isa_name(key->target.isa),
             checksum(0, &key->pins, 1, sizeof key->pins));
    return tw_recall_finding(finding);
}

static void name_choice(const tw_choice *c, tw_finding *finding) {
    snprintf(finding->choice, sizeof finding->choice,
             "%s%s%s n_split %" PRId64 " parts %" PRId64 " k_split %" PRId64 " bands %" PRId64
             " panel %" PRId64 " block_rows %" PRId64,
             tw_name_kernel(c->kernel).text, c->packed ? " packed" : "",
             !c->straddle                 ? ""
             : !c->strips                 ? " straddle"
             : c->strips == TW_ROW_STRIPS ? " rows"
                                          : " columns",
             c->n_split, c->parts, c->k_split, c->bands, c->panel, c->block_rows);
}

static bool is_named(const tw_choice *choice, const tw_finding *finding) {
    tw_finding own;
    name_choice(choice, &own);
    return strcmp(own.choice, finding->choice) == 0;
}

tw_status tw_follow_finding(const tw_matmul_model *model, const tw_array *candidates,
                            const tw_finding *finding, tw_matmul_schedule **best, bool *followed) {
    const tw_candidate *list = candidates->items;
    for (int64_t i = 0; i < candidates->count && !is_named(&(*best)->layout.choice, finding); i++) {
        tw_matmul_schedule *s = NULL;
        if (is_named(&list[i].choice, finding))
            TW_TRY(tw_draft_product(model, &(*best)->key, &list[i].choice, &s));
        const bool taken = s && s->overfill <= 1;
        tw_release(taken ? *best : s);
        *best = taken ? s : *best;
    }
    *followed = is_named(&(*best)->layout.choice, finding);
    (*best)->chosen_by = *followed ? "findings" : "estimate";
    return TW_OK;
}

/* Candidates that differ only a little in their bands or blocks would waste a turn. */
static bool are_alike(const tw_choice *a, const tw_choice *b) {
    return a->kernel == b->kernel && a->packed == b->packed && a->straddle == b->straddle &&
           a->strips == b->strips && a->n_split == b->n_split && a->parts == b->parts &&
           a->k_split == b->k_split && a->panel == b->panel && 2 * a->bands < 3 * b->bands &&
           2 * b->bands < 3 * a->bands;
}

typedef struct {
    tw_matmul_schedule *schedules[MOST_TIMED];
    tw_candidate *candidates[MOST_TIMED];
    int count;
} field;

static tw_status enter(field *f, const tw_matmul_model *model, tw_candidate *candidate,
                       double most_plan_bytes) {
    for (int i = 0; i < f->count; i++)
        if (are_alike(&f->candidates[i]->choice, &candidate->choice))
            return TW_OK;
    tw_matmul_schedule *s;
    TW_TRY(tw_draft_product(model, &f->schedules[0]->key, &candidate->choice, &s));
    if (!s || s->overfill > 1 ||
        (double)(tw_layout_bytes(&s->layout) + tw_layout_value_bytes(&s->layout)) >
            most_plan_bytes) {
        tw_release(s);
        return TW_OK;
    }
    candidate->counted_cycles = tw_total(tw_cycles_of(&s->cost));
    f->candidates[f->count] = candidate;
    f->schedules[f->count++] = s;
    return TW_OK;
}

tw_status tw_measure_product(const tw_matmul_model *model, tw_array *candidates,
                             double most_plan_bytes, tw_finding *finding,
                             tw_matmul_schedule **best) {
    tw_candidate *first = candidates->items, *end = first + candidates->count;
    name_choice(&(*best)->layout.choice, finding);
    while (!is_named(&first->choice, finding))
        first++;
    field f = {{*best}, {first}, 1};
    tw_status status = TW_OK;
    for (tw_candidate *c = first + 1; status == TW_OK && c < end && f.count < MOST_TIMED &&
                                      c->cycles <= TW_WORTH_TIMING * first->cycles;
         c++)
        status = enter(&f, model, c, most_plan_bytes);
    double seconds[MOST_TIMED];
    if (status == TW_OK)
        status = tw_time_products(f.schedules, f.count, seconds);
    int fastest = 0;
    for (int i = 0; status == TW_OK && i < f.count; i++) {
        f.candidates[i]->seconds = seconds[i];
        fastest = seconds[i] < seconds[fastest] ? i : fastest;
    }
    for (int i = 0; i < f.count; i++)
        if (i != fastest)
            tw_release(f.schedules[i]);
    *best = f.schedules[fastest];
    TW_TRY(status);
    (*best)->chosen_by = "measurement";
    tw_count_planning(TW_MEASURED);
    name_choice(&(*best)->layout.choice, finding);
    return tw_keep_finding(finding);
}
