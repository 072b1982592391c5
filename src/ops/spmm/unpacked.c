/* CSR is gathered, in ranges of rows with equal entries. CSC and COO are scattered, and no two
 * threads may add to one element: they take slices of B's columns or, if the order of a sum is
 * free, parts of A with a result each, which a last stage adds up.
 *
 * A round takes one panel of one item of the batch. Its first stage, if there is need of one,
 * checks the indices, converts the values and packs the panel of B, into the shared bytes. */
#include "ops/spmm/unpacked.h"

#include <string.h>

#include "format/arrays.h"
#include "plan/executor.h"
#include "plan/load.h"
#include "plan/planner.h"
#include "tensor/element.h"

enum {
    PANEL_BYTES = 512,       /* of a row, where B is packed or the sums wait in scratch */
    PANEL_LIMIT = 8 << 20,   /* a taller panel is narrower */
    WORTH_PACKING = 16,      /* uses of each row of a B that is wider than a panel */
    CHUNK_ROWS = 64,         /* that are packed at a time */
    BLOCK_BYTES = 16 << 10,  /* of sums, on their way through the epilogue */
    RUN_ROWS = 256,          /* of those, at least, where they are runs of a transposed C */
    UNIT_CYCLES = 1 << 15,   /* of work stealing */
    PIECE_ENTRIES = 1 << 20, /* between polls */
    ROW_WEIGHT = 4,          /* in entries */
    SLICE_BYTES = 128,       /* of a row, at least */
    DIRECT_SLICE_BYTES = 1024,
    PART_BYTES = 8, /* of a result, which cost as much to clear and add as an entry */
    MOST_PARTS = 64,
    KEPT_WORKSPACE = 8 << 20,
    CACHE_BYTES = 256 << 10
};

/* All that shapes a schedule. It has no padding. */
typedef struct {
    int64_t m, k, n, batch, entries;
    tw_format format;
    tw_dtype dtype;
    int64_t checks, converts, packs, any_order;
    int64_t plain; /* C is the sums, with contiguous rows */
    int64_t transposes;
} unpacked_key;

typedef struct {
    tw_schedule schedule;
    unpacked_key key;
    const tw_kernel_set *set;
    int64_t element, panel, panels;
    int64_t pitch;                      /* of the rows of the packed panel, and of parts' results */
    int64_t tasks, units;               /* in a stage, and in a task that gathers */
    int64_t packed_offset, sums_offset; /* in the shared bytes, after the converted values */
    int64_t part_bytes;                 /* of each part's result there; 0: A is not cut so */
    int64_t slice_pitch, block_rows;    /* of the sums in scratch */
    bool prepares, direct;              /* the latter: the kernel writes C itself */
    double cycles;
} unpacked_schedule;

typedef struct {
    const tw_unpacked *a;
    const tw_spmm_call *spmm;
    _Atomic bool *refused;
    bool irregular;
} unpacked_call;

/* One task's view of a round. */
typedef struct {
    tw_tile *tile;
    const unpacked_schedule *s;
    const tw_unpacked *a;
    const tw_spmm_call *call;
    int64_t task, item, column, columns;
    const char *b;
} round_task;

static int64_t lines_of(const unpacked_key *key) {
    return key->format == TW_CSR ? key->m : key->format == TW_CSC ? key->k : key->entries;
}

static const char *element_at(const char *array, tw_dtype type, int64_t i) {
    return array ? array + i * (int64_t)tw_dtype_size(type) : NULL;
}

static int64_t first_entry(const tw_unpacked *a, int64_t line) {
    return a->format == TW_COO ? line : tw_get_index(a->outer, a->outer_type, line);
}

/* Where share `i` of the lines begins. A line weighs its entries and ROW_WEIGHT. */
static int64_t line_at_share(const round_task *t, int64_t shares, int64_t i) {
    int64_t low = 0, high = lines_of(&t->s->key);
    const int64_t weight = tw_share(t->a->entries + ROW_WEIGHT * high, shares, i);
    while (low < high && i > 0 && i < shares) {
        const int64_t line = low + (high - low) / 2;
        if (first_entry(t->a, line) + ROW_WEIGHT * line < weight)
            low = line + 1;
        else
            high = line;
    }
    return i < shares ? low : high;
}

static bool share_holds(const round_task *t, int64_t shares, int64_t i) {
    const tw_unpacked *a = t->a;
    const unpacked_key *key = &t->s->key;
    const tw_kernel_set *set = t->s->set;
    const int64_t entry = tw_share(a->entries, shares, i),
                  line = tw_share(lines_of(key), shares, i);
    const int64_t lines = tw_share(lines_of(key), shares, i + 1) - line;
    const char *outer = element_at(a->outer, a->outer_type, line);
    return (a->format == TW_COO ? set->indices_within(outer, a->outer_type, lines, key->k)
                                : set->pointers_ascend(outer, a->outer_type, lines)) &&
           set->indices_within(element_at(a->inner, a->inner_type, entry), a->inner_type,
                               tw_share(a->entries, shares, i + 1) - entry,
                               a->format == TW_CSR ? key->k : key->m);
}

/* Packs this task's share of the rows. The kernel writes past its last, so it gets scratch. */
static void pack_share(const round_task *t, tw_pack_args all, char *to) {
    int32_t rows[CHUNK_ROWS];
    for (int32_t i = 0; i < CHUNK_ROWS; i++)
        rows[i] = i;
    const int64_t pitch = all.strip * t->s->element, tasks = t->s->tasks;
    const int64_t end = tw_cut(all.count, CHUNK_ROWS, tasks, t->task + 1);
    for (int64_t row = tw_cut(all.count, CHUNK_ROWS, tasks, t->task);
         row < end && tw_poll_at(row / CHUNK_ROWS) == TW_OK; row += CHUNK_ROWS) {
        const int64_t count = tw_min(CHUNK_ROWS, end - row);
        t->s->set->pack(&(tw_pack_args){all.b + row * all.b_row, all.dtype, all.b_row, all.b_column,
                                        count, rows, count, all.columns, all.strip,
                                        t->tile->scratch, 0, .cold = false});
        memcpy(to + row * pitch, t->tile->scratch, (size_t)(count * pitch));
    }
}

static void prepare(const round_task *t) {
    const unpacked_schedule *s = t->s;
    const tw_product_call *product = &t->call->product;
    const bool first = t->tile->round == 0;
    const int64_t pieces = 1 + t->a->entries / s->tasks / PIECE_ENTRIES;
    for (int64_t i = 0; first && s->key.checks && i < pieces && (!i || tw_poll() == TW_OK); i++)
        if (!share_holds(t, s->tasks * pieces, t->task * pieces + i))
            *((const unpacked_call *)t->tile->call)->refused = true;
    const int64_t size = (int64_t)tw_dtype_size(t->a->value_type);
    if (first && s->key.converts)
        pack_share(t,
                   (tw_pack_args){t->a->values, t->a->value_type, size, size,
                                  .count = t->a->entries, .columns = 1, .strip = 1},
                   t->tile->shared);
    if (s->key.packs)
        pack_share(t,
                   (tw_pack_args){t->b, product->b->dtype, product->b_row, product->b_column,
                                  .count = s->key.k, .columns = t->columns,
                                  .strip = s->pitch / s->element},
                   t->tile->shared + s->packed_offset);
}

static tw_csr_args lines_between(const round_task *t, int64_t begin, int64_t end) {
    const unpacked_schedule *s = t->s;
    const tw_unpacked *a = t->a;
    const int64_t entry = first_entry(a, begin);
    return (tw_csr_args){
        .lines = end - begin,
        .pointers = element_at(a->outer, a->outer_type, begin),
        .indices = element_at(a->inner, a->inner_type, entry),
        .values = element_at(s->key.converts ? t->tile->shared : a->values, s->key.dtype, entry),
        .pointer_type = a->outer_type,
        .index_type = a->inner_type,
        .triples = a->format == TW_COO,
        .any_order = a->any_order,
        .irregular = ((const unpacked_call *)t->tile->call)->irregular,
        .b = s->key.packs ? t->tile->shared + s->packed_offset : t->b,
        .b_row = s->key.packs ? s->pitch : t->call->product.b_row,
        .columns = t->columns};
}

static char *c_at(const round_task *t, int64_t row, int64_t column) {
    const tw_spmm_call *call = t->call;
    return (char *)call->c->data + tw_item_offset(&call->product, call->c, t->item) +
           row * call->c_row + (t->column + column) * call->c_column;
}

/* Stores sums through the epilogue, from `row` and the panel's `column` on. */
static void store_sums(const round_task *t, const char *sums, int64_t row, int64_t rows,
                       int64_t column, int64_t columns) {
    const tw_spmm_call *call = t->call;
    const tw_epilogue_args epilogue = tw_epilogue_for(call, t->item, row, t->column + column);
    t->s->set->store(&(tw_store_args){sums, t->s->slice_pitch, rows, columns, c_at(t, row, column),
                                      call->c->dtype, call->c_row, call->c_column,
                                      call->plain ? NULL : &epilogue});
}

static void gather_unit(const round_task *t, int64_t unit) {
    const unpacked_schedule *s = t->s;
    const int64_t end = line_at_share(t, s->tasks * s->units, unit + 1);
    for (int64_t row = line_at_share(t, s->tasks * s->units, unit); row < end;
         row += s->block_rows) {
        tw_csr_args args = lines_between(t, row, tw_min(row + s->block_rows, end));
        args.to = s->direct ? c_at(t, row, 0) : t->tile->scratch;
        args.to_row = s->direct ? t->call->c_row : s->slice_pitch;
        s->set->csr_gather(&args);
        if (!s->direct)
            store_sums(t, args.to, row, args.lines, 0, t->columns);
    }
}

/* Sets `sums` to the product of one of A's `parts` and a slice of the panel. */
static void scatter(const round_task *t, int64_t parts, int64_t part, int64_t column,
                    int64_t columns, char *sums, int64_t pitch) {
    const unpacked_schedule *s = t->s;
    const int64_t m = s->key.m, bytes = columns * s->element;
    const bool one_run = pitch == bytes || !s->direct;
    for (int64_t row = 0; row < (one_run ? 1 : m); row++)
        memset(sums + row * pitch, 0, (size_t)(one_run ? m * pitch : bytes));
    const int64_t pieces =
        1 + t->a->entries / parts / tw_max(PIECE_ENTRIES / tw_ceil_div(bytes, TW_CACHE_LINE), 1);
    for (int64_t i = 0; t->a->entries && i < pieces && (!i || tw_poll() == TW_OK); i++) {
        const int64_t line = line_at_share(t, parts * pieces, part * pieces + i);
        tw_csr_args args =
            lines_between(t, line, line_at_share(t, parts * pieces, part * pieces + i + 1));
        args.b += column * s->element + (args.triples || !args.lines ? 0 : line * args.b_row);
        args.to = sums;
        args.to_row = pitch;
        args.columns = columns;
        s->set->csr_scatter(&args);
    }
}

static void scatter_slice(const round_task *t) {
    const unpacked_schedule *s = t->s;
    const int64_t grain = TW_CACHE_LINE / s->element;
    const int64_t column = tw_cut(t->columns, grain, s->tasks, t->task);
    const int64_t columns = tw_cut(t->columns, grain, s->tasks, t->task + 1) - column;
    if (columns && s->direct) {
        scatter(t, 1, 0, column, columns, c_at(t, 0, column), t->call->c_row);
    } else if (columns) {
        scatter(t, 1, 0, column, columns, t->tile->scratch, s->slice_pitch);
        store_sums(t, t->tile->scratch, 0, s->key.m, column, columns);
    }
}

static char *part_at(const round_task *t, int64_t part, int64_t row) {
    return t->tile->shared + t->s->sums_offset + part * t->s->part_bytes + row * t->s->pitch;
}

/* The parts' results are the rows of a dense matrix, which a row of ones multiplies. */
static void add_parts(const round_task *t) {
    const unpacked_schedule *s = t->s;
    const int64_t end = tw_cut(s->key.m, TW_GRAIN, s->tasks, t->task + 1);
    int32_t indices[MOST_PARTS];
    double ones[MOST_PARTS];
    const bool one_run =
        s->key.plain && t->call->c_row == s->pitch && t->columns * s->element == s->pitch;
    for (int32_t part = 0; part < s->tasks; part++)
        tw_set_real(ones, s->key.dtype, indices[part] = part, 1);
    for (int64_t row = tw_cut(s->key.m, TW_GRAIN, s->tasks, t->task); row < end;
         row += s->block_rows) {
        const int64_t rows = tw_min(s->block_rows, end - row);
        s->set->csr_gather(
            &(tw_csr_args){1, (const char *)(int64_t[]){0, s->tasks}, (const char *)indices,
                           (const char *)ones, TW_I64, TW_I32, .b = part_at(t, 0, row),
                           .to = one_run ? c_at(t, row, 0) : t->tile->scratch,
                           .b_row = s->part_bytes, .columns = rows * s->pitch / s->element});
        if (!one_run)
            store_sums(t, t->tile->scratch, row, rows, 0, t->columns);
    }
}

static void run_task(tw_tile *tile, int64_t task) {
    const unpacked_schedule *s = (const unpacked_schedule *)tile->schedule;
    const unpacked_call *call = tile->call;
    const tw_product_call *product = &call->spmm->product;
    round_task t = {tile, s, call->a, call->spmm, .task = task - tile->stage * s->tasks};
    if (tile->round) {
        t.item = tile->round / s->panels;
        t.column = tile->round % s->panels * s->panel;
    }
    t.columns = tw_min(s->panel, s->key.n - t.column);
    /* An empty B may be NULL, which takes no offset. */
    t.b = s->key.k ? (const char *)product->b->data + tw_item_offset(product, product->b, t.item) +
                         t.column * product->b_column
                   : tile->scratch;
    if (tile->stage < s->prepares) {
        if (tw_next_unit(tile, -1) == 0)
            prepare(&t);
    } else if (*call->refused) {
        return;
    } else if (tile->stage > s->prepares) {
        add_parts(&t);
    } else if (s->part_bytes) {
        scatter(&t, s->tasks, t.task, 0, t.columns, part_at(&t, t.task, 0), s->pitch);
    } else if (s->key.format != TW_CSR) {
        scatter_slice(&t);
    } else {
        for (int64_t unit = -1; (unit = tw_next_unit(tile, unit)) < s->units;)
            gather_unit(&t, t.task * s->units + unit);
    }
}

/* Of one tile that did a whole round: its instructions, and one pass over the three operands. */
static double round_cycles(const unpacked_schedule *s) {
    const unpacked_key *key = &s->key;
    const tw_target *target = &s->schedule.target;
    const double *price = target->core, entries = (double)key->entries;
    const double vectors = (double)tw_ceil_div(s->panel, tw_lanes_of(s->set));
    const double moves = (key->format == TW_CSR ? 1 : 2) * price[TW_VECTOR_LOAD];
    const double copied = (double)(key->packs * key->k + !s->direct * key->m);
    const double bytes = entries * (double)(4 + s->element) +
                         (double)(key->m + key->k) * (double)(s->panel * s->element);
    return entries * (2 * price[TW_SCALAR_LOAD] + vectors * (price[TW_FMA] + moves)) +
           (double)key->m * (price[TW_LOOP_END] + price[TW_WIDE_ROW]) +
           copied * vectors * price[TW_TRANSPOSED_VECTOR] +
           price[TW_STREAMED] * bytes / tw_level_for(target, bytes / (double)target->tiles)->rate;
}

static int64_t pitch_of(const unpacked_schedule *s, int64_t columns) {
    const int64_t bytes = columns * s->element;
    return bytes < TW_CACHE_LINE ? bytes : tw_round_up(bytes, TW_CACHE_LINE);
}

static void cut_panels(unpacked_schedule *s) {
    const unpacked_key *key = &s->key;
    const int64_t held = key->packs * key->k + (key->format != TW_CSR && !s->direct) * key->m;
    const int64_t bytes = tw_min(PANEL_BYTES, PANEL_LIMIT / tw_max(held, 1));
    const int64_t widest = tw_max(bytes / TW_CACHE_LINE, 1) * TW_CACHE_LINE / s->element;
    s->panel = s->direct && !key->packs ? key->n : tw_min(key->n, widest);
    s->panels = tw_ceil_div(key->n, s->panel);
    s->pitch = pitch_of(s, s->panel);
    s->schedule.rounds = s->panels * key->batch;
    s->packed_offset = tw_scratch_size(key->converts * key->entries * s->element);
    s->schedule.shared_bytes = s->sums_offset =
        s->packed_offset + tw_round_up(key->packs * key->k * s->pitch, TW_PAGE);
}

/* Slices each read all of A, and parts each clear and add a whole result. */
static void cut_scatter(unpacked_schedule *s, double cycles) {
    const unpacked_key *key = &s->key;
    const tw_target *target = &s->schedule.target;
    const int64_t lines = tw_ceil_div(s->pitch, TW_CACHE_LINE);
    const int64_t slices =
        tw_tiles_worth(target, cycles, s->pitch / (s->direct ? DIRECT_SLICE_BYTES : SLICE_BYTES));
    const int64_t parts = tw_tiles_worth(
        target, cycles / 2,
        tw_min(MOST_PARTS, key->entries / (key->m * tw_ceil_div(s->pitch, PART_BYTES))));
    s->tasks = key->any_order && parts > slices ? parts : slices;
    s->slice_pitch = tw_min(s->pitch, tw_ceil_div(lines, slices) * TW_CACHE_LINE);
    s->block_rows = key->m;
    if (s->tasks > slices) {
        s->direct = false;
        s->slice_pitch = s->pitch;
        s->block_rows = BLOCK_BYTES / s->pitch;
        s->part_bytes = tw_round_up(key->m * s->pitch, TW_PAGE);
        s->schedule.shared_bytes += parts * s->part_bytes;
    }
}

static void cut_gather(unpacked_schedule *s, double cycles) {
    const tw_target *target = &s->schedule.target;
    s->tasks = tw_tiles_worth(target, cycles, s->key.m);
    s->units = 1 + tw_min(tw_whole(cycles / UNIT_CYCLES), s->key.m) / s->tasks;
    s->schedule.divisible = tw_is_worth_stealing(target, cycles / (double)s->tasks);
    s->slice_pitch = s->pitch;
    s->block_rows =
        s->direct ? s->key.m : tw_max(BLOCK_BYTES / s->pitch, s->key.transposes * RUN_ROWS);
}

static tw_status add_stage(unpacked_schedule *s, const char *name, double cycles, int64_t scratch) {
    TW_TRY(tw_add_stage(&s->schedule, name));
    for (int task = 0; task < s->tasks; task++)
        TW_TRY(tw_add_task(&s->schedule, (tw_task){.tile = task,
                                                   .cycles.compute = cycles / (double)s->tasks,
                                                   .scratch_bytes = scratch + TW_SLACK}));
    return TW_OK;
}

static tw_status build(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    (void)candidate;
    const unpacked_key *key = p->request->key;
    unpacked_schedule *s = tw_schedule_create(sizeof *s, p->request->operation, p->target);
    if (!(*out = (tw_schedule *)s))
        return TW_ERROR_MEMORY;
    s->key = *key;
    s->set = tw_find_kernel_set(p->target->isa, key->dtype);
    s->element = (int64_t)tw_dtype_size(key->dtype);
    const bool gathers = key->format == TW_CSR;
    /* Threads that add to narrow slices of C take each other's cache lines, so slices go to scratch
     * if there are several and they fit. */
    const int64_t row = key->n * s->element;
    s->direct = key->plain && (gathers || p->target->tiles == 1 || row / SLICE_BYTES < 2 ||
                               row > PANEL_LIMIT / key->m);
    cut_panels(s);
    const double cycles = round_cycles(s);
    (gathers ? cut_gather : cut_scatter)(s, cycles);
    const int64_t chunk = (CHUNK_ROWS + 1) * (key->packs ? s->pitch : s->element) + TW_WINDOW_BYTES;
    if ((s->prepares = key->checks || key->converts || key->packs))
        TW_TRY(add_stage(s, "prepare", 0, chunk));
    TW_TRY(add_stage(s, "multiply", cycles, s->direct ? 0 : s->block_rows * s->slice_pitch));
    if (s->part_bytes)
        TW_TRY(add_stage(s, "add partials", 0, 0));
    s->cycles = tw_total(tw_schedule_load(&s->schedule).cycles);
    return TW_OK;
}

static const tw_plan_strategy strategies[] = {{.name = "unpacked", .build = build}, {0}};
static const tw_search_space space = {.strategies = strategies,
                                      .candidate_bytes = sizeof(tw_candidate)};
static const tw_operation operation = {.name = "matmul", .space = &space, .run = run_task};

tw_status tw_schedule_unpacked(const tw_unpacked *a, const tw_product_problem *p,
                               const tw_spmm_call *call, tw_schedule **out) {
    static tw_cache cache; /* of its own, so that a stream of new matrices evicts nothing else */
    const tw_dtype dtype = tw_working_type(p);
    const bool wide = call->product.n * (int64_t)tw_dtype_size(dtype) > PANEL_BYTES;
    const unpacked_key key = {
        p->m,
        p->k,
        call->product.n,
        call->product.batch,
        a->entries,
        a->format,
        dtype,
        .checks = a->unchecked != NULL,
        .converts = a->value_type != dtype,
        .packs = p->input != dtype || p->b_order != TW_BY_ROWS ||
                 (wide && a->format == TW_CSR && a->entries >= WORTH_PACKING * (p->k + p->m)),
        .any_order = a->any_order,
        .plain = call->plain && p->output == dtype && p->c_order == TW_BY_ROWS,
        .transposes = p->c_order == TW_BY_COLUMNS};
    return tw_schedule_for(&(tw_request){&operation, &key, sizeof key, .cache = &cache,
                                         .cache_budget = CACHE_BYTES, .uncounted = true},
                           out);
}

double tw_unpacked_cycles(const tw_schedule *schedule) {
    return ((const unpacked_schedule *)schedule)->cycles;
}

/* From a few neighbouring lines, whose pointers may be anything. A branch predictor learns the
 * lengths of some ten thousand lines, if the product is repeated. */
static bool is_irregular(const unpacked_schedule *s, const tw_unpacked *a) {
    enum { LEARNED_LINES = 12000, SHORT_LINE = 24, SAMPLES = 32 };
    const int64_t lines = lines_of(&s->key);
    const bool may_batch = a->format == TW_CSC || (a->format == TW_CSR && a->any_order);
    if (!may_batch || s->key.n > 1 || lines < LEARNED_LINES * s->tasks ||
        a->entries > SHORT_LINE * lines)
        return false;
    int changes = 0;
    for (int i = 0; i < SAMPLES; i++) {
        const int64_t line = tw_share(lines - 2, SAMPLES, i);
        changes += (uint64_t)first_entry(a, line) + (uint64_t)first_entry(a, line + 2) !=
                   2 * (uint64_t)first_entry(a, line + 1);
    }
    return 2 * changes > SAMPLES;
}

static tw_status refuse(const tw_sparse_arrays *arrays) {
    tw_grid grid;
    TW_TRY(tw_check_arrays(arrays, &grid));
    TW_TRY(tw_check_indices(arrays, &grid));
    return TW_FAIL(TW_ERROR_LIMIT, "a %s has 2^32 entries or more", grid.line);
}

/* A workspace as large as the operands is not left with the thread. */
tw_status tw_run_unpacked(const tw_schedule *schedule, const tw_unpacked *a,
                          const tw_spmm_call *call, const tw_run_options *run) {
    const int64_t lines = lines_of(&((const unpacked_schedule *)schedule)->key);
    if (a->unchecked && (first_entry(a, 0) != 0 || first_entry(a, lines) != a->entries))
        return refuse(a->unchecked);
    tw_run_options options = TW_RUN_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, run, "run"));
    void *own = NULL;
    if (!options.workspace && schedule->shared_bytes + schedule->scratch_bytes > KEPT_WORKSPACE) {
        options.workspace_bytes =
            tw_plan_workspace_bytes(&(tw_plan){.schedule = schedule}, options.threads);
        if (!(options.workspace = own = tw_allocate((int64_t)options.workspace_bytes, 1)))
            return TW_ERROR_MEMORY;
    }
    _Atomic bool refused = false;
    const tw_status status = tw_execute(
        schedule,
        &(unpacked_call){a, call, &refused, is_irregular((const unpacked_schedule *)schedule, a)},
        &options);
    free(own);
    TW_TRY(status);
    return refused ? refuse(a->unchecked) : tw_normalise_result(call, run);
}
