/* tilewise reduce */
#include "reduce.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TARGET = REDUCE_OPTION_COUNT, SHOW_PLAN, JSON, SVG };

static tw_reduce_op take_op(const arguments *args) {
    const char *name = args->values[OP] ? args->values[OP] : "sum";
    for (tw_reduce_op op = TW_SUM; tw_reduce_op_name(op); op++)
        if (strcmp(name, tw_reduce_op_name(op)) == 0)
            return op;
    fail_usage(args->command, "there is no operation '%s'", name);
}

static uint64_t take_axes(const arguments *args, int rank) {
    const char *text = args->values[AXIS];
    if (!text)
        return rank ? UINT64_MAX >> (64 - rank) : 0;
    uint64_t axes = 0;
    for (char *end;; text = end + 1) {
        const long axis = strtol(text, &end, 10);
        if (end == text || (*end && *end != ','))
            fail_usage(args->command, "--axis takes numbers such as 0,2, not '%s'",
                       args->values[AXIS]);
        if (axis < -rank || axis >= rank)
            fail("axis %ld is out of range for %s, which has %d dimensions", axis, args->files[0],
                 rank);
        const uint64_t bit = 1ULL << (axis + rank) % rank;
        if (axes & bit)
            fail_usage(args->command, "axis %ld is given twice", axis);
        axes |= bit;
        if (!*end)
            return axes;
    }
}

/* A scaled min or max of narrow integers needs room. */
static tw_dtype natural_dtype(const tw_reduction *r) {
    const tw_dtype dtype = tw_reduce_dtype(r->op, r->x->dtype);
    switch (isnan(r->scale) ? 0 : dtype) {
    case TW_I8:
    case TW_U8:
    case TW_I16:
    case TW_U16: return TW_I32;
    case TW_U32: return TW_I64;
    default: return dtype;
    }
}

static tw_tensor create_result(const tw_reduction *r, tw_dtype dtype, bool keepdims) {
    int64_t shape[TW_MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < r->x->rank; axis++)
        if (keepdims || !(r->axes >> axis & 1))
            shape[rank++] = r->axes >> axis & 1 ? 1 : r->x->shape[axis];
    tw_tensor y;
    check(tw_tensor_create(dtype ? dtype : natural_dtype(r), rank, shape, &y));
    return y;
}

tw_reduction read_reduction(const arguments *args, tw_file_share *share, tw_tensor *x,
                            tw_tensor *y) {
    tw_reduction r = TW_REDUCTION_INIT;
    r.op = take_op(args);
    r.partials = dtype_option(args, PARTIALS);
    r.scale = real_option(args, SCALE, NAN);
    const tw_dtype dtype = dtype_option(args, DTYPE);
    *x = read_tensor_share(args->files[0], share);
    r.x = x;
    r.axes = take_axes(args, x->rank);
    *y = create_result(&r, dtype, args->values[KEEPDIMS]);
    r.out = y;
    return r;
}

static void run(const arguments *args) {
    const bool explains = args->values[SHOW_PLAN] || args->values[JSON] || args->values[SVG];
    const char *output = explains && !args->values[OUTPUT] ? NULL : output_option(args, OUTPUT);
    tw_target *target = open_target(args->values[TARGET]);
    tw_tensor x, y;
    const tw_reduction r = read_reduction(args, NULL, &x, &y);
    tw_reduce_options options = TW_REDUCE_OPTIONS_INIT;
    options.target = target;
    tw_plan *plan;
    check(tw_plan_reduce(&r, 1, &options, &plan));
    if (output) {
        check(tw_run_reduce(plan, &x, &y, NULL));
        check(tw_tensor_write(output, &y));
    }
    explain(plan, args->values[SHOW_PLAN], args->values[JSON], args->values[SVG]);
    tw_plan_free(plan);
    tw_target_free(target);
    tw_tensor_free(&x);
    tw_tensor_free(&y);
}

const command reduce_command = {
    .name = "reduce",
    .synopsis = "X -o Y [OPTIONS]",
    .summary = "Reduce some axes of a tensor.",
    .details =
        "The operations are sum, sum_squares, mean, prod, min, max, logsumexp, all and any.\n"
        "With --plan, --json or --svg, the output may be left out.",
    .fewest_files = 1,
    .most_files = 1,
    .run = run,
    .options = {REDUCE_OPTIONS,
                [TARGET] = {"target", 0, "TARGET", "plan for host, ipu-mk2 or a JSON file", READ},
                [SHOW_PLAN] = {"plan", 0, NULL, "print the plan"},
                [JSON] = {"json", 0, NULL, "print the plan as JSON"},
                [SVG] = {"svg", 0, "FILE", "draw the plan", WRITTEN}}};
