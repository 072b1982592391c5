/* A product is one stage, with a task for each part and slice. */
#include "matmul/planner.h"

#include "matmul/task.h"
#include "plan/load.h"

static const tw_matmul_schedule *as_matmul(const tw_schedule *schedule) {
    return (const tw_matmul_schedule *)schedule;
}

static void run(tw_tile *tile, int64_t task) {
    const tw_layout *layout = &as_matmul(tile->schedule)->layout;
    tw_multiply_part(tile, layout, task / layout->choice.n_split, task % layout->choice.n_split);
}

static json_t *describe(const tw_schedule *schedule) {
    const tw_matmul_problem *problem = &as_matmul(schedule)->key.problem;
    const tw_choice *choice = &as_matmul(schedule)->layout.choice;
    /* clang-format off */
    return json_pack("{sI sI sI sI ss ss sb sI sI sI si sI sI sI}",
                     "m", (json_int_t)problem->m,
                     "k", (json_int_t)problem->k,
                     "n", (json_int_t)problem->n,
                     "entries", (json_int_t)as_matmul(schedule)->entries,
                     "dtype", tw_dtype_name(problem->dtype),
                     "kernel", tw_name_kernel(choice->kernel).text,
                     "packed", choice->packed,
                     "n_split", (json_int_t)choice->n_split,
                     "row_split", (json_int_t)choice->parts,
                     "bands", (json_int_t)choice->bands,
                     "passes", 1,
                     "panel", (json_int_t)choice->panel,
                     "strip", (json_int_t)choice->strip,
                     "block_rows", (json_int_t)choice->block_rows);
    /* clang-format on */
}

static void clear(tw_schedule *schedule) {
    tw_clear_layout(&((tw_matmul_schedule *)schedule)->layout);
}

const tw_operation tw_matmul_operation = {"matmul", run, describe, clear};

static tw_status add_tasks(const tw_matmul_model *model, tw_matmul_schedule *s) {
    const tw_choice *choice = &s->layout.choice;
    const int64_t n = model->problem->n, tasks = choice->parts * choice->n_split;
    const int64_t tiles = tw_min(tasks, model->target->tiles);
    s->schedule.at_half_peak = model->target->flops_f32 > 0;
    s->schedule.own_bytes = tw_layout_bytes(&s->layout);
    TW_TRY(tw_add_stage(&s->schedule, "multiply"));
    for (int64_t part = 0; part < choice->parts; part++) {
        const tw_work work = tw_count_work(&s->layout, part);
        for (int64_t slice = 0; slice < choice->n_split; slice++) {
            int64_t columns =
                tw_slice_begin(choice, n, slice + 1) - tw_slice_begin(choice, n, slice);
            tw_task task = {
                .tile = (int)((part * choice->n_split + slice) * tiles / tasks),
                .cycles = tw_price_work(model, choice, &work, columns, INFINITY),
                .exchange_bytes = (int64_t)fmin(
                    work.packed_rows * (double)columns * (double)tw_element_bytes(choice), 0x1p48),
                .held_bytes = columns ? (int64_t)tw_stream_bytes(choice, &work) : 0,
                .scratch_bytes = tw_scratch_size(tw_scratch_bytes(choice, s->layout.widest_band))};
            TW_TRY(tw_add_task(&s->schedule, task));
        }
    }
    return tw_check_fit(&s->schedule);
}

static tw_status plan(const tw_pattern *pattern, tw_matmul_schedule *s) {
    tw_profile profile = {0};
    const tw_kernel *kernel;
    for (int i = 0; (kernel = tw_kernel_at(s->key.target.isa, s->key.problem.dtype, i)); i++)
        if (kernel->family == TW_DENSE || kernel->sharing)
            tw_want_unions(&profile, kernel->rows);
    const tw_matmul_model model = {&s->key.problem, &profile, &s->key.target};
    tw_status status = tw_take_profile(pattern, &profile);
    if (status == TW_OK)
        status = tw_search(&model, &s->key.pins, &s->layout);
    if (status == TW_OK)
        status = add_tasks(&model, s);
    tw_clear_profile(&profile);
    return status;
}

tw_status tw_schedule_matmul(tw_pattern *pattern, const tw_matmul_key *key,
                             tw_matmul_schedule **out) {
    tw_matmul_schedule *s = tw_cache_find(&pattern->schedules, key, sizeof *key);
    if (!s) {
        s = tw_schedule_create(sizeof *s, &tw_matmul_operation, &key->target);
        if (!s)
            return TW_ERROR_MEMORY;
        s->key = *key;
        s->entries = pattern->entries;
        tw_status status = plan(pattern, s);
        if (status != TW_OK) {
            tw_release(s);
            return status;
        }
        tw_cache_add(&pattern->schedules, &s->key, sizeof s->key, s);
    }
    *out = s;
    return TW_OK;
}
