/* tilewise cholesky */
#include <string.h>

#include "cli.h"

enum {
    OUTPUT,
    UPPER,
    SOLVE,
    INFO,
    LOGDET,
    DTYPE,
    TARGET,
    STRATEGY,
    BLOCK_SIZE,
    SHOW_PLAN,
    JSON,
    SVG
};

static tw_strategy take_strategy(const arguments *args) {
    const char *name = args->values[STRATEGY];
    for (tw_strategy strategy = TW_IN_LANES; name && tw_strategy_name(strategy); strategy++)
        if (strcmp(name, tw_strategy_name(strategy)) == 0)
            return strategy;
    if (name)
        fail_usage(args->command, "--strategy takes lanes, whole or dealt, not '%s'", name);
    return 0;
}

/* The leading axes broadcast. Where they do not, the library says so. */
static tw_tensor create_solution(const tw_tensor *a, const tw_tensor *b) {
    const int own = b->rank < 2 ? b->rank : 2, extra = a->rank - 2 - (b->rank - own);
    const int rank = b->rank + (extra > 0 ? extra : 0);
    int64_t shape[TW_MAX_RANK];
    for (int back = 1; back <= rank; back++) {
        const int64_t of_b = back <= b->rank ? b->shape[b->rank - back] : 1;
        const int axis = a->rank - 2 - (back - own);
        shape[rank - back] = back > own && axis >= 0 && of_b == 1 ? a->shape[axis] : of_b;
    }
    tw_tensor x;
    check(tw_tensor_create(b->dtype, rank, shape, &x));
    return x;
}

static const tw_tensor *one_for_each(const tw_tensor *a, tw_dtype dtype, tw_tensor *each) {
    check(tw_tensor_create(dtype, a->rank < 2 ? 0 : a->rank - 2, a->shape, each));
    return each;
}

static void run(const arguments *args) {
    const char *const *given = args->values;
    const bool enough =
        given[SHOW_PLAN] || given[JSON] || given[SVG] || given[INFO] || given[LOGDET];
    const char *output = enough && !given[OUTPUT] ? NULL : output_option(args, OUTPUT);
    const char *info_path = given[INFO] ? output_option(args, INFO) : NULL;
    const char *logdet_path = given[LOGDET] ? output_option(args, LOGDET) : NULL;
    tw_cholesky_options options = TW_CHOLESKY_OPTIONS_INIT;
    options.strategy = take_strategy(args);
    options.block_size = integer_option(args, BLOCK_SIZE, 1, INT64_MAX, 0);
    tw_dtype dtype = dtype_option(args, DTYPE);
    tw_target *target = open_target(given[TARGET]);
    options.target = target;

    tw_tensor a = read_tensor(args->files[0]), b = {0}, x = {0}, info = {0}, logdet = {0};
    convert(&a, dtype ? dtype : computed_in(a.dtype));
    tw_factoring f = TW_FACTORING_INIT;
    f.triangle = given[UPPER] ? TW_UPPER : TW_LOWER;
    f.a = &a;
    if (given[SOLVE]) {
        b = read_tensor(given[SOLVE]);
        convert(&b, dtype ? dtype : computed_in(b.dtype) == a.dtype ? a.dtype : TW_F64);
        x = create_solution(&a, &b);
        f.b = &b;
        f.x = &x;
    } else {
        f.factor = &a;
    }
    f.info = info_path ? one_for_each(&a, TW_I32, &info) : NULL;
    f.logdet = logdet_path ? one_for_each(&a, TW_F64, &logdet) : NULL;
    tw_plan *plan;
    check(tw_plan_cholesky(&f, &options, &plan));
    if (output || info_path || logdet_path)
        check(tw_run_cholesky(plan, &f, NULL));
    if (output)
        check(tw_tensor_write(output, f.x ? f.x : f.factor));
    if (info_path)
        check(tw_tensor_write(info_path, &info));
    if (logdet_path)
        check(tw_tensor_write(logdet_path, &logdet));
    explain(plan, given[SHOW_PLAN], given[JSON], given[SVG]);
    tw_plan_free(plan);
    tw_target_free(target);
    tw_tensor *const tensors[] = {&a, &b, &x, &info, &logdet};
    for (size_t i = 0; i < sizeof tensors / sizeof(tw_tensor *); i++)
        tw_tensor_free(tensors[i]);
}

const command cholesky_command = {
    .name = "cholesky",
    .synopsis = "A -o L [OPTIONS]",
    .summary = "Factor a positive definite matrix, or a stack of them.",
    .details =
        "Only one triangle of A is read. A matrix that is not positive definite is an error,\n"
        "and nothing is written, unless --info is given.\n"
        "With --info, --logdet, --plan, --json or --svg, the output may be left out.",
    .fewest_files = 1,
    .most_files = 1,
    .run = run,
    .options = {
        [OUTPUT] = {"output", 'o', "FILE", "where L goes: .npy or .mtx, then .gz or not", WRITTEN},
        [UPPER] = {"upper", 0, NULL, "read the upper triangle, and write L's transpose"},
        [SOLVE] = {"solve", 0, "B", "write the X with A X = B, in place of L", READ},
        [INFO] = {"info", 0, "FILE", "write each matrix's first bad pivot, from 1, or 0", WRITTEN},
        [LOGDET] = {"logdet", 0, "FILE", "write the logarithms of the determinants", WRITTEN},
        [DTYPE] = {"dtype", 0, "TYPE", "f64, f32 or f16 (A's own)"},
        [TARGET] = {"target", 0, "TARGET", "plan for host, ipu-mk2 or a JSON file", READ},
        [STRATEGY] = {"strategy", 0, "NAME", "pin lanes, whole or dealt"},
        [BLOCK_SIZE] = {"block-size", 0, "N", "pin the side of a block"},
        [SHOW_PLAN] = {"plan", 0, NULL, "print the plan"},
        [JSON] = {"json", 0, NULL, "print the plan as JSON"},
        [SVG] = {"svg", 0, "FILE", "draw the plan", WRITTEN}}};
