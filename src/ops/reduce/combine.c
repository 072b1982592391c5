#include "ops/reduce/combine.h"

#include <string.h>

#include "ops/reduce/fold.h"
#include "plan/executor.h"
#include "plan/planner.h"

typedef struct {
    const tw_kernel_set *set;
    int64_t width, depth;
} problem;

typedef struct {
    tw_schedule schedule;
    problem problem;
} combine_schedule;

static int64_t height_for(int64_t depth) {
    const tw_terms deepest = tw_plain_rows(NULL, TW_F32, &(tw_dimension){.length = depth});
    return tw_fold_height(&deepest);
}

static const tw_fold_kernel *kernel_of(const tw_kernel_set *set) {
    return tw_find_fold_kernel(set->isa, set->dtype, TW_SUM);
}

int64_t tw_combine_scratch_bytes(const tw_kernel_set *set, int64_t width, int64_t depth) {
    return tw_fold_stack_bytes(kernel_of(set), width, height_for(depth));
}

static void run(tw_tile *tile, int64_t task) {
    (void)task;
    const problem *p = &((const combine_schedule *)tile->schedule)->problem;
    const tw_combine_call *call = tile->call;
    tw_fold_stack stack =
        tw_take_fold_stack(tile, kernel_of(p->set), p->width, height_for(p->depth));
    for (tw_partial_rows rows; call->next(call->context, &rows);) {
        const tw_dimension dimension = {rows.count, rows.stride, 0};
        const tw_terms terms = tw_plain_rows(rows.data, rows.dtype, &dimension);
        if (rows.count)
            tw_fold(&stack, &terms, rows.columns, stack.tree.top);
        else
            memset(stack.tree.top, 0, (size_t)(rows.columns * stack.size));
        for (int64_t i = 0; tile->audit && i < rows.count; i++)
            tw_note_read(tile, rows.data + i * rows.stride, rows.columns * terms.column_stride);
        call->store(call->context, stack.tree.top, rows.columns);
    }
}

static json_t *describe(const tw_schedule *schedule) {
    const problem *p = &((const combine_schedule *)schedule)->problem;
    return json_pack("{sI sI}", "width", (json_int_t)p->width, "depth", (json_int_t)p->depth);
}

/* The parent prices the sums, since it knows how many there are. A tile without caches is counted
 * as adding in its registers. */
static tw_status build(tw_planner *planner, const tw_candidate *candidate, tw_schedule **out) {
    (void)candidate;
    const problem *p = planner->request->key;
    if (!(*out = tw_schedule_create(sizeof(combine_schedule), planner->request->operation,
                                    planner->target)))
        return TW_ERROR_MEMORY;
    ((combine_schedule *)*out)->problem = *p;
    TW_TRY(tw_add_stage(*out, "pairwise sums"));
    return tw_add_task(
        *out, (tw_task){.scratch_bytes = tw_has_caches(planner->target) *
                                         tw_combine_scratch_bytes(p->set, p->width, p->depth)});
}

static const tw_plan_strategy strategies[] = {{.name = "pairwise", .build = build}, {0}};
static const tw_search_space space = {.strategies = strategies,
                                      .candidate_bytes = sizeof(tw_candidate)};
static const tw_operation operation = {
    .name = "combine", .space = &space, .run = run, .describe = describe};

tw_status tw_plan_combine(tw_schedule *parent, const tw_kernel_set *set, int64_t width,
                          int64_t depth) {
    const problem key = {set, width, depth};
    parent->scratch_bytes =
        tw_max(parent->scratch_bytes, tw_combine_scratch_bytes(set, width, depth));
    return tw_plan_child(
        parent, (tw_request){.operation = &operation, .key = &key, .key_bytes = sizeof key});
}

void tw_combine(tw_tile *tile, const tw_combine_call *call) {
    const tw_schedule *child = tw_child_at(tile->schedule, 0);
    tw_run_child(tile, child, call);
    tw_note_scratch(tile, child->scratch_bytes);
}
