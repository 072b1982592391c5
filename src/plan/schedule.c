#include "plan/schedule.h"

static void clear_schedule(void *self) {
    tw_schedule *schedule = self;
    if (schedule->operation->clear)
        schedule->operation->clear(schedule);
    for (int64_t i = 0; i < schedule->children.count; i++)
        tw_release(tw_child_at(schedule, i));
    json_decref(schedule->candidates);
    json_decref(schedule->runners_up);
    free(schedule->children.items);
    free(schedule->stages.items);
    free(schedule->tasks.items);
}

void *tw_schedule_create(size_t bytes, const tw_operation *operation, const tw_target *target) {
    tw_schedule *schedule = tw_object_create(bytes, clear_schedule);
    if (schedule) {
        schedule->operation = operation;
        schedule->target = *target;
        schedule->rounds = 1;
    }
    return schedule;
}

tw_status tw_add_stage(tw_schedule *schedule, const char *name) {
    tw_stage *stage = tw_array_extend(&schedule->stages, 1, sizeof *stage);
    if (!stage)
        return TW_ERROR_MEMORY;
    *stage = (tw_stage){name, schedule->tasks.count, 0};
    return TW_OK;
}

tw_status tw_add_task(tw_schedule *schedule, tw_task task) {
    tw_task *added = tw_array_extend(&schedule->tasks, 1, sizeof *added);
    if (!added)
        return TW_ERROR_MEMORY;
    *added = task;
    tw_stage *stage = (tw_stage *)schedule->stages.items + schedule->stages.count - 1;
    schedule->widest_stage = tw_max(schedule->widest_stage, ++stage->count);
    schedule->tiles_used = (int)tw_max(schedule->tiles_used, task.tile + 1);
    schedule->scratch_bytes = tw_max(schedule->scratch_bytes, task.scratch_bytes);
    return TW_OK;
}

int64_t tw_schedule_bytes(const tw_schedule *s) {
    enum { JSON_BYTES_A_CANDIDATE = 2048 };
    int64_t bytes = 2 * (int64_t)sizeof *s + s->own_bytes +
                    s->tasks.capacity * (int64_t)sizeof(tw_task) +
                    s->stages.capacity * (int64_t)sizeof(tw_stage) +
                    (int64_t)(json_array_size(s->candidates) + json_array_size(s->runners_up)) *
                        JSON_BYTES_A_CANDIDATE;
    for (int64_t i = 0; i < s->children.count; i++)
        bytes += tw_schedule_bytes(tw_child_at(s, i));
    return bytes;
}

static void clear_plan(void *self) {
    tw_plan *plan = self;
    tw_release(plan->schedule);
    tw_release(plan->kept);
    free(plan->values);
}

void *tw_plan_create(size_t bytes, const tw_schedule *schedule) {
    tw_plan *plan = tw_object_create(bytes, clear_plan);
    if (!plan)
        return NULL;
    plan->schedule = tw_retain(schedule);
    plan->values = tw_allocate(schedule->value_bytes, 1);
    tw_prefer_huge_pages(plan->values, schedule->value_bytes, 1);
    if (plan->values)
        return plan;
    tw_release(plan);
    return NULL;
}

void tw_plan_free(tw_plan *plan) {
    tw_release(plan);
}

tw_status tw_check_plan(const tw_plan *plan, const tw_operation *operation) {
    TW_REQUIRE(plan);
    if (plan->schedule->operation != operation)
        return TW_FAIL(TW_ERROR_VALUE, "plan was made for %s, not for %s",
                       plan->schedule->operation->name, operation->name);
    return TW_OK;
}
