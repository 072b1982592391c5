/* Both passes cut the list into a run of edges for each tile. The sort counts each run's targets,
 * turns the counts into cursors, and places each run's edges after those of the runs before it. */
#include "ops/graph/edges.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "format/arrays.h"
#include "plan/executor.h"
#include "plan/planner.h"
#include "tensor/tensor.h"

/* In edges: between polls, and in a block that is hashed on its own. */
enum { BLOCK = 1 << 14 };

/* Places are prefetched for the edge so far ahead. */
enum { AHEAD = 16 };

/* An edge's share of each stage. Counting and placing miss the first cache. */
static const double SORT_CYCLES = 4, CURSOR_CYCLES = 1, HASH_CYCLES = 2;

typedef struct {
    int64_t edges, targets;
} list_problem;

static tw_status add_stage(tw_schedule *s, const char *name, int64_t tasks, double cycles,
                           int64_t scratch_bytes) {
    TW_TRY(tw_add_stage(s, name));
    for (int task = 0; task < tasks; task++)
        TW_TRY(tw_add_task(s, (tw_task){.tile = task,
                                        .cycles.compute = cycles / (double)tasks,
                                        .scratch_bytes = scratch_bytes}));
    return TW_OK;
}

/* Sizes change with every sampled batch, so these schedules would only crowd the cache. */
static tw_status execute(const tw_operation *operation, list_problem problem, const void *call,
                         const tw_run_options *run) {
    tw_schedule *s;
    TW_TRY(tw_schedule_for(&(tw_request){operation, .context = &problem, .uncached = true}, &s));
    const tw_status status = tw_execute(s, call, run);
    tw_release(s);
    return status;
}

typedef struct {
    _Atomic bool out_of_range, has_loops;
} sort_flags;

typedef struct {
    const tw_tensor *edges;
    const tw_graph_options *options;
    const tw_sorted_edges *out;
    sort_flags *flags;
} sort_call;

enum { COUNT, CURSORS, PLACE };

static inline int64_t index_at(const char *at, tw_dtype type) {
    return tw_get_index(at, type, 0);
}

/* The type and the stage are constants in each copy. */
static inline __attribute__((always_inline)) void sort_block(const sort_call *c, tw_dtype type,
                                                             int stage, int64_t first, int64_t end,
                                                             int64_t *restrict cursors) {
    const int64_t step = c->edges->strides[1], apart = c->edges->strides[0];
    const uint64_t sources = (uint64_t)c->options->sources, targets = (uint64_t)c->options->targets;
    const bool omits_loops = c->out->omits_loops;
    int32_t *restrict indices = c->out->pattern->indices;
    int64_t *restrict numbers = c->out->numbers;
    const char *data = c->edges->data;
    bool has_loops = false;
    for (int64_t edge = first; edge < end; edge++) {
        const int64_t source = index_at(data + edge * step, type),
                      target = index_at(data + edge * step + apart, type);
        if (stage == COUNT && ((uint64_t)source >= sources || (uint64_t)target >= targets)) {
            c->flags->out_of_range = true;
            return;
        }
        if (omits_loops && source == target) {
            has_loops = true;
            continue;
        }
        if (stage == PLACE && edge + AHEAD < end) {
            const int64_t later = cursors[index_at(data + (edge + AHEAD) * step + apart, type)];
            __builtin_prefetch(indices + later, 1);
            if (numbers)
                __builtin_prefetch(numbers + later, 1);
        }
        const int64_t place = cursors[target]++;
        if (stage == PLACE)
            indices[place] = (int32_t)source;
        if (stage == PLACE && numbers)
            numbers[place] = edge;
    }
    if (has_loops)
        c->flags->has_loops = true;
}

/* An added loop ends its row. */
static void make_cursors(const sort_call *c, int64_t runs, int64_t *cursors) {
    tw_pattern *pattern = c->out->pattern;
    const int64_t rows = pattern->rows, loops = c->options->loops;
    int64_t next = 0;
    for (int64_t row = 0; row < rows; pattern->pointers[++row] = next) {
        for (int64_t run = 0; run < runs; run++) {
            const int64_t count = cursors[run * rows + row];
            cursors[run * rows + row] = next;
            next += count;
        }
        if (row < loops && c->out->numbers)
            c->out->numbers[next] = -1;
        if (row < loops)
            pattern->indices[next++] = (int32_t)row;
    }
    pattern->entries = next;
}

static void run_sort(tw_tile *tile, int64_t task) {
    const sort_call *c = tile->call;
    const int64_t runs = tile->schedule->widest_stage, edges = c->out->listed;
    const int64_t run = task - tw_stage_at(tile->schedule, tile->stage)->first;
    int64_t *cursors = (int64_t *)tile->shared + run * c->options->targets;
    if (c->flags->out_of_range)
        return;
    if (tile->stage == CURSORS) {
        make_cursors(c, runs, cursors);
        return;
    }
    if (tile->stage == COUNT)
        memset(cursors, 0, (size_t)c->options->targets * sizeof *cursors);
    const bool wide = c->edges->dtype == TW_I64;
    for (int64_t first = tw_share(edges, runs, run), last = tw_share(edges, runs, run + 1), end;
         first < last && tw_poll() == TW_OK; first = end) {
        end = tw_min(first + BLOCK, last);
        if (tile->stage == COUNT && wide)
            sort_block(c, TW_I64, COUNT, first, end, cursors);
        else if (tile->stage == COUNT)
            sort_block(c, TW_I32, COUNT, first, end, cursors);
        else if (wide)
            sort_block(c, TW_I64, PLACE, first, end, cursors);
        else
            sort_block(c, TW_I32, PLACE, first, end, cursors);
    }
}

/* Each run has a cursor for every target, so there are no more runs than half the mean degree. */
static tw_status build_sort(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    (void)candidate;
    const list_problem *problem = p->request->context;
    const double cycles = (double)problem->edges * SORT_CYCLES;
    const int64_t runs =
        tw_tiles_worth(p->target, cycles / 4, problem->edges / (2 * problem->targets + 1));
    tw_schedule *s = *out = tw_schedule_create(sizeof *s, p->request->operation, p->target);
    if (!s)
        return TW_ERROR_MEMORY;
    s->shared_bytes = runs * problem->targets * (int64_t)sizeof(int64_t);
    TW_TRY(add_stage(s, "count", runs, cycles, 0));
    TW_TRY(add_stage(s, "cursors", 1, (double)(runs * problem->targets) * CURSOR_CYCLES, 0));
    return add_stage(s, "place", runs, cycles, 0);
}

static const tw_plan_strategy sort_strategies[] = {{.name = "counting", .build = build_sort}, {0}};
static const tw_search_space sort_space = {.strategies = sort_strategies,
                                           .candidate_bytes = sizeof(tw_candidate)};
static const tw_operation sort = {.name = "edge sort", .space = &sort_space, .run = run_sort};

static int64_t end_of(const tw_tensor *edges, int side, int64_t edge) {
    return index_at(tw_matrix_at(edges, side, edge), edges->dtype);
}

static tw_status refuse_index(const tw_tensor *edges, const tw_graph_options *options) {
    for (int64_t edge = 0; edge < edges->shape[1]; edge++) {
        for (int side = 0; side < 2; side++) {
            const int64_t node = end_of(edges, side, edge);
            const int64_t nodes = side ? options->targets : options->sources;
            const char *kind = side ? "target" : "source";
            if (node < 0 || node >= nodes)
                return TW_FAIL(TW_ERROR_VALUE,
                               "edge %" PRId64 " has the %s %" PRId64
                               ", which is out of range for %" PRId64 " %ss",
                               edge, kind, node, nodes, kind);
        }
    }
    return TW_FAIL(TW_ERROR_VALUE, "the edges changed during the call");
}

tw_status tw_sort_edges(const tw_tensor *edges, const tw_graph_options *options, bool numbered,
                        const tw_run_options *run, tw_sorted_edges *out) {
    const int64_t listed = edges->shape[1], most = listed + options->loops;
    *out = (tw_sorted_edges){tw_pattern_create(options->targets, options->sources, most), listed,
                             .omits_loops = options->loops && !options->keep_loops};
    if (!out->pattern || (numbered && !(out->numbers = tw_allocate(most, sizeof(int64_t)))))
        return TW_ERROR_MEMORY;
    tw_prefer_huge_pages(out->numbers, most, sizeof *out->numbers);
    sort_flags flags = {false, false};
    TW_TRY(execute(&sort, (list_problem){listed, options->targets},
                   &(sort_call){edges, options, out, &flags}, run));
    if (flags.out_of_range)
        return refuse_index(edges, options);
    out->omits_loops = flags.has_loops;
    for (int64_t edge = 0; numbered && out->omits_loops && edge < listed; edge++) {
        const int64_t node = end_of(edges, 0, edge);
        if (node < options->loops && node == end_of(edges, 1, edge))
            out->numbers[out->pattern->pointers[node + 1] - 1] = edge;
        TW_TRY(tw_poll_at(edge));
    }
    return TW_OK;
}

typedef struct {
    const tw_tensor *edges;
    XXH128_hash_t *digests; /* of each block's sources, and of its targets */
} hash_call;

static void run_hash(tw_tile *tile, int64_t task) {
    const hash_call *c = tile->call;
    const tw_tensor *edges = c->edges;
    const int64_t blocks = tw_ceil_div(edges->shape[1], BLOCK), tasks = tile->schedule->tasks.count;
    const int64_t size = (int64_t)tw_dtype_size(edges->dtype);
    char *copy = tw_take_scratch(tile, BLOCK * sizeof(int64_t));
    for (int64_t i = 2 * tw_share(blocks, tasks, task);
         i < 2 * tw_share(blocks, tasks, task + 1) && tw_poll() == TW_OK; i++) {
        const int64_t first = i / 2 * BLOCK, count = tw_min(BLOCK, edges->shape[1] - first);
        const bool contiguous = edges->strides[1] == size;
        for (int64_t j = 0; !contiguous && j < count; j++)
            tw_set_index(copy, edges->dtype, j, end_of(edges, (int)(i % 2), first + j));
        c->digests[i] = XXH3_128bits(contiguous ? tw_matrix_at(edges, i % 2, first) : copy,
                                     (size_t)(count * size));
    }
}

static tw_status build_hash(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    (void)candidate;
    const int64_t edges = ((const list_problem *)p->request->context)->edges;
    const double cycles = (double)edges * HASH_CYCLES;
    if (!(*out = tw_schedule_create(sizeof **out, p->request->operation, p->target)))
        return TW_ERROR_MEMORY;
    return add_stage(*out, "hash", tw_tiles_worth(p->target, cycles, edges / BLOCK), cycles,
                     BLOCK * sizeof(int64_t));
}

static const tw_plan_strategy hash_strategies[] = {{.name = "blocks", .build = build_hash}, {0}};
static const tw_search_space hash_space = {.strategies = hash_strategies,
                                           .candidate_bytes = sizeof(tw_candidate)};
static const tw_operation hash = {.name = "edge hash", .space = &hash_space, .run = run_hash};

tw_status tw_hash_edges(const tw_tensor *edges, const tw_run_options *run, uint64_t digest[2]) {
    const int64_t count = 2 * tw_ceil_div(edges->shape[1], BLOCK);
    const hash_call call = {edges, tw_allocate(count, sizeof *call.digests)};
    if (!call.digests)
        return TW_ERROR_MEMORY;
    const tw_status status = execute(&hash, (list_problem){edges->shape[1], 0}, &call, run);
    if (status == TW_OK) {
        const XXH128_hash_t all = XXH3_128bits(call.digests, (size_t)count * sizeof *call.digests);
        digest[0] = all.low64;
        digest[1] = all.high64;
    }
    free(call.digests);
    return status;
}
